"""Storing personal data so that deleting it leaves no copy in the file.

With `secure_delete`, SQLite zeroes what it frees. But the first part of a row lies in a page of the table's
tree, and rebalancing the tree leaves stale copies of that part. The rest lies in overflow pages, which are
never copied. So each row begins with just enough zeros to push all its data into overflow pages, and small
values share a row. See https://www.sqlite.org/fileformat2.html#cell_payload_overflow_pages.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

PAGE_SIZE = 16384
OVERFLOW_SIZE = PAGE_SIZE - 4

_FIRST_PART = (PAGE_SIZE - 12) * 32 // 255 - 23  # of a row whose rest fills its overflow pages exactly
_COUNT_SIZE, _SLOT_SIZE = 8, 16


def padding(*blobs: bytes) -> bytes:
    """The zeros to store in the column before these blobs."""
    return bytes(_FIRST_PART + -sum(map(len, blobs)) % OVERFLOW_SIZE)


class PackedTable:
    """A value for each of some ids. A row packs a range of ids into about `pages` pages.

    A pack is the number of values, their ids and the offsets of their ends, all as int64; then the values.
    """

    def __init__(self, db: sqlite3.Connection, name: str, pages: int) -> None:
        self._db, self._name, self._capacity = db, name, pages * OVERFLOW_SIZE - _COUNT_SIZE

    def create(self) -> None:
        columns = "last_id INTEGER PRIMARY KEY, count INTEGER NOT NULL, padding BLOB, pack BLOB NOT NULL"
        self._db.execute(f"CREATE TABLE {self._name} ({columns})")

    def count(self) -> int:
        return int(self._db.execute(f"SELECT total(count) FROM {self._name}").fetchone()[0])

    def get(self, ids: Iterable[int]) -> dict[int, bytes]:
        """The values of those ids that have one. The ids must be in order."""
        values, last_id = {}, 0
        for id in ids:
            if id > last_id:
                if not (found := self._pack_from(id)):
                    break
                last_id, pack = found
                held, ends, start = _layout(pack)
            if held[place := held.searchsorted(id)] == id:
                values[id] = pack[start + (ends[place - 1] if place else 0) : start + ends[place]]
        return values

    def put(self, changes: Mapping[int, bytes | None]) -> None:
        """Set values, or delete those that are None."""
        pending = sorted(changes, reverse=True)
        while pending:
            found = self._pack_from(pending[-1])
            through = found[0] if found else pending[0]
            last = f"SELECT last_id, pack FROM {self._name} ORDER BY last_id DESC LIMIT 1"
            last_id, pack = found or self._db.execute(last).fetchone() or (0, bytes(_COUNT_SIZE))
            before = _unpack(pack)
            values = dict(before)
            while pending and pending[-1] <= through:
                if (value := changes[id := pending.pop()]) is None:
                    values.pop(id, None)
                else:
                    values[id] = value
            if values != before:
                self._db.execute(f"DELETE FROM {self._name} WHERE last_id = ?", (last_id,))
                self._db.executemany(f"INSERT INTO {self._name} VALUES (?, ?, ?, ?)", self._rows(values))

    def _pack_from(self, id: int) -> tuple[int, bytes] | None:
        query = f"SELECT last_id, pack FROM {self._name} WHERE last_id >= ? ORDER BY last_id LIMIT 1"
        return self._db.execute(query, (id,)).fetchone()

    def _rows(self, values: dict[int, bytes]) -> Iterator[tuple[int, int, bytes, bytes]]:
        ids = sorted(values)
        blobs = [values[id] for id in ids]
        sizes = np.fromiter(map(len, blobs), np.int64)
        filled, start = np.cumsum(np.append(0, sizes + _SLOT_SIZE)), 0
        while start < len(ids):
            stop = max(start + 1, int(filled.searchsorted(filled[start] + self._capacity, "right")) - 1)
            slots = np.concatenate([[stop - start], ids[start:stop], sizes[start:stop].cumsum()])
            pack = b"".join([slots.astype("<i8").tobytes(), *blobs[start:stop]])
            yield ids[stop - 1], stop - start, padding(pack), pack
            start = stop


def _layout(pack: bytes) -> tuple[np.ndarray, np.ndarray, int]:
    """A pack's ids, the ends of their values, and where the values start."""
    count = int.from_bytes(pack[:_COUNT_SIZE], "little")
    slots = np.frombuffer(pack, "<i8", 2 * count, _COUNT_SIZE)
    return slots[:count], slots[count:], _COUNT_SIZE + count * _SLOT_SIZE


def _unpack(pack: bytes) -> dict[int, bytes]:
    ids, ends, start = _layout(pack)
    edges = [start, *(ends + start).tolist()]
    return {id: pack[edges[place] : edges[place + 1]] for place, id in enumerate(ids.tolist())}
