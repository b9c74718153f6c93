"""Reading a gallery of format 1, and migrating it before its first change.

Its `meta`, `model`, `names` and `chunks` read as today's do. Its `details` have a plain row per entry.
"""

import json
import sqlite3
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import PurePath

from reid_zoo.data.cameras import camera_in, camera_name
from reid_zoo.data.labels import clean
from reid_zoo.gallery.entries import Creator, EntryRecord, Priority
from reid_zoo.gallery.sqlite.chunks import Chunks, Names, Rows
from reid_zoo.gallery.sqlite.search import Searcher
from reid_zoo.gallery.sqlite.tables import Tables
from reid_zoo.gallery.store import Receipt, decode_text
from reid_zoo.progress import track

_TABLES = ("names", "chunks", "details")


class Format1Tables(Tables):
    """Only for reading. `prefix` is that of the tables' names."""

    def __init__(self, db: sqlite3.Connection, searcher: Searcher, prefix: str = "") -> None:
        super().__init__(db, searcher)
        self._chunks, self._names = Chunks(db, f"{prefix}chunks"), Names(db, f"{prefix}names")
        self._table = f"{prefix}details"

    def tombstones(self, among: Collection[int] | None = None) -> Iterable[int]:
        return ()

    def receipts(self, key: int | None = None) -> Iterable[Receipt]:
        return ()

    def _records(self, rows: Rows, crops: bool = False) -> dict[int, EntryRecord]:
        columns = f"source, digest, box, framed, named_by_index, {'crop' if crops else 'NULL'}"
        records, name = {}, cache(self._names.name)
        for id, person, camera, seconds, _ in rows.tolist():
            found = self._db.execute(f"SELECT {columns} FROM {self._table} WHERE id = ?", (id,))
            source, digest, box, framed, named_by_index, crop = found.fetchone()
            box, source = box and tuple(json.loads(box)), None if source is None else decode_text(source)
            record = EntryRecord(
                name(person), name(camera), seconds, box, source, digest, bool(framed), crop=crop
            )
            records[id] = _with_provenance(record, named_by_index)
        return records

    def _count_crops(self) -> int:
        return int(self._db.execute(f"SELECT count(crop) FROM {self._table}").fetchone()[0])

    def candidate_files(self, digests: Collection[bytes], sources: Collection[str]) -> dict[int, EntryRecord]:
        query = f"SELECT id, digest, source FROM {self._table} WHERE digest IS NOT NULL AND NOT framed"
        found = self._db.execute(query)
        return self.records(
            id for id, digest, path in found if digest in digests or decode_text(path) in sources
        )


def _with_provenance(record: EntryRecord, named_by_index: bool) -> EntryRecord:
    """Format 1 did not tell given labels from guesses. One that the path does not show was given."""
    if not named_by_index:  # it was made by `add`, or else by `index` and then named with `label`
        return record._replace(creator=Creator.UNKNOWN) if record.picture_digest else record
    parts = [clean(part) for part in reversed(PurePath(record.source or "").parts)]
    person_shows = record.person is None or record.person in parts or parts[0].startswith(record.person)
    camera_shows = record.camera is None or camera_name(record.camera) == camera_in(parts)
    return record._replace(
        creator=Creator.INDEX,
        person_priority=Priority.GUESSED if person_shows else Priority.GIVEN,
        camera_priority=Priority.GUESSED if camera_shows else Priority.GIVEN,
    )


def migrate(db: sqlite3.Connection) -> None:
    """Copy all entries to new tables. The old pages are zeroed and reused as it goes."""
    db.execute("DROP INDEX files")
    for table in _TABLES:
        db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    old, new = Format1Tables(db, Searcher(), "old_"), Tables(db, Searcher())
    with track(None, "upgrading the gallery", total=new.header().size, unit="entry") as bar:
        new.create_entry_tables(new.meta["last_id"])
        while chunk := next(Chunks(db, "old_chunks").read(), None):
            rows, codes = chunk
            new.append(old.records(rows["id"], crops=True), codes, rows["added"])
            db.execute("DELETE FROM old_chunks WHERE last_id = ?", (last_id := int(rows["id"][-1]),))
            db.execute("DELETE FROM old_details WHERE id <= ?", (last_id,))
            bar.update(len(rows))
    for table in _TABLES:
        db.execute(f"DROP TABLE old_{table}")
    db.execute("DELETE FROM meta WHERE key IN ('removals', 'swept')")
    new.revise()  # the names have new numbers
