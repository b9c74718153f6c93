"""Threads share a run by taking a stretch of blocks at a time, so that a late or slow one delays nobody."""

from reid_zoo.hamming.layout import CLAIMED, DONE, Share, Words
from reid_zoo.hamming.simd import atomic_add, inline

_WORDS_PER_STRETCH = 1 << 15  # a few microseconds of work
_LOOKS = 20_000  # at a word that another thread will change: about a tenth of a millisecond


@inline
def first_block(blocks: Words, queries: Words, share: Share) -> int:
    """The first block that this thread takes. Past the last, none is left."""
    if share.number == 0:
        atomic_add(share.starts, 0, 1)
    return next_block(blocks, queries, share, -1)


@inline
def next_block(blocks: Words, queries: Words, share: Share, number: int) -> int:
    """The block that this thread takes after `number`."""
    stretch = _WORDS_PER_STRETCH // (queries.size * blocks.shape[2]) + 1
    if (number + 1) % stretch and number + 1 < len(blocks):
        return number + 1
    if number >= 0:
        atomic_add(share.progress, DONE, number % stretch + 1)
    return atomic_add(share.progress, CLAIMED, stretch)


@inline
def finish(blocks: Words, share: Share) -> bool:
    """Wait a moment without sleeping, and say whether the wait ended before that.

    The caller's thread waits for the helpers' last stretches. A helper waits for a caller's next scan: if it
    took the GIL now, the caller would fall asleep, and waking takes as long as scanning 50,000 short codes.
    """
    if share.number == 0:
        return _reaches(share.progress, DONE, len(blocks))
    return _reaches(share.starts, 0, atomic_add(share.starts, 0, 0) + 1)


@inline
def _reaches(counters: Words, place: int, wanted: int) -> bool:
    looks = 0
    while looks < _LOOKS and atomic_add(counters, place, 0) < wanted:
        looks += 1
    return looks < _LOOKS
