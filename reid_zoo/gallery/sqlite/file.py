"""A gallery's SQLite file: creating it, refusing other files, and transactions.

It uses SQLite's rollback journal, not WAL, so that a gallery at rest is one file, opens on a read-only
disk, and leaves no removed entry in a log.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path, PurePath
from urllib.parse import quote

from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.gallery.sqlite.blobs import PAGE_SIZE
from reid_zoo.gallery.sqlite.format1 import Format1Tables, migrate
from reid_zoo.gallery.sqlite.search import Searcher
from reid_zoo.gallery.sqlite.tables import Tables
from reid_zoo.gallery.store import LOCKED, Store, StoreError, Transaction, check_format
from reid_zoo.locks import fork_safe_lock

FORMAT = 2
APPLICATION_ID = int.from_bytes(b"reid")

_SETTINGS = (
    f"page_size = {PAGE_SIZE}",
    "synchronous = EXTRA",
    "fullfsync = ON",
    "secure_delete = ON",
    "temp_store = MEMORY",  # or SQLite would put personal data in the system's temporary folder
)
_CAUSES = {
    sqlite3.SQLITE_FULL: "the disk is full; free some space and try again",
    sqlite3.SQLITE_IOERR: "the disk is full or failing; free some space or check it",
    sqlite3.SQLITE_BUSY: LOCKED,
    sqlite3.SQLITE_NOTADB: "it is no gallery; choose another name, or the file that `index` wrote",
    sqlite3.SQLITE_CORRUPT: "it is damaged; restore it from a copy, or index the images again",
    sqlite3.SQLITE_READONLY: "it or its folder is read-only",
    sqlite3.SQLITE_CANTOPEN: "it is missing, or you may not open it",
}


def file_uri(path: PurePath) -> str:
    """SQLite refuses a URI with a host, so a Windows share's server stays in the path: file:////server/..."""
    text = path.as_posix()
    return f"file://{'' if text.startswith('/') else '/'}{quote(os.fsencode(text), safe='/:')}"


def _check_share(path: str) -> None:
    """Outside Windows, a share's path would quietly make a local file that nobody else sees."""
    is_share = path.startswith("\\\\") or (path.startswith("//") and not Path(*Path(path).parts[:2]).exists())
    if is_share and os.name != "nt":
        raise ReidError(f"{path} is a Windows share, which this system cannot open; give a local path")


class SQLiteStore(Store):
    """Each transaction has a connection of its own, which suits threads and forked processes alike."""

    location: Path

    def __init__(self, path: StrPath, timeout: float) -> None:
        _check_share(os.fspath(path))
        self.location = Path(path).expanduser().resolve()
        self._timeout, self._searcher = timeout, Searcher()
        # Threads take turns: SQLite lets overlapping readers of one process starve the writer in another.
        # A fork waits its turn too, as the child would inherit SQLite's belief that it holds a lock.
        self._turn = fork_safe_lock()
        if self.location.exists() and not self.location.is_file():
            raise ReidError(f"{path} is not a file; a gallery is one file, such as site.gallery")

    def exists(self) -> bool:
        if not self.location.exists():
            return False
        with self._begin(write=False) as db:
            db.execute("PRAGMA schema_version")  # rolls back a creation that was killed
        return self.size_in_bytes() > 0

    def create(self, fill: Callable[[Transaction], None]) -> bool:
        self.location.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            self.location.touch(0o600, exist_ok=False)
        with self._begin(write=True) as db, ExitStack() as on_failure:
            if db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                return False
            on_failure.callback(self.location.unlink)
            self.location.chmod(0o600)
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {FORMAT}")
            (tables := Tables(db, self._searcher)).create()
            fill(tables)
            on_failure.pop_all()
        return True

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Tables]:
        with self._begin(write) as db:
            is_current = self._format(db) == FORMAT
            if write and not is_current:
                migrate(db)
                db.execute(f"PRAGMA user_version = {FORMAT}")
            yield (Tables if write or is_current else Format1Tables)(db, self._searcher)

    def size_in_bytes(self) -> int:
        return self.location.stat().st_size

    def unload(self) -> None:
        self._searcher = Searcher()

    def discard_if_unused(self) -> None:
        with self.transaction(write=True) as tables:
            if not tables.meta["last_id"]:
                self.location.unlink()

    def _format(self, db: sqlite3.Connection) -> int:
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise ReidError(f"cannot use {self.location}: {_CAUSES[sqlite3.SQLITE_NOTADB]}")
        check_format(self.location, version := db.execute("PRAGMA user_version").fetchone()[0], FORMAT)
        return int(version)

    @contextmanager
    def _begin(self, write: bool) -> Iterator[sqlite3.Connection]:
        address = f"{file_uri(self.location)}?mode=rw"
        try:
            with (
                self._turn,
                closing(sqlite3.connect(address, self._timeout, isolation_level=None, uri=True)) as db,
            ):
                for setting in _SETTINGS:
                    db.execute(f"PRAGMA {setting}")
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield db
                db.execute("COMMIT")  # closing without it rolls back
        except sqlite3.DatabaseError as error:
            cause = _CAUSES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, error)
            raise StoreError(f"cannot use {self.location}: {cause}") from error
