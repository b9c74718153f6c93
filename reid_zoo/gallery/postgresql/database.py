"""A gallery's schema in a PostgreSQL database: creating it, refusing others, and transactions.

A reader sees a snapshot and waits for nobody. Writers take turns by locking one row, as with a file, so that
ids follow the order of commits and `identify` decides on all that was enrolled before it.
"""

import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from reid_zoo.errors import ReidError
from reid_zoo.gallery.postgresql import search
from reid_zoo.gallery.postgresql.address import Address, parse_address
from reid_zoo.gallery.postgresql.connections import Connection, Connections
from reid_zoo.gallery.postgresql.schema import FORMAT, TABLES
from reid_zoo.gallery.postgresql.tables import Memory, Tables
from reid_zoo.gallery.store import Store, Transaction, check_format

_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# The keepalives free the lock within a minute if the writer's machine vanishes.
_WRITE = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL tcp_keepalives_idle = 30; "
    "SET LOCAL tcp_keepalives_interval = 10; SET LOCAL tcp_keepalives_count = 3"
)
_TAKE_TURN = "SELECT FROM meta WHERE key = 'format' FOR UPDATE"
_IN_SCHEMA = "FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = %s AND relkind = 'r'"
_OLDEST_PGVECTOR = [0, 8]  # the first with iterative scans


class PostgreSQLStore(Store):
    """Keeps a gallery in one schema of a database, and searches it inside the server."""

    location: Address

    def __init__(self, url: str, timeout: float) -> None:
        self.location = parse_address(url)
        self._connections, self._memory = Connections(self.location, timeout), Memory()
        self._schema = f'"{self.location.schema}"'
        self._settings = (
            f"SET LOCAL search_path = {self._schema}; SET LOCAL jit = off; "
            f"SET LOCAL lock_timeout = {int(min(max(timeout * 1000, 1), 2**31 - 1))}"
        )

    def exists(self) -> bool:
        with self._begin(_READ) as db:
            return self._has_tables(db)

    def create(self, fill: Callable[[Transaction], None]) -> bool:
        self._install_pgvector()
        with self._begin(
            _WRITE, f"SELECT pg_advisory_xact_lock({_lock_key(f'create {self._schema}')})"
        ) as db:
            if not db.execute("SELECT FROM pg_namespace WHERE nspname = %s", [self.location.schema]).rowcount:
                db.execute(f"CREATE SCHEMA {self._schema}")
            elif self._has_tables(db):
                return False
            (tables := Tables(db, self._memory)).create()
            fill(tables)
        return True

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Tables]:
        with self._begin(_WRITE, _TAKE_TURN) if write else self._begin(_READ) as db:
            tables = Tables(db, self._memory)
            if "format" not in tables.meta:
                raise ReidError(f"cannot use {self.location}: it is no gallery; choose another ?schema=NAME")
            check_format(self.location, tables.meta["format"], FORMAT)
            yield tables

    def size_in_bytes(self) -> int:
        with self._begin(_READ) as db:
            query = f"SELECT sum(pg_total_relation_size(pg_class.oid)) {_IN_SCHEMA}"
            return int(next(db.execute(query, [self.location.schema]))[0] or 0)

    def unload(self) -> None:
        self._memory = Memory()
        self._connections.close_idle()

    def discard_if_unused(self) -> None:
        with self._begin(_WRITE, "LOCK TABLE meta") as db:
            if not Tables(db, self._memory).meta["last_id"]:
                db.execute(f"DROP TABLE {', '.join(TABLES)}")

    def prepare_shortlists(self) -> None:
        """Build the HNSW index if it is due. Searches are exact while another process is building it."""
        if self._memory.has_index:
            return
        with self.transaction() as tables:
            size = tables.header().size
        if size < search.INDEXED_FROM:
            return
        with self._connections.session() as db:
            db.execute(f"SET search_path = {self._schema}")
            (is_free,) = next(
                db.execute(f"SELECT pg_try_advisory_lock({_lock_key(f'index {self._schema}')})")
            )
            if is_free and not search.find_pgvector(db).has_index:
                search.build_index(db, size)

    def _begin(self, begin: str, lock: str = "") -> AbstractContextManager[Connection]:
        return self._connections.transaction(f"{begin}; {self._settings}; {lock}")

    def _install_pgvector(self) -> None:
        with self._begin(_WRITE, f"SELECT pg_advisory_xact_lock({_lock_key('pgvector')})") as db:
            db.execute("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
            (version,) = next(db.execute("SELECT extversion FROM pg_extension WHERE extname = 'vector'"))
            if list(map(int, version.split(".")[:2])) < _OLDEST_PGVECTOR:
                raise ReidError(
                    f"cannot use {self.location}: it has pgvector {version}; install 0.8 or later"
                )

    def _has_tables(self, db: Connection) -> bool:
        return bool(db.execute(f"SELECT {_IN_SCHEMA} LIMIT 1", [self.location.schema]).rowcount)


def _lock_key(name: str) -> int:
    return int.from_bytes(b"reid") << 32 | zlib.crc32(name.encode())
