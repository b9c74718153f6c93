"""What a search reads: codes and numbered labels, as arrays for a few hundred entries a row.

A million entries therefore load in a fraction of a second.
"""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes
from reid_zoo.gallery.entries import NOBODY, Filter, as_name
from reid_zoo.gallery.sqlite.blobs import padding
from reid_zoo.gallery.store import decode_text, encode_text

CHUNK = 284  # so many entries of 2,048 bits fill five pages
ROW = np.dtype([("id", "<i8"), ("person", "<i4"), ("camera", "<i4"), ("time", "<f8"), ("added", "<f8")])
KINDS = ("person", "camera")
Rows = NDArray[np.void]
Mask = NDArray[np.bool_]

_SLAB_CHUNKS = 32


class Names:
    """The numbers that stand for people and cameras. A name is erased with its last entry."""

    def __init__(self, db: sqlite3.Connection, table: str = "names") -> None:
        self._db, self._table = db, table

    def create(self) -> None:
        self._db.execute(
            f"CREATE TABLE {self._table} (number INTEGER PRIMARY KEY, kind TEXT NOT NULL, "
            "name BLOB NOT NULL, entries INTEGER NOT NULL DEFAULT 0, UNIQUE (kind, name))"
        )

    def all(self, kind: str) -> dict[int, str]:
        found = self._db.execute(f"SELECT number, name FROM {self._table} WHERE kind = ?", (kind,))
        return {number: decode_text(name) for number, name in found}

    def page(self, kind: str, limit: int | None, after: str) -> dict[str, int]:
        """Names in order, with their numbers of entries. UTF-8 sorts as Python's text does."""
        query = f"SELECT name, entries FROM {self._table} WHERE kind = ? AND name > ? ORDER BY name LIMIT ?"
        found = self._db.execute(query, (kind, encode_text(after), -1 if limit is None else limit))
        return {decode_text(name): entries for name, entries in found}

    def count(self, kind: str) -> int:
        query = f"SELECT count(*) FROM {self._table} WHERE kind = ?"
        return int(self._db.execute(query, (kind,)).fetchone()[0])

    def name(self, number: int) -> str | None:
        found = self._db.execute(f"SELECT name FROM {self._table} WHERE number = ?", (number,)).fetchone()
        return found and decode_text(found[0])

    def number(self, kind: str, name: str) -> int | None:
        query = f"SELECT number FROM {self._table} WHERE kind = ? AND name = ?"
        found = self._db.execute(query, (kind, encode_text(name))).fetchone()
        return found and found[0]

    def acquire(self, kind: str, labels: Sequence[str | None]) -> list[int]:
        """The number for each entry's label. A new name gets a new one."""
        numbers = dict.fromkeys(labels, NOBODY)
        insert = f"INSERT INTO {self._table} (kind, name) VALUES (?, ?)"
        for label in numbers:
            if name := as_name(label):
                number = (
                    self.number(kind, name) or self._db.execute(insert, (kind, encode_text(name))).lastrowid
                )
                numbers[label] = number or NOBODY
        self._count((count, numbers[label]) for label, count in Counter(labels).items())
        return [numbers[label] for label in labels]

    def release(self, rows: Rows) -> None:
        """Count these entries out, and erase the names that have no others."""
        numbers, counts = np.unique(np.append(rows["person"], rows["camera"]), return_counts=True)
        self._count(zip((-counts).tolist(), numbers.tolist(), strict=True))
        unused = f"DELETE FROM {self._table} WHERE number = ? AND entries = 0"
        if self._db.executemany(unused, zip(numbers.tolist())).rowcount > 0:
            # Names are too small for overflow pages. Emptying the table zeroes all its stale copies.
            kept = self._db.execute(f"SELECT * FROM {self._table}").fetchall()
            self._db.execute(f"DELETE FROM {self._table}")
            self._db.executemany(f"INSERT INTO {self._table} VALUES (?, ?, ?, ?)", kept)

    def test(self, wanted: Filter) -> Callable[[Rows], Mask]:
        """The filter, as a test of rows."""
        people = [self.number("person", name) for name in wanted.people or ()]
        cameras = wanted.camera_numbers(self.all("camera")) if wanted.cameras else []

        def passes(rows: Rows) -> Mask:
            mask = np.ones(len(rows), bool)
            if wanted.ids is not None:
                mask &= np.isin(rows["id"], wanted.ids)
            if wanted.people is not None:
                mask &= _among(rows["person"], people)
            if wanted.cameras is not None:
                mask &= _among(rows["camera"], cameras)
            if wanted.since is not None:
                mask &= rows["time"] >= wanted.since
            if wanted.until is not None:
                mask &= rows["time"] < wanted.until
            if wanted.expired_by is not None:
                mask &= np.where(np.isnan(rows["time"]), rows["added"], rows["time"]) < wanted.expired_by
            if wanted.after:
                mask &= rows["id"] > wanted.after
            if wanted.named_only:
                mask &= rows["person"] != NOBODY
            return mask

        return passes

    def _count(self, changes: Iterable[tuple[int, int]]) -> None:
        self._db.executemany(f"UPDATE {self._table} SET entries = entries + ? WHERE number = ?", changes)


