"""A gallery's tables, within one transaction.

`chunks` and `names` hold what a search reads, and `details` and `crops` what only a result needs. `files`
finds entries by their file's content or path, `tombstones` marks erased pictures, and `receipts` the adds
that had an idempotency key. Those three may keep stale copies of their rows, so they hold only short hashes,
keyed with the gallery's own random salt.
"""

import sqlite3
import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes
from reid_zoo.gallery.entries import NOBODY, Creator, EntryRecord, Filter, Match, Priority
from reid_zoo.gallery.ranking import as_matches
from reid_zoo.gallery.sqlite.blobs import PackedTable
from reid_zoo.gallery.sqlite.chunks import KINDS, ROW, Chunks, Names, Rows
from reid_zoo.gallery.sqlite.search import Contents, Searcher
from reid_zoo.gallery.store import IdArray, Receipt, Sightings, Transaction, decode_text, encode_text
from reid_zoo.gallery.times import time_span

Details = tuple[Any, ...]
"""A record's fields from `box` to `host`."""

_BOX = struct.Struct("<4d")
_FLAGS = struct.Struct("8B")
_CREATORS, _PRIORITIES = list(Creator), list(Priority)
_BATCH = 1 << 16  # records in memory at once


class Tables(Transaction):
    """Implements `Transaction` on a file in which many entries are packed into each row."""

    def __init__(self, db: sqlite3.Connection, searcher: Searcher) -> None:
        self._db, self._searcher = db, searcher
        self._chunks, self._names = Chunks(db), Names(db)
        self._details, self._crops = PackedTable(db, "details", pages=1), PackedTable(db, "crops", pages=8)

    def create(self) -> None:
        """Make all the tables of an empty gallery."""
        self._db.execute("CREATE TABLE meta (key TEXT PRIMARY KEY, json TEXT NOT NULL)")
        self._db.execute("CREATE TABLE model (name TEXT PRIMARY KEY, content BLOB NOT NULL)")
        self.create_entry_tables()

    def create_entry_tables(self, last_id: int = 0) -> None:
        """Make the tables that a migration replaces. New ids will follow `last_id`."""
        for table in (self._names, self._chunks, self._details, self._crops):
            table.create()
        self._db.execute(
            "CREATE TABLE files (hash INTEGER, id INTEGER, PRIMARY KEY (hash, id)) WITHOUT ROWID"
        )
        self._db.execute("CREATE TABLE tombstones (hash INTEGER PRIMARY KEY)")
        self._db.execute(
            "CREATE TABLE receipts (key INTEGER PRIMARY KEY, request INT, first_id INT, entries INT)"
        )
        self.start_empty(last_id)

    def read_meta(self) -> Iterable[tuple[str, str]]:
        return self._db.execute("SELECT key, json FROM meta")

    def write_meta(self, rows: Sequence[tuple[str, str]]) -> None:
        self._db.executemany("REPLACE INTO meta VALUES (?, ?)", rows)

    def model_files(self) -> dict[str, bytes]:
        return dict(self._db.execute("SELECT name, content FROM model"))

    def set_model_files(self, files: Mapping[str, bytes]) -> None:
        self._db.execute("DELETE FROM model")
        self._db.executemany("INSERT INTO model VALUES (?, ?)", files.items())

    def summary(self) -> dict[str, Any]:
        rows, cameras = self._chunks.rows(), self._names.all("camera")
        times, per_camera = rows["time"][~np.isnan(rows["time"])], np.bincount(rows["camera"])
        return {
            "people": self.count_people(),
            "unlabelled": int(np.count_nonzero(rows["person"] == NOBODY)),
            "cameras": {name: int(per_camera[number]) for number, name in cameras.items()},
            **(time_span(times.min(), times.max()) if len(times) else time_span(None, None)),
            "crops": self._count_crops(),
        }

    def people(self, limit: int | None = None, after: str = "") -> dict[str, int]:
        return self._names.page("person", limit, after)

    def known_people(self, names: Collection[str]) -> set[str]:
        return {name for name in names if self._names.number("person", name)}

    def count_people(self) -> int:
        return self._names.count("person")

    def people_of_entries(self) -> tuple[IdArray, list[int]]:
        rows = self._chunks.rows()
        named = rows["person"] != NOBODY
        return rows["id"][named], rows["person"][named].tolist()

    def select(self, wanted: Filter, limit: int | None = None, by_time: bool = False) -> IdArray:
        passes, ids, times, count = self._names.test(wanted), [np.empty(0, np.int64)], [np.empty(0)], 0
        slabs = (
            self._chunks.row_slabs(wanted.after) if wanted.ids is None else [self._chunks.rows(wanted.ids)]
        )
        for rows in slabs:
            ids.append(rows["id"][passed := passes(rows)])
            if by_time:
                times.append(rows["time"][passed])
            elif limit is not None and limit <= (count := count + len(ids[-1])):
                break
        order = np.concatenate(times).argsort(kind="stable") if by_time else np.s_[:]
        return np.concatenate(ids)[order][:limit]

    def records(self, ids: Iterable[int], crops: bool = False) -> dict[int, EntryRecord]:
        return self._records(self._chunks.rows(ids), crops)

    def codes(self, ids: IdArray) -> Codes:
        return self._chunks.codes(ids, self.meta["bits"])

    def times_added(self, ids: IdArray) -> NDArray[np.float64]:
        return self._chunks.rows(ids)["added"]

    def candidate_files(self, digests: Collection[bytes], sources: Collection[str]) -> dict[int, EntryRecord]:
        hashes = [*map(self.file_hash, digests), *map(self.file_hash, sources)]
        query = "SELECT id FROM files WHERE hash = ?"
        return self.records([id for hash in hashes for (id,) in self._db.execute(query, (hash,))])

    def scan(self) -> Iterator[tuple[IdArray, Codes]]:
        return ((rows["id"], codes) for rows, codes in self._chunks.read())

    def search(
        self, codes: Codes, k: int, wanted: Filter, per_person: bool, exact: bool, fair: bool
    ) -> list[list[Match]]:
        passes = None if wanted.allows_all else self._names.test(wanted)
        results = self._searcher.search(self._contents(), codes, k, passes, per_person, exact, fair)
        return as_matches(results, self._records)

    def sightings(self, people: Collection[str]) -> tuple[Sightings, Callable[[NDArray[Any]], Codes]]:
        file, name = self._contents(), cache(self._names.name)
        rows = self._searcher.rows(file)
        places = np.flatnonzero(self._names.test(Filter(people=people))(rows))
        labels = rows["person"][places].astype(np.int64) << 32 | rows["camera"][places]
        order = np.argsort(labels, kind="stable")
        groups = np.split(places[order], np.flatnonzero(np.diff(labels[order])) + 1) if len(places) else []
        named = {
            (str(name(int(rows["person"][own[0]]))), name(int(rows["camera"][own[0]]))): own
            for own in sorted(groups, key=lambda own: own[0])
        }
        return named, partial(self._searcher.codes, file, rows)

    def preload(self) -> None:
        self._searcher.load(self._contents()).search(np.zeros(self.meta["bits"] // 8, np.uint8))

    def append(self, records: Mapping[int, EntryRecord], codes: Codes, added: NDArray[np.float64]) -> None:
        rows = np.empty(len(records), ROW)
        rows["id"], rows["added"] = list(records), added
        self._chunks.append(self._labelled(rows, list(records.values())), codes)
        self._put_details(records)
        self.set_meta(size=self.meta["size"] + len(rows))

    def update(self, records: Mapping[int, EntryRecord]) -> None:
        old = self._chunks.rows(records)
        new = self._labelled(old.copy(), [records[id] for id in old["id"].tolist()])
        self._drop_files(self._records(old))
        self._put_details(records)
        self._names.release(old)
        if new.tobytes() != old.tobytes():
            before = self.meta["revision"]
            self._chunks.set_rows(new)
            self.revise()
            self._searcher.relabel(old, new, before, self.meta["revision"])

    def set_codes(self, codes: Mapping[int, bytes]) -> None:
        if codes:
            self._chunks.set_codes(codes)
            self.revise()

    def delete(self, ids: Iterable[int]) -> None:
        rows = self._chunks.rows(ids)
        for start in range(0, len(rows), _BATCH):
            records = self._records(rows[start : start + _BATCH])
            self._drop_files(records)
            self._details.put(dict.fromkeys(records))
            self._crops.put(dict.fromkeys(records))
        if len(rows):
            self._chunks.delete(rows["id"])
            self._names.release(rows)
            self.set_meta(size=self.meta["size"] - len(rows))
            self.revise()

    def tombstones(self, among: Collection[int] | None = None) -> Iterable[int]:
        if among is None:
            return (hash for (hash,) in self._db.execute("SELECT hash FROM tombstones"))
        query = "SELECT 1 FROM tombstones WHERE hash = ?"
        return [hash for hash in among if self._db.execute(query, (hash,)).fetchone()]

    def set_tombstones(self, hashes: Iterable[int], erased: bool) -> None:
        change = "REPLACE INTO tombstones VALUES (?)" if erased else "DELETE FROM tombstones WHERE hash = ?"
        self._db.executemany(change, zip(hashes))

    def receipts(self, key: int | None = None) -> Iterable[Receipt]:
        condition, values = ("", []) if key is None else ("WHERE key = ?", [key])
        return map(Receipt._make, self._db.execute(f"SELECT * FROM receipts {condition}", values))

    def add_receipts(self, receipts: Iterable[Receipt]) -> None:
        self._db.executemany("INSERT INTO receipts VALUES (?, ?, ?, ?)", receipts)

    def _contents(self) -> Contents:
        return Contents(self._chunks, self.meta["bits"], self.meta["size"], self.meta["revision"])

    def _labelled(self, rows: Rows, records: Sequence[EntryRecord]) -> Rows:
        rows["time"] = [record.seconds for record in records]
        for kind in KINDS:
            rows[kind] = self._names.acquire(kind, [getattr(record, kind) for record in records])
        return rows

    def _records(self, rows: Rows, crops: bool = False) -> dict[int, EntryRecord]:
        ids, name = rows["id"].tolist(), cache(self._names.name)
        details, pictures = self._details.get(ids), self._crops.get(ids if crops else ())
        return {
            id: EntryRecord._make(
                (name(person), name(camera), seconds, *_decode(details[id]), pictures.get(id))
            )
            for id, person, camera, seconds, _ in rows.tolist()
        }

    def _count_crops(self) -> int:
        return self._crops.count()

    def _put_details(self, records: Mapping[int, EntryRecord]) -> None:
        self._details.put({id: _encode(record) for id, record in records.items()})
        self._crops.put({id: record.crop for id, record in records.items() if record.crop is not None})
        self._db.executemany("REPLACE INTO files VALUES (?, ?)", self._file_rows(records))

    def _drop_files(self, records: Mapping[int, EntryRecord]) -> None:
        self._db.executemany("DELETE FROM files WHERE hash = ? AND id = ?", self._file_rows(records))

    def _file_rows(self, records: Mapping[int, EntryRecord]) -> Iterator[tuple[int, int]]:
        return ((hash, id) for id, record in records.items() for hash in self.file_hashes(record))


def _encode(record: EntryRecord) -> bytes:
    """Eight bytes of lengths and flags, then whichever of box, digest, host and source the record has."""
    _, _, _, box, source, digest, framed, creator, person_priority, camera_priority, host, _ = record
    corners, digest, host = _BOX.pack(*box) if box else b"", digest or b"", host or b""
    lengths = len(corners), len(digest), len(host), source is not None
    flags = _FLAGS.pack(*lengths, framed, creator, person_priority, camera_priority)
    return flags + corners + digest + host + encode_text(source or "")


def _decode(blob: bytes) -> Details:
    box_size, digest_size, host_size, has_source, framed, creator, person, camera = _FLAGS.unpack_from(blob)
    digest_at = _FLAGS.size + box_size
    host_at = digest_at + digest_size
    source_at = host_at + host_size
    return (
        _BOX.unpack_from(blob, _FLAGS.size) if box_size else None,
        decode_text(blob[source_at:]) if has_source else None,
        blob[digest_at:host_at] or None,
        bool(framed),
        _CREATORS[creator],
        _PRIORITIES[person],
        _PRIORITIES[camera],
        blob[host_at:source_at] or None,
    )
