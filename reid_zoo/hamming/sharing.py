"""Threads share a run by taking a stretch of blocks at a time, so that a late or slow one delays nobody."""

from reid_zoo.hamming.layout import BLOCK, CLAIMED, DONE, Run, Share, Words
from reid_zoo.hamming.simd import atomic_add, inline

Stretch = tuple[int, int]  # where a thread's blocks start and stop

_FEWEST_WORDS, _MOST_WORDS = 1 << 15, 1 << 20  # in a stretch: from a few microseconds of work to a hundred
_LOOKS = 20_000  # at a word that another thread will change: about a tenth of a millisecond


@inline
def first_block(run: Run, queries: Words, share: Share) -> tuple[int, Stretch]:
    """The first block that this thread takes, or -1 if none is left, and the stretch that holds it."""
    if share.number == 0:
        atomic_add(share.starts, 0, 1)
    return next_block(run, queries, share, -1, (0, 0))


@inline
def next_block(run: Run, queries: Words, share: Share, number: int, stretch: Stretch) -> tuple[int, Stretch]:
    """Likewise, the block that this thread takes after `number`.

    Stretches start long, because each passes the counters between the cores' caches, which can take as long
    as scanning several blocks. They shrink, so that the threads end together.
    """
    if number + 1 < stretch[1]:
        return number + 1, stretch
    blocks, words = _block_count(run), queries.size * BLOCK
    atomic_add(share.progress, DONE, stretch[1] - stretch[0])
    part = (blocks - atomic_add(share.progress, CLAIMED, 0)) // (2 * share.among)
    count = min(max(part, _FEWEST_WORDS // words), _MOST_WORDS // words) + 1
    first = atomic_add(share.progress, CLAIMED, count)
    return first if first < blocks else -1, (first, min(first + count, blocks))


@inline
def finish(run: Run, share: Share) -> bool:
    """Wait a moment without sleeping, and say whether the wait ended before that.

    The caller's thread waits for the helpers' last stretches. A helper waits for a caller's next scan: if it
    took the GIL now, the caller would fall asleep, and waking takes as long as scanning 50,000 short codes.
    """
    if share.number == 0:
        return _reaches(share.progress, DONE, _block_count(run))
    return _reaches(share.starts, 0, atomic_add(share.starts, 0, 0) + 1)


@inline
def _block_count(run: Run) -> int:
    return -((run.first - run.stop) // BLOCK)


@inline
def _reaches(counters: Words, place: int, wanted: int) -> bool:
    looks = 0
    while looks < _LOOKS and atomic_add(counters, place, 0) < wanted:
        looks += 1
    return looks < _LOOKS
