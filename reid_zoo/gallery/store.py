"""A gallery's SQLite file: creating it, refusing other files, and transactions.

It uses SQLite's rollback journal, not WAL, so that a gallery at rest is one file, opens on a read-only
disk, and leaves no removed entry in a log.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.gallery.tables import Tables
from reid_zoo.zoo.interface import ImageEncoder

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"reid")

_CAUSES = {
    sqlite3.SQLITE_FULL: "the disk is full; free some space and try again",
    sqlite3.SQLITE_IOERR: "the disk is full or failing; free some space or check it",
    sqlite3.SQLITE_BUSY: "another process keeps it locked; try again when that has finished",
    sqlite3.SQLITE_NOTADB: "it is no gallery; choose another name, or the file that `index` wrote",
    sqlite3.SQLITE_CORRUPT: "it is damaged; restore it from a copy, or index the images again",
    sqlite3.SQLITE_READONLY: "it or its folder is read-only",
    sqlite3.SQLITE_CANTOPEN: "it is missing, or you may not open it",
}


class Store:
    """Each transaction has a connection of its own, which suits threads and forked processes alike."""

    def __init__(self, path: StrPath, first_model: Callable[[], ImageEncoder] | None, timeout: float) -> None:
        """Open the file. If there is none, create it for `first_model()`, or refuse where that is None."""
        self.path = Path(path).expanduser().resolve()
        self._timeout = timeout
        # Threads take turns: SQLite lets overlapping readers of one process starve the writer in another.
        self._turn = threading.Lock()
        if self.path.exists() and not self.path.is_file():
            raise ReidError(f"{path} is not a file; a gallery is one file, such as site.gallery")
        if first_model is None and not self.path.exists():
            raise ReidError(f"there is no gallery {path}; make one: reid-zoo index IMAGES --gallery {path}")
        if first_model is not None and self._is_blank():
            self._create(first_model())
        with self._transaction("DEFERRED") as db:
            self._check_format(db)
            self.fingerprint: str = Tables(db).get("fingerprint")

    @contextmanager
    def open(self, write: bool = False) -> Iterator[Tables]:
        """One transaction. What it writes is on the disk when it ends, or else none of it is."""
        with self._transaction("IMMEDIATE" if write else "DEFERRED") as db:
            self._check_format(db)
            tables = Tables(db)
            if tables.get("fingerprint") != self.fingerprint:
                raise ReidError(f"{self.path} was re-encoded for another model; open it again")
            yield tables

    def sweep(self) -> None:
        """Rebuild the file after a removal. Deleting zeroes a row, but not copies left by splitting pages."""
        with self.open() as tables:
            removals, swept = tables.get("removals"), tables.get("swept")
        if removals > swept:
            with self._connect("the entries are removed, but run this again to erase their traces in") as db:
                db.execute("VACUUM")
            with self.open(write=True) as tables:
                tables.set(swept=removals)

    def _is_blank(self) -> bool:
        if not self.path.exists():
            return True
        with self._connect() as db:
            db.execute("PRAGMA schema_version")  # rolls back a creation that was killed
        return self.path.stat().st_size == 0

    def _create(self, model: ImageEncoder) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)
        with self._transaction("IMMEDIATE") as db:
            if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:  # or another process won
                self.path.chmod(0o600)
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {FORMAT}")
                Tables(db).create(model)

    def _check_format(self, db: sqlite3.Connection) -> None:
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise ReidError(f"cannot use {self.path}: {_CAUSES[sqlite3.SQLITE_NOTADB]}")
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise ReidError(
                f"{self.path} has gallery format {version}, newer than {FORMAT}; upgrade reid_zoo"
            )

    @contextmanager
    def _transaction(self, kind: str) -> Iterator[sqlite3.Connection]:
        with self._connect() as db:
            db.execute(f"BEGIN {kind}")
            yield db
            db.execute("COMMIT")  # closing without it rolls back

    @contextmanager
    def _connect(self, failure: str = "cannot use") -> Iterator[sqlite3.Connection]:
        address = f"{self.path.as_uri()}?mode=rw"
        try:
            with (
                self._turn,
                closing(sqlite3.connect(address, self._timeout, isolation_level=None, uri=True)) as db,
            ):
                for setting in (
                    "page_size = 16384",
                    "synchronous = EXTRA",
                    "fullfsync = ON",
                    "secure_delete = ON",
                ):
                    db.execute(f"PRAGMA {setting}")
                yield db
        except sqlite3.DatabaseError as error:
            cause = _CAUSES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, error)
            raise ReidError(f"{failure} {self.path}: {cause}") from error
