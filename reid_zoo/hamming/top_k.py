"""Each query's nearest codes so far, as keys: distance << ID_BITS | id, so that ties go by id."""

import numpy as np

from reid_zoo.hamming.distances import MAX_BITS, NO_DISTANCE
from reid_zoo.hamming.simd import Words, inline

ID_BITS = 32
ID_MASK = (1 << ID_BITS) - 1
NO_KEY = NO_DISTANCE << ID_BITS | ID_MASK
BAR, HELD, KEYS = range(3)


def empty_leaders(queries: int, k: int) -> Words:
    """Per query: the distance to beat, how many keys it holds, and room for 2 k of them in order of id."""
    leaders = np.full((queries, KEYS + 2 * k), NO_KEY)
    leaders[:, BAR], leaders[:, HELD] = MAX_BITS + 1, 0
    return leaders


@inline
def offer(leaders: Words, distance: int, found: int) -> None:
    if distance < leaders[BAR]:
        leaders[KEYS + leaders[HELD]] = distance << ID_BITS | found
        leaders[HELD] += 1
        if KEYS + leaders[HELD] == len(leaders):
            _keep_better_half(leaders)


@inline
def _keep_better_half(leaders: Words) -> None:
    """Bisect for the k-th distance. For a shortlist of thousands this beats a heap."""
    keys, k = leaders[KEYS:], leaders[HELD] >> 1
    bar, beyond, nearer = 0, leaders[BAR], 0
    while beyond - bar > 1:
        middle, count = (bar + beyond) >> 1, 0
        for slot in range(len(keys)):
            count += keys[slot] < middle << ID_BITS
        if count < k:
            bar, nearer = middle, count
        else:
            beyond = middle
    held, ties = 0, k - nearer
    for slot in range(len(keys)):
        key = keys[slot]
        keys[slot], keys[held] = NO_KEY, key
        tied = key >> ID_BITS == bar
        held += (key >> ID_BITS < bar) | (tied & (ties > 0))
        ties -= tied
    keys[held] = NO_KEY
    leaders[BAR], leaders[HELD] = bar, held
