"""Distances by counting the bits that differ.

Codes lie in blocks [words, BLOCK], word by word: a vector holds one word of eight codes, and the start
of a block is the prefix of its codes.
"""

import numpy as np
from numpy.typing import NDArray

from reid_zoo.hamming.simd import LANES, Words, inline, kernel, lanes_below, load, popcount, splat, store
from reid_zoo.hamming.top_k import BOUND, ID_BITS, ID_MASK, offer

ROWS = 64  # vectors per word of a block; as many as a word has bits, so that each lane is a square of bits
BLOCK = ROWS * LANES


@inline
def distance_at(block: Words, place: int, query: Words) -> int:
    distance = 0
    for word in range(len(query)):
        distance += popcount(block[word, place] ^ query[word])
    return distance


@inline
def _block_distances(block: Words, query: Words, distances: Words) -> None:
    for row in range(ROWS):
        store(distances, row, splat(0))
    fours = len(query) & -4
    for word in range(0, fours, 4):  # one sum in a register, from four streams of memory
        a, b, c, d = (
            splat(query[word]),
            splat(query[word + 1]),
            splat(query[word + 2]),
            splat(query[word + 3]),
        )
        for row in range(ROWS):
            at = word * ROWS + row
            first = popcount(load(block, at) ^ a) + popcount(load(block, at + ROWS) ^ b)
            second = popcount(load(block, at + 2 * ROWS) ^ c) + popcount(load(block, at + 3 * ROWS) ^ d)
            store(distances, row, load(distances, row) + first + second)
    for word in range(fours, len(query)):
        wanted = splat(query[word])
        for row in range(ROWS):
            store(distances, row, load(distances, row) + popcount(load(block, word * ROWS + row) ^ wanted))


@inline
def factor_of(groups: NDArray[np.int32], factors: Words, found: int) -> int:
    return factors[groups[found]] if len(groups) else 1


@inline
def distance_to_beat(buffer: Words, factor: int) -> int:
    return (buffer[BOUND] + factor - 1) // factor


@kernel
def scan(
    blocks: Words,
    first: int,
    stop: int,
    allowed: NDArray[np.bool_],
    groups: NDArray[np.int32],
    factors: Words,
    queries: Words,
    buffers: Words,
) -> None:
    """Offer each query the codes with ids from `first` to `stop`, at their weighted distances.

    An empty `allowed` allows them all, and empty `groups` weigh them alike.
    """
    distances, least = np.empty(BLOCK, np.int64), [row.min() for row in factors]
    for number in range(len(blocks)):
        start = first + number * BLOCK
        for q in range(len(queries)):
            buffer, weights = buffers[q], factors[q]
            _block_distances(blocks[number], queries[q], distances)
            bound = splat(distance_to_beat(buffer, least[q]))
            for row in range(ROWS):
                nearer = lanes_below(load(distances, row), bound)
                while nearer:
                    place = row * LANES + popcount((nearer - 1) & ~nearer)
                    nearer &= nearer - 1
                    found = start + place
                    if found < stop and (not len(allowed) or allowed[found]):
                        offer(buffer, distances[place] * factor_of(groups, weights, found), found)


@kernel
def rescore(
    blocks: Words,
    first: int,
    stop: int,
    groups: NDArray[np.int32],
    factors: Words,
    queries: Words,
    keys: Words,
) -> None:
    """Give the keys [Q, S] with ids from `first` to `stop` their full weighted distance."""
    for q in range(len(queries)):
        for slot in range(keys.shape[1]):
            found = keys[q, slot] & ID_MASK
            if first <= found < stop:
                number, place = divmod(found - first, BLOCK)
                distance = distance_at(blocks[number], place, queries[q])
                keys[q, slot] = distance * factor_of(groups, factors[q], found) << ID_BITS | found


@kernel
def measure_blocks(blocks: Words, first: int, stop: int, queries: Words, out: NDArray[np.int32]) -> None:
    """Write the distances to the codes with ids from `first` to `stop` into those columns of `out`."""
    distances = np.empty(BLOCK, np.int64)
    for number in range(len(blocks)):
        start = first + number * BLOCK
        for q in range(len(queries)):
            _block_distances(blocks[number], queries[q], distances)
            for place in range(min(BLOCK, stop - start)):
                out[q, start + place] = distances[place]


@kernel
def measure_rows(queries: Words, codes: Words, out: NDArray[np.int32]) -> None:
    """The distances to codes that lie one to a row, a cache's worth at a time."""
    for start in range(0, len(codes), BLOCK):
        for q in range(len(queries)):
            for row in range(start, min(start + BLOCK, len(codes))):
                distance = 0
                for word in range(codes.shape[1]):
                    distance += popcount(codes[row, word] ^ queries[q, word])
                out[q, row] = distance


@kernel
def bucket_sort(distances: NDArray[np.int32], buckets: int, order: Words) -> None:
    """PDH's linear-time ranking: count each distance, then deal the positions out in order."""
    for q in range(len(distances)):
        starts = np.zeros(buckets + 1, np.int64)
        for distance in distances[q]:
            starts[distance + 1] += 1
        for distance in range(buckets):
            starts[distance + 1] += starts[distance]
        for position, distance in enumerate(distances[q]):
            order[q, starts[distance]] = position
            starts[distance] += 1
