"""Drives the scanning kernels: over runs that several threads share, or over codes that only pass through."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes
from reid_zoo.hamming.distances import MAX_WEIGHT, Neighbours, Weights, as_words
from reid_zoo.hamming.layout import (
    ALL_ALLOWED,
    BLOCK,
    BOUND,
    HELD,
    ID_BITS,
    ID_MASK,
    KEYS,
    LANES,
    NO_DISTANCE,
    NO_KEY,
    STEP,
    Run,
    Search,
    Share,
    Words,
    empty_blocks,
    empty_vectors,
)
from reid_zoo.hamming.native import run_kernel
from reid_zoo.threads import Task, core_count

_SLICED_QUERIES, _SLICED_CODES = 10, 16 * BLOCK  # this many of both repay slicing the blocks
_SLICED_WORDS = 127  # the planes of longer codes start beyond what 16 bits can say
_starts = np.zeros(1, np.int64)


class Scanner:
    """The best k so far of each query, kept apart for each of `shares` threads."""

    def __init__(self, search: Search, k: int, size: int, shares: int) -> None:
        self._search, (queries, words) = search, search.queries.shape
        self._buffers = np.empty((shares, queries, KEYS + 2 * k), np.int64)
        self._buffers.fill(NO_KEY)
        self._buffers[..., BOUND], self._buffers[..., HELD] = 64 * words * MAX_WEIGHT + 1, 0
        sliced = queries >= _SLICED_QUERIES and size >= _SLICED_CODES and words <= _SLICED_WORDS
        self._picks = pick_planes(search.queries) if sliced else None

    def scan(self, run: Run, share: Share) -> int:
        """Scan what is left of a run, and say whether all of it is done. Each share's ids must rise."""
        arguments = run, share, self._search, self._buffers[share.number]
        if self._picks is None:
            return run_kernel("plain.scan", *arguments)
        planes = empty_vectors(64 * (self._search.queries.shape[1] + 1))
        members = np.zeros((self._search.factors.shape[1], 2 * LANES), np.int64)  # marks, then a flag
        return run_kernel("sliced.scan_sliced", *arguments, *self._picks, planes, members)

    def keys(self) -> Words:
        """For each query, keys in no order, among which are its best k."""
        return np.concatenate(self._buffers[..., KEYS:], axis=1)


def describe_search(queries: Words, allowed: NDArray[np.bool_], weights: Weights) -> Search:
    """What the kernels need to know of a search."""
    least = weights.factors.min(axis=1) if len(weights.groups) else weights.factors.ravel()
    return Search(queries, allowed, *weights, least)


def pick_planes(queries: Words) -> tuple[Words, Words]:
    """Each query's number of ones, and where the planes of its rarer bits start [Q, steps, STEP / 4].

    All get equally many, made up with the last plane, which is empty. Four starts share a word, because the
    scan is limited by its number of loads.
    """
    ones = np.bitwise_count(queries.view(np.uint64)).sum(axis=1, dtype=np.int64)
    picks = np.empty((len(queries), 32 * queries.shape[1]), np.uint16)
    run_kernel("sliced.pick_planes", queries, ones, picks)
    return ones, picks.view(np.int64).reshape(len(queries), -1, STEP // 4)


def share_runs(job: Callable[[Run, Share], int], runs: Sequence[Run], shares: int) -> None:
    """Have `shares` threads work through the runs. It waits for the others only if they have work in hand."""
    work = [(run, np.zeros(2, np.int64)) for run in runs]

    def do_share(share: int) -> bool:
        return all([job(run, Share(share, shares, progress, _starts)) for run, progress in work])  # noqa: C419 (none is skipped)

    helpers = [Task(do_share, share) for share in range(1, shares)]
    if not do_share(0):
        for helper in helpers:
            helper.result()


def search_stream(
    slabs: Iterable[Sequence[Codes]],
    size: int,
    queries: Codes,
    k: int,
    allowed: NDArray[np.bool_] | None,
    weights: Weights,
) -> Neighbours:
    """Search codes without keeping them. Helpers scan one slab while the caller's thread reads the next.

    Args:
        slabs: Lists of arrays of packed codes, in order of id.
        size: How many codes they hold in all.
        queries: Packed codes of the same length.
        k: How many codes to find for each query.
        allowed: As for `HammingIndex.search`.
        weights: Likewise. Neither is checked, so both must cover all the codes.

    Returns:
        Distances and ids, as `HammingIndex.search` gives them.
    """
    words, shares, first = as_words(queries), max(1, core_count() - 1), 0
    mask = ALL_ALLOWED if allowed is None else allowed
    scanner = Scanner(describe_search(words, mask, weights), k, size, shares)
    busy: dict[int, Task[None]] = {}

    def scan(slab: Sequence[Codes], first: int, share: int) -> None:
        codes = as_words(np.concatenate(slab))
        if first + len(codes) > size or codes.shape[1] != words.shape[1]:  # the kernels check no bounds
            raise ValueError(f"expected {size:,} codes as long as the queries")
        blocks = empty_blocks(*codes.shape)
        run_kernel("plain.fill_blocks", blocks, 0, codes)
        scanner.scan(Run(blocks, first, first + len(codes)), Share(share, 1, np.zeros(2, np.int64), _starts))

    for number, slab in enumerate(slabs):
        if (share := number % shares) in busy:
            busy[share].result()
        busy[share] = Task(scan, slab, first, share)
        first += sum(map(len, slab))
    for helper in busy.values():
        helper.result()
    return unpack(scanner.keys(), k, weights)


def unpack(keys: Words, k: int, weights: Weights) -> Neighbours:
    """The distances and ids of each query's best k keys. It sorts the keys in place."""
    keys.sort()
    best = keys[:, :k]
    distances, ids = best >> ID_BITS, best & ID_MASK
    ids[distances == NO_DISTANCE] = -1
    if len(weights.groups):
        distances //= np.where(ids < 0, 1, weights.at(ids))
    return distances.astype(np.int32), ids
