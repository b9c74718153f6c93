"""Searching codes straight from a gallery's file, in memory that does not grow with them."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes
from reid_zoo.gallery.tables import Mask, Tables
from reid_zoo.hamming.distances import Neighbours, hamming_distances

_SLAB_CHUNKS = 128  # 8 MB of full codes, which stay in the processor's cache
_WORTH_INDEXING = 1 << 21  # comparisons that repay loading numba, beyond a first query's


def scan_file(tables: Tables, queries: Codes, depth: int, allowed: Mask | None) -> Neighbours:
    """The distances and places of the `depth` nearest allowed entries, of which there must be so many."""
    size = tables.get("size")
    candidates = _search_index if size * (len(queries) - 1) > _WORTH_INDEXING else _measure_all
    best, start = np.empty((len(queries), 0), np.int64), 0
    for slab in _slabs(tables):
        here = slice(start, start := start + sum(map(len, slab)))
        wanted = np.ones(here.stop - here.start, bool) if allowed is None else allowed[here]
        if wanted.any():
            distances, places = candidates(slab, queries, depth, wanted)
            best = np.hstack([best, distances * np.int64(size) + here.start + places])  # ties go by id
            best = np.partition(best, min(depth, best.shape[1]) - 1, axis=1)[:, :depth]
    return np.divmod(np.sort(best, axis=1), size)


def _slabs(tables: Tables) -> Iterator[list[Codes]]:
    chunks = (codes for _, codes in tables.chunks())
    while slab := list(islice(chunks, _SLAB_CHUNKS)):
        yield slab


def _measure_all(slab: list[Codes], queries: Codes, depth: int, wanted: Mask) -> Neighbours:
    places: NDArray[np.int64] = np.flatnonzero(wanted)
    return np.hstack([hamming_distances(queries, codes) for codes in slab])[:, places], places


def _search_index(slab: list[Codes], queries: Codes, depth: int, wanted: Mask) -> Neighbours:
    from reid_zoo.hamming.index import HammingIndex

    index = HammingIndex(queries.shape[1] * 8)
    index.add(np.concatenate(slab))
    return index.search(queries, min(depth, int(wanted.sum())), allowed=wanted)
