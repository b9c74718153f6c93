"""A gallery's tables, within one transaction.

`chunks` and `names` hold what a search reads, and `details` and `crops` what only a result needs. `files`
finds entries by their file's content or path, and `tombstones` marks erased pictures. Those two may keep
stale copies of their rows, so they hold only short hashes, keyed with the gallery's own random salt.
"""

import hashlib
import json
import sqlite3
import struct
import time
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from reid_zoo.codes import Codes
from reid_zoo.gallery.entries import Creator, Filter, Match, Priority, Record
from reid_zoo.gallery.sqlite.blobs import PackedTable, decode_text, encode_text
from reid_zoo.gallery.sqlite.chunks import KINDS, NOBODY, ROW, Chunks, Names, Rows
from reid_zoo.gallery.sqlite.search import Contents, Searcher
from reid_zoo.gallery.store import Header, IdArray, Transaction
from reid_zoo.gallery.times import from_seconds
from reid_zoo.retrieval.templates import spread
from reid_zoo.zoo.interface import ImageEncoder

Details = tuple[Any, ...]
"""A record's fields from `box` to `camera_priority`."""

_BOX = struct.Struct("<4d")
_FLAGS = struct.Struct("7B")
_CREATORS, _PRIORITIES = list(Creator), list(Priority)
_BATCH = 1 << 16  # records in memory at once


