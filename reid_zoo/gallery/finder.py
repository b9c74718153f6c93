"""Searching a gallery's codes: straight from the file at first, then from an index kept in step with it."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes
from reid_zoo.gallery.entries import Filter, Match
from reid_zoo.gallery.scanning import scan_file
from reid_zoo.gallery.tables import NOBODY, ROW, Rows, Tables
from reid_zoo.hamming.distances import Neighbours

if TYPE_CHECKING:
    from reid_zoo.hamming.index import HammingIndex

_SMALL_SEARCH = 1 << 12  # comparisons, too few to be worth loading numba and an index
_MATCHES_AT_ONCE = 1 << 22


class Finder:
    """Used only inside a transaction, which also keeps other threads out."""

    def __init__(self) -> None:
        self._index: HammingIndex | None = None
        self._rows: Rows = np.empty(0, ROW)  # a row per code in the index, then room for more
        self._revision = None
        self._searched = False  # a first search may be the last, so it keeps nothing

    def find(
        self,
        tables: Tables,
        codes: Codes,
        k: int,
        wanted: Filter,
        per_person: bool = False,
        exact: bool = True,
    ) -> tuple[list[list[Match]], int]:
        """The best k matches of each code, and how many entries were in the running."""
        search: Callable[..., Neighbours]
        small = tables.get("size") * len(codes) <= _SMALL_SEARCH
        if self._index is None and (small or not self._searched):
            rows, search = tables.rows(), partial(scan_file, tables)
        else:
            index = self.load(tables)
            rows, search = self._rows[: len(index)], partial(index.search, exact=exact)
        self._searched = True
        allowed = None if wanted.allows_all else tables.meets(rows, wanted)
        running = len(rows) if allowed is None else int(np.count_nonzero(allowed))
        results: list[list[Match]] = [[] for _ in codes]
        pending, depth = np.arange(len(codes) if running else 0), k * 16 if per_person else k
        while len(pending):  # deeper and deeper, for queries whose nearest entries show too few people
            depth, short = min(depth, running), []
            for queries in np.array_split(pending, -(-len(pending) * depth // _MATCHES_AT_ONCE) or 1):
                nearest = search(codes[queries], depth, allowed=allowed)
                for query, near, places in zip(queries, *nearest, strict=True):
                    best = (_first_of_each_person(rows[places]) if per_person else np.arange(depth))[:k]
                    if len(best) < k and depth < running:
                        short.append(query)
                    else:
                        found = zip(tables.entries(rows[places[best]]), near[best].tolist(), strict=True)
                        results[query] = [entry.at(distance) for entry, distance in found]
            pending, depth = np.array(short, np.intp), depth * 16
        return results, running

    def load(self, tables: Tables) -> "HammingIndex":
        """Catch up with the file: read what was added, or all of it after any other change."""
        from reid_zoo.hamming.index import HammingIndex

        if self._index is None or self._revision != tables.get("revision"):
            self._index, self._revision = HammingIndex(tables.get("bits")), tables.get("revision")
            self._rows = np.empty(0, ROW)
        index, size = self._index, tables.get("size")
        if size > len(self._rows):
            known, self._rows = self._rows[: len(index)], np.empty(2 * size, ROW)
            self._rows[: len(known)] = known
        for rows, codes in tables.chunks(int(self._rows["id"][len(index) - 1]) if len(index) else 0):
            self._rows[len(index) : len(index) + len(rows)] = rows
            index.add(codes)
        return index


def _first_of_each_person(rows: Rows) -> NDArray[np.intp]:
    """An entry with no person counts as a person of its own."""
    people = np.where(rows["person"] == NOBODY, -rows["id"], rows["person"])
    return np.sort(np.unique(people, return_index=True)[1])
