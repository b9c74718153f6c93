"""Searching a gallery's codes: straight from the file at first, then from an index kept in step with it."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes
from reid_zoo.retrieval.entries import Filter, Match
from reid_zoo.retrieval.hamming import Neighbours, hamming_distances
from reid_zoo.retrieval.storage.tables import NOBODY, ROW, Rows, Tables

if TYPE_CHECKING:
    from reid_zoo.retrieval.index import HammingIndex

# Comparisons up to which reading the file beats loading numba and an index. A first search may be the last.
_FIRST_SCAN, _LATER_SCAN = 1 << 24, 1 << 12


class Finder:
    """Used only inside a transaction, which also keeps other threads out."""

    def __init__(self) -> None:
        self._index: HammingIndex | None = None
        self._rows: Rows = np.empty(0, ROW)  # a row per code in the index, then room for more
        self._revision = None
        self._scan_limit = _FIRST_SCAN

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
        if self._index is None and tables.get("size") * len(codes) <= self._scan_limit:
            rows, distances = _scan(tables, codes)
            search = partial(_nearest, distances)
        else:
            index = self.load(tables)
            rows = self._rows[: len(index)]

            def search(
                queries: NDArray[np.intp], depth: int, allowed: NDArray[np.bool_] | None
            ) -> Neighbours:
                return index.search(codes[queries], depth, exact, allowed=allowed)

        self._scan_limit = _LATER_SCAN
        allowed = None if wanted.allows_all else tables.meets(rows, wanted)
        running = len(rows) if allowed is None else int(np.count_nonzero(allowed))
        results: list[list[Match]] = [[] for _ in codes]
        pending, depth = np.arange(len(codes) if running else 0), k * 16 if per_person else k
        while len(pending):  # deeper and deeper, for queries whose nearest entries show too few people
            depth, short = min(depth, running), []
            for queries in np.array_split(pending, -(-len(pending) * depth // _FIRST_SCAN) or 1):
                for query, near, places in zip(queries, *search(queries, depth, allowed), strict=True):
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
        from reid_zoo.retrieval.index import HammingIndex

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


def _scan(tables: Tables, codes: Codes) -> tuple[Rows, NDArray[np.int32]]:
    size, start = tables.get("size"), 0
    rows, distances = np.empty(size, ROW), np.empty((len(codes), size), np.int32)
    for chunk_rows, chunk_codes in tables.chunks():
        here = slice(start, start := start + len(chunk_rows))
        rows[here], distances[:, here] = chunk_rows, hamming_distances(codes, chunk_codes)
    return rows, distances


def _nearest(
    distances: NDArray[np.int32], queries: NDArray[np.intp], depth: int, allowed: NDArray[np.bool_] | None
) -> Neighbours:
    size = distances.shape[1]
    places = np.arange(size) if allowed is None else np.flatnonzero(allowed)
    keys = distances[np.ix_(queries, places)] * np.int64(size) + places  # so that ties go by id
    keys.partition(depth - 1, axis=1)
    return np.divmod(np.sort(keys[:, :depth], axis=1), size)


def _first_of_each_person(rows: Rows) -> NDArray[np.intp]:
    """An entry with no person counts as a person of its own."""
    people = np.where(rows["person"] == NOBODY, -rows["id"], rows["person"])
    return np.sort(np.unique(people, return_index=True)[1])
