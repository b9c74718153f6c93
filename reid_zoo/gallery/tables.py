"""A gallery's tables, within one transaction.

What a search reads lies in `chunks`, as arrays for up to 256 entries a row, so that a million load in a
fraction of a second. What only a result needs lies in `details`, a row per entry.
"""

import json
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes
from reid_zoo.data.cameras import camera_name
from reid_zoo.data.labels import clean
from reid_zoo.gallery.additions import Additions
from reid_zoo.gallery.entries import Entry, Filter, from_seconds
from reid_zoo.gallery.pictures import Origin
from reid_zoo.zoo.interface import ImageEncoder

CHUNK = 256
NOBODY = 0  # the number of a missing person or camera
ROW = np.dtype([("id", "<i8"), ("person", "<i4"), ("camera", "<i4"), ("time", "<f8"), ("added", "<f8")])
Rows = NDArray[np.void]
Mask = NDArray[np.bool_]

# Names and sources are blobs, because a file's name need not be valid UTF-8.
_SCHEMA = """
CREATE TABLE meta (key TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE model (name TEXT PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE names (number INTEGER PRIMARY KEY, kind TEXT NOT NULL, name BLOB NOT NULL, UNIQUE (kind, name));
CREATE TABLE chunks (last_id INTEGER PRIMARY KEY, labels BLOB NOT NULL, codes BLOB NOT NULL);
CREATE TABLE details (
    id INTEGER PRIMARY KEY, source BLOB, digest BLOB, box TEXT,
    framed INTEGER, named_by_index INTEGER, crop BLOB
);
CREATE INDEX files ON details (source) WHERE digest IS NOT NULL AND NOT framed
"""


