"""A top-k buffer holds a query's nearest codes so far. It has room for 2 k keys, in order of id."""

from reid_zoo.hamming.layout import BOUND, HELD, ID_BITS, KEYS, NO_KEY, Words
from reid_zoo.hamming.simd import inline


@inline
def offer(buffer: Words, distance: int, found: int) -> None:
    if distance < buffer[BOUND]:
        buffer[KEYS + buffer[HELD]] = distance << ID_BITS | found
        buffer[HELD] += 1
        if KEYS + buffer[HELD] == len(buffer):
            _keep_better_half(buffer)


@inline
def _keep_better_half(buffer: Words) -> None:
    """Bisect for the k-th distance. For a shortlist of thousands this beats a heap."""
    keys, k = buffer[KEYS:], buffer[HELD] >> 1
    bound, beyond, nearer = 0, buffer[BOUND], 0
    while beyond - bound > 1:
        middle, count = (bound + beyond) >> 1, 0
        for slot in range(len(keys)):
            count += keys[slot] < middle << ID_BITS
        if count < k:
            bound, nearer = middle, count
        else:
            beyond = middle
    held, ties = 0, k - nearer
    for slot in range(len(keys)):
        key = keys[slot]
        keys[slot], keys[held] = NO_KEY, key
        tied = key >> ID_BITS == bound
        held += (key >> ID_BITS < bound) | (tied & (ties > 0))
        ties -= tied
    keys[held] = NO_KEY
    buffer[BOUND], buffer[HELD] = bound, held
