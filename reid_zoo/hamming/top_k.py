"""A top-k buffer holds a query's nearest codes as keys, distance << ID_BITS | id, so that ties go by id."""

import numpy as np

from reid_zoo.hamming.simd import Words, inline

NO_DISTANCE = 2**31 - 1  # what FAISS gives beside the id -1
ID_BITS = 32
ID_MASK = (1 << ID_BITS) - 1
NO_KEY = NO_DISTANCE << ID_BITS | ID_MASK
BOUND, HELD, KEYS = range(3)


def empty_buffers(queries: int, k: int, farthest: int) -> Words:
    """Per query: the distance to beat, how many keys it holds, and room for 2 k of them in order of id."""
    buffers = np.full((queries, KEYS + 2 * k), NO_KEY)
    buffers[:, BOUND], buffers[:, HELD] = farthest + 1, 0
    return buffers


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
