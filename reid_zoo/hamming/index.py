"""An in-memory Hamming index with FAISS's conventions."""

import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reid_zoo.codes import Codes, prefix_length
from reid_zoo.errors import ReidError
from reid_zoo.hamming.distances import (
    MAX_BITS,
    MAX_WEIGHT,
    Neighbours,
    Weights,
    as_codes,
    as_words,
    check_count,
    no_weights,
    rank_by_distance,
)
from reid_zoo.hamming.plain import BLOCK, ROWS, measure_blocks, rescore, scan
from reid_zoo.hamming.simd import Words, empty_vectors
from reid_zoo.hamming.sliced import scan_sliced
from reid_zoo.hamming.top_k import ID_BITS, ID_MASK, KEYS, NO_DISTANCE, NO_KEY, empty_buffers
from reid_zoo.threads import core_count, run_shares

PREFIX_BITS = 256
SHORTLIST = 1000

_SLICED_FROM = 10  # this many queries repay slicing the blocks
_WORDS_PER_THREAD = 1 << 19  # less work does not repay waking a thread
_KEYS_AT_ONCE = 1 << 22  # bounds the working memory of a batch of queries


class _Run(NamedTuple):
    """Consecutive blocks that hold the ids from `first` to `stop`."""

    blocks: Words
    first: int
    stop: int