class Chunks:
    """Every entry's `ROW` and code, in order of id."""

    def __init__(self, db: sqlite3.Connection, table: str = "chunks") -> None:
        self._db, self._table = db, table

    def create(self) -> None:
        columns = "last_id INTEGER PRIMARY KEY, padding BLOB, labels BLOB NOT NULL, codes BLOB NOT NULL"
        self._db.execute(f"CREATE TABLE {self._table} ({columns})")

    def read(self, first_id: int = 0) -> Iterator[tuple[Rows, Codes]]:
        """The chunks in order, from the one that holds this id or the next after it."""
        query = f"SELECT labels, codes FROM {self._table} WHERE last_id >= ? ORDER BY last_id"
        for labels, codes in self._db.execute(query, (first_id,)):
            yield _arrays(labels, codes)

    def code_slabs(self) -> Iterator[list[Codes]]:
        """The codes, about 2 MB at a time, which stay in the processor's cache."""
        cursor = self._db.execute(f"SELECT length(labels), codes FROM {self._table} ORDER BY last_id")
        while slab := cursor.fetchmany(_SLAB_CHUNKS):
            yield [np.frombuffer(codes, np.uint8).reshape(size // ROW.itemsize, -1) for size, codes in slab]

    def row_slabs(self, after: int = 0) -> Iterator[Rows]:
        """The rows of the chunks that have ids above this one, without reading the codes."""
        query = f"SELECT labels FROM {self._table} WHERE last_id > ? ORDER BY last_id"
        cursor = self._db.execute(query, (after,))
        while slab := cursor.fetchmany(_SLAB_CHUNKS):
            yield np.frombuffer(b"".join(labels for (labels,) in slab), ROW)

    def rows(self, ids: Iterable[int] | None = None) -> Rows:
        """The rows of those ids that exist, or else all."""
        if ids is not None:
            return np.frombuffer(bytearray().join(rows[hit].data for rows, hit in self._holding(ids)), ROW)
        (size,) = self._db.execute(f"SELECT total(length(labels)) FROM {self._table}").fetchone()
        found, done = np.empty(int(size), np.uint8), 0  # as bytes, which NumPy copies faster than fields
        for rows in self.row_slabs():
            found[done : (done := done + rows.nbytes)] = rows.view(np.uint8)
        return found.view(ROW)

    def codes(self, ids: NDArray[np.int64], bits: int) -> Codes:
        """The codes of these ids, which must exist, in the order given."""
        wanted, order = np.unique(ids, return_inverse=True)
        query = f"SELECT labels, codes FROM {self._table} WHERE last_id >= ? ORDER BY last_id LIMIT 1"
        found, done = np.empty((len(wanted), bits // 8), np.uint8), 0
        while done < len(wanted):
            rows, codes = _arrays(*self._db.execute(query, (int(wanted[done]),)).fetchone())
            here = slice(done, done := int(wanted.searchsorted(rows["id"][-1], "right")))
            found[here] = codes[rows["id"].searchsorted(wanted[here])]
        return found[order]

    def append(self, rows: Rows, codes: Codes) -> None:
        (last_id,) = self._db.execute(f"SELECT max(last_id) FROM {self._table}").fetchone()
        room = 0
        if last_id and len((tail := self._chunk(last_id))[0]) < CHUNK:
            room = CHUNK - len(tail[0])
            self._write(last_id, np.append(tail[0], rows[:room]), np.vstack([tail[1], codes[:room]]))
        for start in range(room, len(rows), CHUNK):
            self._write(None, rows[start : start + CHUNK], codes[start : start + CHUNK])

    def set_rows(self, new: Rows) -> None:
        """Replace the rows that have these ids, which must be in order."""
        done = 0
        for rows, hit in self._holding(new["id"].tolist()):
            changed = rows.copy()
            changed[hit] = new[done : (done := done + int(hit.sum()))]
            self._write(last_id := int(rows["id"][-1]), changed, self._chunk(last_id)[1])

    def set_codes(self, new: Mapping[int, bytes]) -> None:
        for rows, _ in self._holding(new):
            old = self._chunk(last_id := int(rows["id"][-1]))[1]
            codes = (new.get(id) or code.tobytes() for id, code in zip(rows["id"].tolist(), old, strict=True))
            self._write(last_id, rows, np.frombuffer(b"".join(codes), np.uint8))

    def delete(self, ids: Iterable[int]) -> None:
        for rows, hit in self._holding(ids):
            self._write(last_id := int(rows["id"][-1]), rows[~hit], self._chunk(last_id)[1][~hit])

    def _holding(self, ids: Iterable[int]) -> Iterator[tuple[Rows, Mask]]:
        """The rows of each chunk in the range of these ids, and which of them are asked for."""
        pending = np.sort(np.fromiter(ids, np.int64))
        query = f"SELECT labels FROM {self._table} WHERE last_id >= ? ORDER BY last_id LIMIT 1"
        while len(pending) and (found := self._db.execute(query, (int(pending[0]),)).fetchone()):
            rows = np.frombuffer(found[0], ROW)
            count = pending.searchsorted(rows["id"][-1], "right")
            here, pending = pending[:count], pending[count:]
            yield rows, here.take(here.searchsorted(rows["id"]), mode="clip") == rows["id"]

    def _chunk(self, last_id: int) -> tuple[Rows, Codes]:
        query = f"SELECT labels, codes FROM {self._table} WHERE last_id = ?"
        return _arrays(*self._db.execute(query, (last_id,)).fetchone())

    def _write(self, replaced: int | None, rows: Rows, codes: Codes) -> None:
        self._db.execute(f"DELETE FROM {self._table} WHERE last_id = ?", (replaced,))
        if len(rows):
            blobs = rows.tobytes(), codes.tobytes()
            chunk = (int(rows["id"][-1]), padding(*blobs), *blobs)
            self._db.execute(f"INSERT INTO {self._table} VALUES (?, ?, ?, ?)", chunk)


def _arrays(labels: bytes, codes: bytes) -> tuple[Rows, Codes]:
    rows = np.frombuffer(labels, ROW)
    return rows, np.frombuffer(codes, np.uint8).reshape(len(rows), -1)


def _among(column: NDArray[Any], numbers: Sequence[int | None]) -> Mask:
    """`np.isin` for the numbers of names, by a look-up that is several times as fast."""
    known = [number for number in numbers if number]
    wanted = np.zeros(max(known, default=NOBODY) + 2, bool)
    wanted[known] = True
    return wanted.take(column, mode="clip")