class Tables:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def create(self, model: ImageEncoder) -> None:
        for statement in _SCHEMA.split(";"):
            self._db.execute(statement)
        self.set(size=0, last_id=0, removals=0, swept=0)
        self.set_model(model)

    def get(self, key: str) -> Any:
        return json.loads(self._db.execute("SELECT json FROM meta WHERE key = ?", (key,)).fetchone()[0])

    def set(self, **values: Any) -> None:
        pairs = [(key, json.dumps(value)) for key, value in values.items()]
        self._db.executemany("REPLACE INTO meta VALUES (?, ?)", pairs)

    def set_model(self, model: ImageEncoder) -> None:
        """Record the model, with a copy unless it is behind a server, and the calibration on its card."""
        self._db.execute("DELETE FROM model")
        self._db.executemany("INSERT INTO model VALUES (?, ?)", getattr(model, "files", dict)().items())
        self.set(model=model.name, bits=model.bits, fingerprint=model.fingerprint, revision=uuid.uuid4().hex)
        self.set(calibration=model.card.get("calibration"), has_copy=hasattr(model, "files"))

    def model_files(self) -> dict[str, bytes]:
        return dict(self._db.execute("SELECT name, content FROM model"))

    def insert(self, new: Additions) -> list[int]:
        first, count = self.get("last_id") + 1, len(new.codes)
        if not count:
            return []
        rows = np.empty(count, ROW)
        rows["id"], rows["time"], rows["added"] = np.arange(first, first + count), new.times, time.time()
        rows["person"], rows["camera"] = self._enter("person", new.people), self._enter("camera", new.cameras)
        details = (
            (id, _pack(o.source), o.digest, o.box and json.dumps(o.box), o.framed, o.named_by_index, o.crop)
            for id, o in enumerate(new.origins, first)
        )
        self._db.executemany("INSERT INTO details VALUES (?, ?, ?, ?, ?, ?, ?)", details)
        codes, room = new.codes, 0
        last = self._db.execute("SELECT max(last_id) FROM chunks").fetchone()[0]
        if last and len((tail := self._chunk(last))[0]) < CHUNK:
            room = CHUNK - len(tail[0])
            self._replace(
                last, np.concatenate([tail[0], rows[:room]]), np.concatenate([tail[1], codes[:room]])
            )
        for start in range(room, count, CHUNK):
            self._replace(None, rows[start : start + CHUNK], codes[start : start + CHUNK])
        self.set(last_id=first + count - 1, size=self.get("size") + count)
        return list(range(first, first + count))

    def rewrite(self, chosen: Rows, change: Callable[[Rows, Codes, Mask], tuple[Rows, Codes]]) -> None:
        """Pass each chunk with chosen entries, and their mask, through `change`, which may drop some."""
        ids, gone = np.sort(chosen["id"]), 0
        while len(ids):
            rows, codes = self._chunk(int(ids[0]))
            here, ids = np.split(ids, [np.searchsorted(ids, rows["id"][-1], "right")])
            new_rows, new_codes = change(rows.copy(), codes, np.isin(rows["id"], here))
            self._replace(int(rows["id"][-1]), new_rows, new_codes)
            dropped = np.setdiff1d(rows["id"], new_rows["id"]).tolist()
            self._db.executemany("DELETE FROM details WHERE id = ?", zip(dropped))
            gone += len(dropped)
        if len(chosen):
            self.set(size=self.get("size") - gone, revision=uuid.uuid4().hex)

    def delete(self, chosen: Rows) -> None:
        self.rewrite(chosen, lambda rows, codes, hit: (rows[~hit], codes[~hit]))
        self.set(removals=self.get("removals") + bool(len(chosen)))
        self._forget_unused_names()

    def relabel(self, chosen: Rows, person: str | None) -> None:
        number = self._enter("person", [person])[0]

        def renamed(rows: Rows, codes: Codes, hit: Mask) -> tuple[Rows, Codes]:
            rows["person"][hit] = number
            return rows, codes

        self.rewrite(chosen, renamed)
        self._db.executemany("UPDATE details SET named_by_index = 0 WHERE id = ?", zip(chosen["id"].tolist()))
        self._forget_unused_names()

    def _forget_unused_names(self) -> None:
        rows = self.rows()
        numbers = [number for (number,) in self._db.execute("SELECT number FROM names")]
        used = np.zeros(max(numbers, default=NOBODY) + 1, bool)
        used[rows["person"]] = used[rows["camera"]] = True
        self._db.executemany("DELETE FROM names WHERE number = ?", ((n,) for n in numbers if not used[n]))

    def chunks(self, after: int = 0, limit: int = -1) -> Iterator[tuple[Rows, Codes]]:
        """The entries with an id above `after`, in order, from at most `limit` chunks."""
        query = "SELECT labels, codes FROM chunks WHERE last_id > ? ORDER BY last_id LIMIT ?"
        for labels, codes in self._db.execute(query, (after, limit)):
            rows = np.frombuffer(labels, ROW)
            skip = 0 if rows["id"][0] > after else np.searchsorted(rows["id"], after, "right")
            yield rows[skip:], np.frombuffer(codes, np.uint8).reshape(len(rows), -1)[skip:]

    def rows(self) -> Rows:
        """All the labels, without reading the codes."""
        labels = bytearray()
        for (blob,) in self._db.execute("SELECT labels FROM chunks ORDER BY last_id"):
            labels += blob
        return np.frombuffer(labels, ROW)

    def row(self, id: int) -> Rows:
        """The labels of one entry that exists, as an array of one."""
        rows = self._chunk(id)[0]
        return rows[rows["id"] == id]

    def meets(self, rows: Rows, wanted: Filter) -> Mask:
        mask = np.ones(len(rows), bool)
        if wanted.ids is not None:
            mask &= np.isin(rows["id"], wanted.ids)
        if wanted.people is not None:
            mask &= _among(rows["person"], [self._number("person", name) for name in wanted.people])
        if wanted.cameras is not None:
            spellings = set(map(camera_name, wanted.cameras))
            numbers = [n for n, name in self.names("camera").items() if camera_name(name) in spellings]
            mask &= _among(rows["camera"], numbers)
        if wanted.since is not None:
            mask &= rows["time"] >= wanted.since
        if wanted.until is not None:
            mask &= rows["time"] < wanted.until
        if wanted.expired_by is not None:
            mask &= np.where(np.isnan(rows["time"]), rows["added"], rows["time"]) < wanted.expired_by
        if wanted.named_only:
            mask &= rows["person"] != NOBODY
        return mask

    def select(self, wanted: Filter) -> Rows:
        rows = self.rows()
        return rows[self.meets(rows, wanted)]

    def entries(self, rows: Rows) -> list[Entry]:
        name = cache(self._name)
        entries = []
        for id, person, camera, seconds, _ in rows.tolist():
            source, box = self._db.execute("SELECT source, box FROM details WHERE id = ?", (id,)).fetchone()
            box = box and tuple(json.loads(box))
            entries.append(Entry(id, name(person), name(camera), from_seconds(seconds), box, _unpack(source)))
        return entries

    def origin(self, id: int) -> Origin | None:
        query = "SELECT source, digest, box, framed, crop, named_by_index FROM details WHERE id = ?"
        for source, digest, box, *rest in self._db.execute(query, (id,)):
            return Origin(_unpack(source), digest, box and tuple(json.loads(box)), *rest)
        return None

    def ids_of_file(self, source: str) -> list[int]:
        query = "SELECT id FROM details WHERE source = ? AND digest IS NOT NULL AND NOT framed ORDER BY id"
        return [id for (id,) in self._db.execute(query, (_pack(source),))]

    def summary(self) -> dict[str, Any]:
        rows = self.rows()
        times, per_camera = rows["time"][~np.isnan(rows["time"])], np.bincount(rows["camera"])
        return {
            **{key: self.get(key) for key in ("model", "bits", "fingerprint", "has_copy")},
            "entries": len(rows),
            "people": len(self.names("person")),
            "unlabelled": int(np.count_nonzero(rows["person"] == NOBODY)),
            "cameras": {name: int(per_camera[number]) for number, name in self.names("camera").items()},
            "first_time": str(from_seconds(times.min())) if len(times) else None,
            "last_time": str(from_seconds(times.max())) if len(times) else None,
            "crops": self._db.execute("SELECT count(*) FROM details WHERE crop IS NOT NULL").fetchone()[0],
        }

    def names(self, kind: str) -> dict[int, str]:
        found = self._db.execute("SELECT number, name FROM names WHERE kind = ?", (kind,))
        return {number: str(_unpack(name)) for number, name in found}

    def _enter(self, kind: str, names: Iterable[str | None]) -> list[int]:
        """The number of each name; a new name gets a new one."""

        @cache
        def number(name: str | None) -> int:
            if name is None or not clean(name):
                return NOBODY
            insert = "INSERT INTO names (kind, name) VALUES (?, ?)"
            return (
                self._number(kind, name)
                or self._db.execute(insert, (kind, _pack(clean(name)))).lastrowid
                or 0
            )

        return list(map(number, names))

    def _number(self, kind: str, name: object) -> int | None:
        query = "SELECT number FROM names WHERE kind = ? AND name = ?"
        found = self._db.execute(query, (kind, _pack(clean(str(name))))).fetchone()
        return found and found[0]

    def _name(self, number: int) -> str | None:
        found = self._db.execute("SELECT name FROM names WHERE number = ?", (number,)).fetchone()
        return found and _unpack(found[0])

    def _chunk(self, id: int) -> tuple[Rows, Codes]:
        """The whole chunk that holds this id."""
        query = "SELECT labels, codes FROM chunks WHERE last_id >= ? ORDER BY last_id LIMIT 1"
        labels, codes = self._db.execute(query, (id,)).fetchone()
        rows = np.frombuffer(labels, ROW)
        return rows, np.frombuffer(codes, np.uint8).reshape(len(rows), -1)

    def _replace(self, last_id: int | None, rows: Rows, codes: Codes) -> None:
        self._db.execute("DELETE FROM chunks WHERE last_id = ?", (last_id,))
        if len(rows):
            chunk = (int(rows["id"][-1]), rows.tobytes(), codes.tobytes())
            self._db.execute("INSERT INTO chunks VALUES (?, ?, ?)", chunk)


def _among(column: NDArray[Any], numbers: Sequence[int | None]) -> Mask:
    """`np.isin` for the numbers of names, by a look-up that is several times as fast."""
    known = [number for number in numbers if number]
    wanted = np.zeros(max(known, default=NOBODY) + 2, bool)
    wanted[known] = True
    return wanted.take(column, mode="clip")


def _pack(text: str | None) -> bytes | None:
    return None if text is None else text.encode(errors="surrogatepass")


def _unpack(blob: bytes | None) -> str | None:
    return None if blob is None else blob.decode(errors="surrogatepass")