class HammingIndex:
    """Nearest packed codes by Hamming distance. Ids count from 0 in the order of adding.

    Any number of threads may search and add at once. `threads` limits the cores that one search uses.
    """

    def __init__(self, bits: int, threads: int | None = None) -> None:
        self.bits = prefix_length(bits or 0, MAX_BITS)
        self.threads = core_count() if threads is None else check_count(threads, "threads")
        self._words = -(-self.bits // 64)
        self._runs: tuple[_Run, ...] = ()  # replaced whole, so a search sees all of an add or none of it
        self._adding = threading.Lock()

    def __len__(self) -> int:
        return _size(self._runs)

    @property
    def ntotal(self) -> int:
        return len(self)

    def reset(self) -> None:
        with self._adding:
            self._runs = ()

    def add(self, codes: ArrayLike) -> None:
        """Append packed codes, uint8 [N, bits / 8]."""
        codes = as_codes(codes, self.bits)
        with self._adding:
            runs = list(self._runs)
            if len(self) + len(codes) > ID_MASK:
                raise ReidError(f"an index holds at most {ID_MASK:,} codes; split them among several")
            while len(codes):
                size = runs[-1].stop if runs else 0
                if not runs or size - runs[-1].first == len(runs[-1].blocks) * BLOCK:
                    # Room doubles, but nothing is copied, and pages cost no memory until they are written.
                    runs.append(_Run(self._allocate(max(size, len(codes))), size, size))
                number, place = divmod(size - runs[-1].first, BLOCK)
                words = as_words(codes[: BLOCK - place])
                runs[-1].blocks[number, :, place : place + len(words)] = words.T
                runs[-1] = runs[-1]._replace(stop=size + len(words))
                codes = codes[len(words) :]
            self._runs = tuple(runs)

    def reconstruct(self, ids: ArrayLike) -> Codes:
        """The codes [..., bits / 8] with these ids."""
        ids, runs = np.asarray(ids), self._runs
        if ids.dtype.kind not in "iu" or ((ids < 0) | (ids >= _size(runs))).any():
            raise ReidError(f"ids must be whole numbers from 0 to below the index's size, {_size(runs):,}")
        words = np.empty((*ids.shape, self._words), np.int64)
        for blocks, first, stop in runs:
            here = (first <= ids) & (ids < stop)
            number, place = np.divmod(ids[here].astype(np.int64) - first, BLOCK)
            words[here] = blocks[number, :, place]
        return words.view(np.uint8)[..., : self.bits // 8]

    def search(
        self,
        codes: ArrayLike,
        k: int = 10,
        exact: bool = True,
        *,
        allowed: ArrayLike | None = None,
        weights: Weights | None = None,
        prefix_bits: int = PREFIX_BITS,
        shortlist: int = SHORTLIST,
    ) -> Neighbours:
        """Distances (int32) and ids (int64) [Q, k] of the nearest codes, ties by id, padded with id -1.

        `allowed` is a boolean per id, applied before the top k. `exact=False` ranks by the first
        `prefix_bits` and rescores the best `shortlist` (or 10 k, if that is more) with the full code.
        `weights` change the order, but not the distances that are returned.
        """
        runs, queries, k = self._runs, as_words(as_codes(codes, self.bits)), check_count(k, "k")
        size, mask = _size(runs), _as_mask(allowed, _size(runs))
        weights = _as_weights(weights, len(queries), size)
        prefix = -(-check_count(prefix_bits, "prefix_bits") // 64)
        shortlist = max(check_count(shortlist, "shortlist"), 10 * k)
        coarse = not exact and prefix < self._words and shortlist < size
        keep = min(shortlist if coarse else k, size)
        by_buckets = not coarse and keep > max(BLOCK, size // 50)  # beyond this, sorting everything is faster
        distances = np.full((len(queries), k), NO_DISTANCE, np.int32)
        ids = np.full((len(queries), k), -1, np.int64)
        step = max(1, min(1024, _KEYS_AT_ONCE // max(1, size if by_buckets else keep * self.threads)))
        for start in range(0, len(queries) if size else 0, step):
            batch, weighed = queries[start : start + step], weights.of_queries(np.s_[start : start + step])
            if by_buckets:
                found = self._ranked(runs, batch, keep, mask, weighed)
            elif coarse:
                keys = self._best_keys(runs, batch[:, :prefix].copy(), keep, mask, weighed)
                for run in runs:
                    rescore(*run, *weighed, batch, keys)
                found = _unpack(keys, k, weighed)
            else:
                found = _unpack(self._best_keys(runs, batch, keep, mask, weighed), k, weighed)
            filled = np.s_[start : start + step, : found[0].shape[1]]
            distances[filled], ids[filled] = found
        return distances, ids

    def rank(self, codes: ArrayLike) -> Neighbours:
        """Distances and ids [Q, N] of the whole index from nearest to farthest, in linear time."""
        runs, queries = self._runs, as_words(as_codes(codes, self.bits))
        return self._ranked(runs, queries, _size(runs), np.empty(0, bool), no_weights(len(queries)))

    def _best_keys(
        self, runs: tuple[_Run, ...], queries: Words, k: int, mask: NDArray[np.bool_], weights: Weights
    ) -> Words:
        kernel = scan_sliced if len(queries) >= _SLICED_FROM else scan
        shares = self._shares(runs, queries)

        def search_share(share: int) -> Words:
            buffers = empty_buffers(len(queries), k, self.bits * int(weights.factors.max()))
            for run in _share_of(runs, share, shares):
                kernel(*run, mask, *weights, queries, buffers)
            return buffers[:, KEYS:]

        keys = np.concatenate(run_shares(search_share, shares), axis=1)
        return np.ascontiguousarray(np.partition(keys, k - 1, axis=1)[:, :k])

    def _ranked(
        self, runs: tuple[_Run, ...], queries: Words, k: int, mask: NDArray[np.bool_], weights: Weights
    ) -> Neighbours:
        distances = np.empty((len(queries), _size(runs)), np.int32)
        shares = self._shares(runs, queries)

        def measure_share(share: int) -> None:
            for run in _share_of(runs, share, shares):
                measure_blocks(*run, queries, distances)

        run_shares(measure_share, shares)
        kept = distances[:, mask] if len(mask) else distances
        if len(weights.groups):
            keys = kept * weights.at(mask if len(mask) else np.s_[:]) << ID_BITS | np.arange(kept.shape[1])
            order = np.sort(keys, axis=1)[:, :k] & ID_MASK
        else:
            order = rank_by_distance(kept)[:, :k]
        return np.take_along_axis(kept, order, axis=1), np.flatnonzero(mask)[order] if len(mask) else order

    def _shares(self, runs: tuple[_Run, ...], queries: Words) -> int:
        return max(1, min(self.threads, _size(runs) * queries.size // _WORDS_PER_THREAD))

    def _allocate(self, codes: int) -> Words:
        vectors = empty_vectors(-(-codes // BLOCK) * self._words * ROWS)
        return vectors.reshape(-1, self._words, BLOCK)


def _size(runs: tuple[_Run, ...]) -> int:
    return runs[-1].stop if runs else 0


def _share_of(runs: tuple[_Run, ...], share: int, shares: int) -> Iterator[_Run]:
    """One of `shares` equal stretches of the filled blocks."""
    total = -(-_size(runs) // BLOCK)
    low, high = total * share // shares * BLOCK, total * (share + 1) // shares * BLOCK
    for blocks, first, stop in runs:
        start, end = max(first, low), min(stop, high)
        if start < end:
            yield _Run(blocks[(start - first) // BLOCK : -(-(end - first) // BLOCK)], start, end)


def _as_mask(allowed: ArrayLike | None, size: int) -> NDArray[np.bool_]:
    if allowed is None:
        return np.empty(0, bool)
    mask = np.ascontiguousarray(allowed)
    if mask.dtype != bool or mask.shape != (size,):
        raise ReidError(f"allowed must be {size:,} booleans, one per code, not {mask.dtype} {mask.shape}")
    return mask


def _as_weights(weights: Weights | None, queries: int, size: int) -> Weights:
    if weights is None or not len(weights.groups):
        return no_weights(queries)
    groups, factors = map(np.ascontiguousarray, weights, (np.int32, np.int64))
    if groups.shape != (size,) or factors.ndim != 2 or len(factors) != queries:
        raise ReidError(
            f"weights need a group for each of {size:,} codes, and a row of factors for each query"
        )
    # The kernels do not check bounds. Unsigned, a negative group is a large one.
    if groups.view(np.uint32).max() >= factors.shape[1] or ((factors < 1) | (factors > MAX_WEIGHT)).any():
        raise ReidError(f"every group needs a factor from 1 to {MAX_WEIGHT:,}")
    return Weights(groups, factors)


def _unpack(keys: Words, k: int, weights: Weights) -> Neighbours:
    keys = np.sort(keys, axis=1)[:, :k]
    ids = np.where(keys == NO_KEY, -1, keys & ID_MASK)
    return ((keys >> ID_BITS) // np.where(ids < 0, 1, weights.at(ids))).astype(np.int32), ids
