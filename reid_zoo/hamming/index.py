"""An in-memory Hamming index with FAISS's conventions."""

import threading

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
from reid_zoo.hamming.layout import (
    ALL_ALLOWED,
    BLOCK,
    ID_BITS,
    ID_MASK,
    NO_DISTANCE,
    Run,
    Share,
    Words,
    empty_blocks,
)
from reid_zoo.hamming.native import run_kernel
from reid_zoo.hamming.scanning import Scanner, describe_search, share_runs, unpack
from reid_zoo.threads import core_count

PREFIX_BITS = 256
SHORTLIST = 1000

_WORDS_PER_THREAD = 1 << 19  # less work does not repay waking a thread
_CODES_AT_ONCE = 1 << 16  # bounds the copy of codes that are not contiguous words
_KEYS_AT_ONCE = 1 << 22  # bounds the working memory of a batch of queries


class HammingIndex:
    """Finds the packed codes that are nearest by Hamming distance, with FAISS's conventions.

    The codes are held in memory. Their ids count from 0 in the order of adding. Any number of threads may
    search and add at once.

    Args:
        bits: The length of the codes, a multiple of 8.
        threads: The most cores that one search uses. By default it uses all of them.

    Raises:
        ReidError: If `bits` is no multiple of 8 from 8 to 65,536, or `threads` is below 1.

    Example:
        >>> index = reid_zoo.HammingIndex(2048)
        >>> index.add(model.encode("crops"))
        >>> distances, ids = index.search(model.encode("query.jpg"), k=10)
    """

    def __init__(self, bits: int, threads: int | None = None) -> None:
        self.bits = prefix_length(bits or 0, MAX_BITS)
        self.threads = core_count() if threads is None else check_count(threads, "threads")
        self._words = -(-self.bits // 64)
        self._runs: tuple[Run, ...] = ()  # replaced whole, so a search sees all of an add or none of it
        self._adding = threading.Lock()

    def __len__(self) -> int:
        return _size(self._runs)

    @property
    def ntotal(self) -> int:
        """The number of codes, under FAISS's name for it."""
        return len(self)

    def reset(self) -> None:
        """Remove all codes. Ids then count from 0 again."""
        with self._adding:
            self._runs = ()

    def add(self, codes: ArrayLike) -> None:
        """Append codes.

        Args:
            codes: Packed codes, uint8 [N, bits / 8].

        Raises:
            ReidError: If they have another type or length, or the index would hold 2**32 codes or more.
        """
        codes = as_codes(codes, self.bits)
        with self._adding:
            runs = list(self._runs)
            if len(self) + len(codes) > ID_MASK:
                raise ReidError(f"an index holds at most {ID_MASK:,} codes; split them among several")
            while len(codes):
                size = runs[-1].stop if runs else 0
                if not runs or size - runs[-1].first == len(runs[-1].blocks) * BLOCK:
                    # Room doubles, but nothing is copied, and pages cost no memory until they are written.
                    runs.append(Run(empty_blocks(max(size, len(codes)), self._words), size, size))
                blocks, first, _ = runs[-1]
                words = as_words(codes[: min(first + len(blocks) * BLOCK - size, _CODES_AT_ONCE)])
                run_kernel("plain.fill_blocks", blocks, size - first, words)
                runs[-1] = Run(blocks, first, size + len(words))
                codes = codes[len(words) :]
            self._runs = tuple(runs)

    def reconstruct(self, ids: ArrayLike) -> Codes:
        """Read codes back.

        Args:
            ids: Their ids, in an array of any shape.

        Returns:
            The packed codes, uint8 [..., bits / 8].

        Raises:
            ReidError: If an id is not in the index.
        """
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
        """Find the nearest codes to each query.

        Args:
            codes: The queries, uint8 [Q, bits / 8].
            k: How many codes to find for each.
            exact: False ranks by a prefix and rescores a shortlist, which is faster but can miss a neighbour.
            allowed: A boolean for each id. Only codes for which it is true are considered.
            weights: Factors for the distances, which change the order but not the distances returned.
            prefix_bits: The length of the prefix, if the search is not exact.
            shortlist: How many codes are rescored then. It is raised to 10 times `k`.

        Returns:
            Distances (int32) and ids (int64), both [Q, k], nearest first with ties by id. Where there are
            fewer than `k` codes, the remaining ids are -1.

        Raises:
            ReidError: If the queries, `allowed` or `weights` do not fit the index, or a count is below 1.
        """
        runs, queries, k = self._runs, as_words(as_codes(codes, self.bits)), check_count(k, "k")
        size, mask = _size(runs), _as_mask(allowed, _size(runs))
        weights = _as_weights(weights, len(queries), size)
        prefix = -(-check_count(prefix_bits, "prefix_bits") // 64)
        shortlist = max(check_count(shortlist, "shortlist"), 10 * k)
        coarse = not exact and prefix < self._words and shortlist < size
        keep = min(shortlist if coarse else k, size)
        by_buckets = not coarse and keep > max(BLOCK, size // 50)  # beyond this, sorting everything is faster
        step = max(1, min(1024, _KEYS_AT_ONCE // max(1, size if by_buckets else keep * self.threads)))

        def search_batch(batch: Words, weighed: Weights) -> Neighbours:
            if by_buckets:
                return self._ranked(runs, batch, keep, mask, weighed)
            if not coarse:
                return unpack(self._candidates(runs, batch, keep, mask, weighed), keep, weighed)
            keys = self._candidates(runs, batch[:, :prefix].copy(), keep, mask, weighed)
            keys = np.ascontiguousarray(np.partition(keys, keep - 1, axis=1)[:, :keep])
            for run in runs:
                run_kernel("plain.rescore", run, describe_search(batch, mask, weighed), keys)
            return unpack(keys, k, weighed)

        if 0 < len(queries) <= step and k <= size and not by_buckets:  # the usual case needs no padding
            return search_batch(queries, weights)
        distances = np.full((len(queries), k), NO_DISTANCE, np.int32)
        ids = np.full((len(queries), k), -1, np.int64)
        for start in range(0, len(queries) if size else 0, step):
            batch = np.s_[start : start + step]
            found = search_batch(queries[batch], weights.of_queries(batch))
            filled = batch, np.s_[: found[0].shape[1]]
            distances[filled], ids[filled] = found
        return distances, ids

    def rank(self, codes: ArrayLike) -> Neighbours:
        """Order the whole index for each query, in linear time.

        Args:
            codes: The queries, uint8 [Q, bits / 8].

        Returns:
            Distances (int32) and ids (int64), both [Q, N], nearest first with ties by id.

        Raises:
            ReidError: If the queries have another type or length.
        """
        runs, queries = self._runs, as_words(as_codes(codes, self.bits))
        return self._ranked(runs, queries, _size(runs), ALL_ALLOWED, no_weights(len(queries)))

    def _candidates(
        self, runs: tuple[Run, ...], queries: Words, k: int, mask: NDArray[np.bool_], weights: Weights
    ) -> Words:
        shares = self._shares(runs, queries)
        scanner = Scanner(describe_search(queries, mask, weights), k, _size(runs), shares)
        share_runs(scanner.scan, runs, shares)
        return scanner.keys()

    def _ranked(
        self, runs: tuple[Run, ...], queries: Words, k: int, mask: NDArray[np.bool_], weights: Weights
    ) -> Neighbours:
        distances = np.empty((len(queries), _size(runs)), np.int32)

        def measure(run: Run, share: Share) -> int:
            return run_kernel("plain.measure_blocks", run, share, queries, distances)

        if distances.size:
            share_runs(measure, runs, self._shares(runs, queries))
        kept = distances[:, mask] if len(mask) else distances
        if len(weights.groups):
            keys = kept * weights.at(mask if len(mask) else np.s_[:]) << ID_BITS | np.arange(kept.shape[1])
            order = np.sort(keys, axis=1)[:, :k] & ID_MASK
        else:
            order = rank_by_distance(kept)[:, :k]
        return np.take_along_axis(kept, order, axis=1), np.flatnonzero(mask)[order] if len(mask) else order

    def _shares(self, runs: tuple[Run, ...], queries: Words) -> int:
        return max(1, min(self.threads, _size(runs) * queries.size // _WORDS_PER_THREAD))


def _size(runs: tuple[Run, ...]) -> int:
    return runs[-1].stop if runs else 0


def _as_mask(allowed: ArrayLike | None, size: int) -> NDArray[np.bool_]:
    if allowed is None:
        return ALL_ALLOWED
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
