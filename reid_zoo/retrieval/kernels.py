"""Compiled Hamming kernels.

Codes lie in blocks [words, BLOCK], word by word: a vector holds one word of eight codes, and the start
of a block is the prefix of its codes. A result is a key, distance << ID_BITS | id, so that ties go by id.
Each query keeps its best keys in a max-heap, whose root is the key to beat.
"""

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from reid_zoo.retrieval.simd import LANES, inline, kernel, lanes_below, load, popcount, splat, store

Words = NDArray[np.int64]

ROWS = 64  # vectors per word of a block; as many as a word has bits, so that each lane is a square of bits
BLOCK = ROWS * LANES
ID_BITS = 32
ID_MASK = (1 << ID_BITS) - 1


@register_jitable
def empty_vectors(count: int) -> Words:
    """Room for this many vectors, each on one cache line."""
    memory = np.empty((count + 1) * LANES, np.int64)
    skip = -np.int64(memory.ctypes.data) % 64 // 8
    return memory[skip : skip + count * LANES].reshape(count, LANES)


@inline
def _offer(heap: Words, key: int) -> None:
    if key >= heap[0]:
        return
    parent, child = 0, 1
    while child < len(heap):
        if child + 1 < len(heap):
            child += heap[child + 1] > heap[child]
        if heap[child] <= key:
            break
        heap[parent] = heap[child]
        parent, child = child, 2 * child + 1
    heap[parent] = key


@inline
def _distance(block: Words, place: int, query: Words) -> int:
    distance = 0
    for word in range(len(query)):
        distance += popcount(block[word, place] ^ query[word])
    return distance


@inline
def _block_distances(block: Words, query: Words, distances: Words) -> None:
    for row in range(ROWS):
        store(distances, row, splat(0))
    for word in range(len(query)):
        wanted = splat(query[word])
        for row in range(ROWS):
            store(distances, row, load(distances, row) + popcount(load(block, word * ROWS + row) ^ wanted))


@kernel
def scan(
    blocks: Words, first: int, stop: int, allowed: NDArray[np.bool_], queries: Words, heaps: Words
) -> None:
    """Offer each query the codes with ids from `first` to `stop`. An empty `allowed` allows them all."""
    distances = np.empty(BLOCK, np.int64)
    for number in range(len(blocks)):
        start = first + number * BLOCK
        for q in range(len(queries)):
            heap = heaps[q]
            _block_distances(blocks[number], queries[q], distances)
            for row in range(ROWS):
                nearer = lanes_below(load(distances, row), splat(heap[0] >> ID_BITS))
                while nearer:
                    place = row * LANES + popcount((nearer - 1) & ~nearer)
                    nearer &= nearer - 1
                    if start + place < stop and (not len(allowed) or allowed[start + place]):
                        _offer(heap, distances[place] << ID_BITS | start + place)


