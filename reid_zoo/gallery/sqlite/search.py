"""Searching a file's codes: straight from the file at first, then from an index kept in step with it."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes
from reid_zoo.gallery.ranking import Ranked, rank
from reid_zoo.gallery.sqlite.chunks import ROW, Chunks, Mask, Rows
from reid_zoo.hamming.distances import Neighbours, Weights, as_words, hamming_distances
from reid_zoo.hamming.index import HammingIndex
from reid_zoo.hamming.layout import ID_BITS
from reid_zoo.hamming.scanning import search_stream, unpack
from reid_zoo.retrieval.fair import FairRanking

_SMALL_SEARCH = 1 << 12  # comparisons, too few to be worth loading the kernels and an index
_WORTH_A_KERNEL = 1 << 17  # comparisons that repay loading the kernels for a single search
_CODES_AT_ONCE = 1 << 16


class Contents(NamedTuple):
    """The file, as one transaction sees it."""

    chunks: Chunks
    bits: int
    size: int
    revision: str  # changes with everything but an addition


class Searcher:
    """Used only inside a transaction, which also keeps other threads out."""

    def __init__(self) -> None:
        self._index: HammingIndex | None = None
        self._rows: Rows = np.empty(0, ROW)  # a row per code in the index, then room for more
        self._ranking = FairRanking()  # of the index's entries, as far as a fair search has caught up
        self._revision = ""
        self._searched = False  # a first search may be the last, so it keeps nothing

    def search(
        self,
        file: Contents,
        codes: Codes,
        k: int,
        passes: Callable[[Rows], Mask] | None,
        per_person: bool,
        exact: bool,
        fair: bool,
    ) -> list[Ranked]:
        """The rows and distances of each code's best k."""
        search: Callable[..., Neighbours]
        if self._index is None and (file.size * len(codes) <= _SMALL_SEARCH or not self._searched):
            rows, search = file.chunks.rows(), partial(_scan_file, file)
        else:
            index = self.load(file)
            rows, search = self._rows[: len(index)], partial(index.search, exact=exact)
        self._searched = True
        ranking = self._fair_ranking(file, rows) if fair else FairRanking()
        allowed = None if passes is None else passes(rows)
        running = len(rows) if allowed is None else int(np.count_nonzero(allowed))
        if not running:
            return [(rows[:0], np.empty(0, np.int32))] * len(codes)

        def nearest(queries: Codes, asked: Codes, weights: Weights, depth: int) -> Iterable[Ranked]:
            distances, places = search(asked, depth, allowed=allowed, weights=weights)
            if ranking.applies:
                distances = _remeasured(queries, places, partial(self.codes, file, rows))
            return zip(map(rows.take, places), distances, strict=True)

        return rank(nearest, ranking, codes, k, per_person, running)

    def rows(self, file: Contents) -> Rows:
        """Every entry's row, from memory if the index is there."""
        if self._index is None:
            return file.chunks.rows()
        size = len(self.load(file))
        return self._rows[:size]

    def codes(self, file: Contents, rows: Rows, places: NDArray[np.intp]) -> Codes:
        """The codes at these places among `rows`, which are every entry's."""
        if self._index is None:
            return file.chunks.codes(rows["id"][places], file.bits)
        return self._index.reconstruct(places)

    def load(self, file: Contents) -> HammingIndex:
        """Catch up: read what was added, or all of it after a change that `relabel` did not see."""
        if self._index is None or self._revision != file.revision or not self._is_continued_by(file):
            self._index, self._revision, self._rows = HammingIndex(file.bits), file.revision, np.empty(0, ROW)
            self._ranking = FairRanking()
        index = self._index
        if file.size > len(self._rows):
            known, self._rows = self._rows[: len(index)], np.empty(2 * file.size, ROW)
            self._rows[: len(known)] = known
        last_id = int(self._rows["id"][len(index) - 1]) if len(index) else 0
        for rows, codes in file.chunks.read(last_id + 1):
            new, size = slice(rows["id"].searchsorted(last_id, "right"), None), len(index)
            self._rows[size : size + len(rows[new])].view(np.uint8)[:] = rows[new].view(np.uint8)
            index.add(codes[new])
        return index

    def relabel(self, old: Rows, new: Rows, before: str, after: str) -> None:
        """Follow this transaction's change of some rows, and of the revision, which spares reading all again.

        If the transaction is rolled back, the revisions differ, and so everything is read.
        """
        held = self._rows[: len(self._index or ())]
        if not len(held) or self._revision != before:
            return
        known = old["id"] <= held["id"][-1]  # the others will be read as new entries
        places = held["id"].searchsorted(old["id"][known])
        if held[places].tobytes() == old[known].tobytes():  # or the file was restored from a copy
            held[places], self._revision = new[known], after
            if (old["camera"] != new["camera"]).any():
                self._ranking = FairRanking()

    def _fair_ranking(self, file: Contents, rows: Rows) -> FairRanking:
        ranking = FairRanking() if self._index is None else self._ranking
        if len(new := rows[len(ranking.groups) :]):
            ranking.extend(new["id"], new["camera"], partial(self.codes, file, rows))
        return ranking

    def _is_continued_by(self, file: Contents) -> bool:
        """A file that was restored from a copy has the old revision, but not the entries added since.

        If other entries have taken their ids, the time of adding tells them apart.
        """
        last = self._rows[: len(self._index or ())][-1:]
        return file.chunks.rows(last["id"]).tobytes() == last.tobytes()


def _remeasured(
    queries: Codes, places: NDArray[np.int64], codes_at: Callable[..., Codes]
) -> NDArray[np.int32]:
    """The results' Hamming distances from the queries as they were given."""
    flat, distances = places.ravel(), np.empty(places.size, np.int32)
    for start in range(0, len(flat), _CODES_AT_ONCE):
        here = np.arange(start, min(start + _CODES_AT_ONCE, len(flat)))
        differing = as_words(codes_at(flat[here]) ^ queries[here // places.shape[1]]).view(np.uint64)
        distances[here] = np.bitwise_count(differing).sum(axis=1)
    return distances.reshape(places.shape)


def _scan_file(
    file: Contents, queries: Codes, depth: int, allowed: Mask | None, weights: Weights
) -> Neighbours:
    """The distances and places of the `depth` nearest allowed entries, keeping no codes in memory."""
    if file.size * len(queries) > _WORTH_A_KERNEL:
        return search_stream(file.chunks.code_slabs(), file.size, queries, depth, allowed, weights)
    distances = np.hstack([hamming_distances(queries, codes) for _, codes in file.chunks.read()])
    keys = distances * weights.at(np.s_[:]) << ID_BITS | np.arange(file.size)
    return unpack(keys if allowed is None else keys[:, allowed], depth, weights)