class Tables(Transaction):
    def __init__(self, db: sqlite3.Connection, searcher: Searcher) -> None:
        self._db, self._searcher = db, searcher
        self._chunks, self._names = Chunks(db), Names(db)
        self._details, self._crops = PackedTable(db, "details", pages=1), PackedTable(db, "crops", pages=8)

    def create(self, model: ImageEncoder) -> None:
        self._db.execute("CREATE TABLE meta (key TEXT PRIMARY KEY, json TEXT NOT NULL)")
        self._db.execute("CREATE TABLE model (name TEXT PRIMARY KEY, content BLOB NOT NULL)")
        self.create_entry_tables()
        self._set(last_id=0)
        self.set_model(model)

    def create_entry_tables(self) -> None:
        for table in (self._names, self._chunks, self._details, self._crops):
            table.create()
        self._db.execute(
            "CREATE TABLE files (hash INTEGER, id INTEGER, PRIMARY KEY (hash, id)) WITHOUT ROWID"
        )
        self._db.execute("CREATE TABLE tombstones (hash INTEGER PRIMARY KEY)")
        self._set(size=0, salt=uuid.uuid4().hex)

    @property
    def is_unused(self) -> bool:
        return not self._meta["last_id"]

    def header(self) -> Header:
        return Header(*(self._meta[key] for key in Header._fields))

    def model_files(self) -> dict[str, bytes]:
        return dict(self._db.execute("SELECT name, content FROM model"))

    def summary(self) -> dict[str, Any]:
        rows, cameras = self._chunks.rows(), self._names.all("camera")
        times, per_camera = rows["time"][~np.isnan(rows["time"])], np.bincount(rows["camera"])
        return {
            "people": self.count_people(),
            "unlabelled": int(np.count_nonzero(rows["person"] == NOBODY)),
            "cameras": {name: int(per_camera[number]) for number, name in cameras.items()},
            "first_time": str(from_seconds(times.min())) if len(times) else None,
            "last_time": str(from_seconds(times.max())) if len(times) else None,
            "crops": self._count_crops(),
        }

    def people(self, among: Iterable[str] | None = None) -> list[str]:
        if among is None:
            return sorted(self._names.all("person").values())
        return [name for name in among if self._names.number("person", name)]

    def count_people(self) -> int:
        return self._names.count("person")

    def people_of_entries(self) -> tuple[IdArray, list[int]]:
        rows = self._chunks.rows()
        named = rows["person"] != NOBODY
        return rows["id"][named], rows["person"][named].tolist()

    def select(self, wanted: Filter, limit: int | None = None) -> IdArray:
        passes, found, count = self._names.test(wanted), [np.empty(0, np.int64)], 0
        for rows in self._chunks.row_slabs() if wanted.ids is None else [self._chunks.rows(wanted.ids)]:
            found.append(rows["id"][passes(rows)])
            if limit is not None and 0 <= limit <= (count := count + len(found[-1])):
                break
        return np.concatenate(found)[:limit]

    def records(self, ids: Iterable[int], crops: bool = False) -> dict[int, Record]:
        return self._records(self._chunks.rows(ids), crops)

    def with_files(self, digests: Collection[bytes], sources: Collection[str] = ()) -> dict[int, Record]:
        found = self.records(self._ids_of_files(digests, sources)).items()  # short hashes can collide
        return {id: r for id, r in found if r.digest in digests or r.source in sources}

    def erased(self, digests: Iterable[bytes]) -> set[bytes]:
        query = "SELECT 1 FROM tombstones WHERE hash = ?"
        return {digest for digest in digests if self._db.execute(query, (self._hash(digest, 8),)).fetchone()}

    def scan(self) -> Iterator[tuple[IdArray, Codes]]:
        return ((rows["id"], codes) for rows, codes in self._chunks.read())

    def search(
        self, codes: Codes, k: int, wanted: Filter, per_person: bool, exact: bool, fair: bool
    ) -> list[list[Match]]:
        passes = None if wanted.allows_all else self._names.test(wanted)
        results = self._searcher.search(self._contents(), codes, k, passes, per_person, exact, fair)
        found = np.concatenate([np.empty(0, ROW), *(rows for rows, _ in results)])
        records = self._records(found[np.unique(found["id"], return_index=True)[1]])
        entries = {id: record.entry(id) for id, record in records.items()}
        return [
            [entries[id].at(distance) for id, distance in zip(rows["id"].tolist(), distances, strict=True)]
            for rows, distances in results
        ]

    def template_codes(self, people: Iterable[str], per_camera: int) -> dict[str, dict[str | None, Codes]]:
        file, name = self._contents(), cache(self._names.name)
        rows = self._searcher.rows(file)
        places, sightings = np.flatnonzero(self._names.test(Filter(people=people))(rows)), defaultdict(list)
        for place, labels in zip(places.tolist(), rows[places][list(KINDS)].tolist(), strict=True):
            sightings[labels].append(place)
        picked = [spread(np.array(group), per_camera) for group in sightings.values()]
        codes, done = self._searcher.codes(file, rows, np.concatenate([places[:0], *picked])), 0
        found: dict[str, dict[str | None, Codes]] = defaultdict(dict)
        for (person, camera), group in zip(sightings, picked, strict=True):
            found[str(name(person))][name(camera)] = codes[done : (done := done + len(group))]
        return found

    def preload(self) -> None:
        self._searcher.load(self._contents()).search(np.zeros(self._meta["bits"] // 8, np.uint8))

    def insert(self, records: Sequence[Record], codes: Codes) -> list[int]:
        first = self._meta["last_id"] + 1
        ids = list(range(first, first + len(records)))
        if ids:
            self.append(dict(zip(ids, records, strict=True)), codes, time.time())
            self._set(last_id=ids[-1])
        return ids

    def append(self, records: Mapping[int, Record], codes: Codes, added: Any) -> None:
        """Store entries under ids above all that are held, with the time or times of their adding."""
        rows = np.empty(len(records), ROW)
        rows["id"], rows["added"] = list(records), added
        self._chunks.append(self._labelled(rows, list(records.values())), codes)
        self._put_details(records)
        self._set(size=self._meta["size"] + len(rows))

    def update(self, records: Mapping[int, Record]) -> None:
        old = self._chunks.rows(records)
        new = self._labelled(old.copy(), [records[id] for id in old["id"].tolist()])
        self._drop_files(self._records(old))
        self._put_details(records)
        self._names.release(old)
        if new.tobytes() != old.tobytes():
            self._chunks.set_rows(new)
            self.revise()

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
            self._set(size=self._meta["size"] - len(rows))
            self.revise()

    def set_tombstones(self, digests: Iterable[bytes], erased: bool) -> None:
        change = "REPLACE INTO tombstones VALUES (?)" if erased else "DELETE FROM tombstones WHERE hash = ?"
        self._db.executemany(change, ((self._hash(digest, 8),) for digest in digests))

    def set_model(self, model: ImageEncoder) -> None:
        self._db.execute("DELETE FROM model")
        self._db.executemany("INSERT INTO model VALUES (?, ?)", getattr(model, "files", dict)().items())
        self._set(model=model.name, bits=model.bits, fingerprint=model.fingerprint)
        self._set(calibration=model.card.get("calibration"), has_copy=hasattr(model, "files"))
        self.revise()

    def set_calibration(self, calibration: dict[str, Any]) -> None:
        self._set(calibration=calibration)

    def revise(self) -> None:
        """Make every index in memory load the file afresh."""
        self._set(revision=uuid.uuid4().hex)

    @cached_property
    def _meta(self) -> dict[str, Any]:
        return {key: json.loads(text) for key, text in self._db.execute("SELECT key, json FROM meta")}

    def _set(self, **values: Any) -> None:
        self._meta.update(values)
        self._db.executemany(
            "REPLACE INTO meta VALUES (?, ?)", ((k, json.dumps(v)) for k, v in values.items())
        )

    def _contents(self) -> Contents:
        return Contents(self._chunks, self._meta["bits"], self._meta["size"], self._meta["revision"])

    def _labelled(self, rows: Rows, records: Sequence[Record]) -> Rows:
        rows["time"] = [record.seconds for record in records]
        for kind in KINDS:
            rows[kind] = self._names.acquire(kind, [getattr(record, kind) for record in records])
        return rows

    def _records(self, rows: Rows, crops: bool = False) -> dict[int, Record]:
        ids, name = rows["id"].tolist(), cache(self._names.name)
        details, pictures = self._details.get(ids), self._crops.get(ids if crops else ())
        return {
            id: Record._make((name(person), name(camera), seconds, *_decode(details[id]), pictures.get(id)))
            for id, person, camera, seconds, _ in rows.tolist()
        }

    def _count_crops(self) -> int:
        return self._crops.count()

    def _put_details(self, records: Mapping[int, Record]) -> None:
        self._details.put({id: _encode(record) for id, record in records.items()})
        self._crops.put({id: record.crop for id, record in records.items() if record.crop is not None})
        self._db.executemany("REPLACE INTO files VALUES (?, ?)", self._file_rows(records))

    def _drop_files(self, records: Mapping[int, Record]) -> None:
        self._db.executemany("DELETE FROM files WHERE hash = ? AND id = ?", self._file_rows(records))

    def _file_rows(self, records: Mapping[int, Record]) -> Iterator[tuple[int, int]]:
        for id, record in records.items():
            if record.digest and record.source and not record.framed:
                yield self._hash(record.digest, 4), id
                yield self._hash(encode_text(record.source), 4), id

    def _ids_of_files(self, digests: Collection[bytes], sources: Collection[str]) -> list[int]:
        hashes = [self._hash(key, 4) for key in (*digests, *map(encode_text, sources))]
        return [
            id for key in hashes for (id,) in self._db.execute("SELECT id FROM files WHERE hash = ?", (key,))
        ]

    def _hash(self, key: bytes, size: int) -> int:
        digest = hashlib.blake2b(key, digest_size=size, key=self._meta["salt"].encode()).digest()
        return int.from_bytes(digest, signed=True)


def _encode(record: Record) -> bytes:
    """Seven bytes of lengths and flags, then whichever of box, digest and source the record has."""
    _, _, _, box, source, digest, framed, creator, person_priority, camera_priority, _ = record
    corners, digest = _BOX.pack(*box) if box else b"", digest or b""
    lengths = len(corners), len(digest), source is not None
    flags = _FLAGS.pack(*lengths, framed, creator, person_priority, camera_priority)
    return flags + corners + digest + encode_text(source or "")


def _decode(blob: bytes) -> Details:
    box_size, digest_size, has_source, framed, creator, person, camera = _FLAGS.unpack_from(blob)
    digest_at = _FLAGS.size + box_size
    source_at = digest_at + digest_size
    return (
        _BOX.unpack_from(blob, _FLAGS.size) if box_size else None,
        decode_text(blob[source_at:]) if has_source else None,
        blob[digest_at:source_at] or None,
        bool(framed),
        _CREATORS[creator],
        _PRIORITIES[person],
        _PRIORITIES[camera],
    )