@inline
def _transpose_bits(planes: Words, first: int) -> None:
    """Transpose the 64 x 64 bits in each lane of 64 vectors, by swapping ever smaller corners."""
    size, mask = 32, 0xFFFFFFFF
    while size:
        for pair in range(ROWS // 2):
            row = first + pair + (pair & -size)
            upper, lower = load(planes, row), load(planes, row + size)
            swapped = ((upper >> splat(size)) ^ lower) & splat(mask)
            store(planes, row, upper ^ (swapped << splat(size)))
            store(planes, row + size, lower ^ swapped)
        size >>= 1
        mask ^= mask << size


@inline
def _slice_block(block: Words, words: int, planes: Words) -> None:
    """Fill plane b with bit b of every code, and 64 more planes with each code's number of zeros."""
    for row in range(ROWS):
        store(planes, words * ROWS + row, splat(0))
    for word in range(words):
        for row in range(ROWS):
            bits = load(block, word * ROWS + row)
            store(planes, word * ROWS + row, bits)
            store(planes, words * ROWS + row, load(planes, words * ROWS + row) + popcount(bits ^ splat(-1)))
    for word in range(words + 1):
        _transpose_bits(planes, word * ROWS)


@inline
def _full_adder(total: int, a: int, b: int) -> tuple[int, int]:
    either = total ^ a
    return either ^ b, (total & a) | (either & b)


@inline
def _add_four(planes: Words, picks: Words, at: int, ones: int, twos: int) -> tuple[int, int, int]:
    ones, a = _full_adder(ones, load(planes, picks[at]), load(planes, picks[at + 1]))
    ones, b = _full_adder(ones, load(planes, picks[at + 2]), load(planes, picks[at + 3]))
    twos, carry = _full_adder(twos, a, b)
    return ones, twos, carry


@inline
def _add_planes(planes: Words, picks: Words, score: Words, carries: Words) -> None:
    """Add twice the picked planes to `score`, whose vector i is digit i of 512 numbers (Harley-Seal)."""
    ones, twos, fours, eights = load(score, 1), load(score, 2), load(score, 3), load(score, 4)
    for step in range(len(picks) >> 4):
        ones, twos, a = _add_four(planes, picks, step * 16, ones, twos)
        ones, twos, b = _add_four(planes, picks, step * 16 + 4, ones, twos)
        fours, low = _full_adder(fours, a, b)
        ones, twos, a = _add_four(planes, picks, step * 16 + 8, ones, twos)
        ones, twos, b = _add_four(planes, picks, step * 16 + 12, ones, twos)
        fours, high = _full_adder(fours, a, b)
        eights, carry = _full_adder(eights, low, high)
        store(carries, step, carry)
    for digit, value in enumerate((ones, twos, fours, eights)):
        store(score, digit + 1, value)
    count = len(picks) >> 4  # the carries into digit 5 are added in pairs, then theirs, and so on
    for digit in range(5, len(score)):
        store(carries, count, splat(0))
        count = (count + 1) >> 1
        total = load(score, digit)
        for pair in range(count):
            total, carry = _full_adder(total, load(carries, 2 * pair), load(carries, 2 * pair + 1))
            store(carries, pair, carry)
        store(score, digit, total)


@inline
def _mark_above(score: Words, bar: int, marks: Words) -> bool:
    """Set the bits of the codes whose score is above `bar`, and say whether there are any."""
    above = splat(-1 if bar < 0 else 0)
    for digit in range(len(score) if bar >= 0 else 0):
        # the carry out of score + ~bar
        above = _full_adder(above, load(score, digit), splat((bar >> digit & 1) - 1))[1]
    store(marks, 0, above)
    return lanes_below(splat(0), popcount(above)) != 0


@kernel
def scan_sliced(
    blocks: Words, first: int, stop: int, allowed: NDArray[np.bool_], queries: Words, heaps: Words
) -> None:
    """`scan` for many queries, which share the cost of slicing each block into planes of single bits.

    distance = bits + ones(query) - score, where score = zeros(code) + 2 * ones(code & query). So a query
    need only add up the planes where it has a one, with plain logic on 512 codes at a time.
    """
    words = queries.shape[1]
    bits = 64 * words
    picks = np.full((len(queries), bits), bits + 63, np.int32)  # padded with a plane that is always empty
    ones = np.zeros(len(queries), np.int64)
    for q in range(len(queries)):
        for bit in range(bits):
            if queries[q, bit >> 6] >> (bit & 63) & 1:
                picks[q, ones[q]] = bit
                ones[q] += 1
    digits = 5
    while 1 << digits <= bits + ones.max():
        digits += 1
    planes, score, carries = empty_vectors(bits + 64), empty_vectors(digits), empty_vectors(bits // 16 + 1)
    marks = np.empty(LANES, np.int64)
    scan(blocks[:1], first, stop, allowed, queries, heaps)  # fills the heaps, so that few codes pass the bar
    for number in range(1, len(blocks)):
        _slice_block(blocks[number], words, planes)
        for q in range(len(queries)):
            for digit in range(digits):
                store(score, digit, load(planes, bits + digit))
            _add_planes(planes, picks[q, : (ones[q] + 15) & -16], score, carries)
            if not _mark_above(score, bits + ones[q] - (heaps[q, 0] >> ID_BITS), marks):
                continue
            for lane in range(LANES):
                rows = marks[lane]
                while rows:
                    place = popcount((rows - 1) & ~rows) * LANES + lane
                    rows &= rows - 1
                    found = first + number * BLOCK + place
                    if found < stop and (not len(allowed) or allowed[found]):
                        _offer(heaps[q], _distance(blocks[number], place, queries[q]) << ID_BITS | found)


@kernel
def rescore(blocks: Words, first: int, stop: int, queries: Words, keys: Words) -> None:
    """Give the keys [Q, S] with ids from `first` to `stop` their full distance."""
    for q in range(len(queries)):
        for slot in range(keys.shape[1]):
            found = keys[q, slot] & ID_MASK
            if first <= found < stop:
                number, place = divmod(found - first, BLOCK)
                keys[q, slot] = _distance(blocks[number], place, queries[q]) << ID_BITS | found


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
