"""The scan for many queries, on planes that hold one bit of 512 codes each."""

import numpy as np
from numpy.typing import NDArray

from reid_zoo.hamming.plain import BLOCK, ROWS, distance_at, distance_to_beat, factor_of, scan
from reid_zoo.hamming.simd import (
    LANES,
    Words,
    empty_vectors,
    inline,
    kernel,
    lanes_below,
    load,
    popcount,
    splat,
    store,
)
from reid_zoo.hamming.top_k import offer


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
def _above(score: Words, bound: int) -> int:
    """A bit for each code whose score is above `bound`: the carry out of score + ~bound."""
    above = splat(-1 if bound < 0 else 0)
    for digit in range(len(score) if 0 <= bound < 1 << len(score) else 0):
        above = _full_adder(above, load(score, digit), splat((bound >> digit & 1) - 1))[1]
    return above


@inline
def _nearer(score: Words, bits: int, ones: int, distance: int) -> int:
    """A bit for each code that is nearer than `distance` to a query with this many ones."""
    if 2 * ones <= bits:
        return _above(score, bits + ones - distance)
    return _above(score, bits - ones + distance - 1) ^ splat(-1)


@inline
def _any(marks: int) -> bool:
    return lanes_below(splat(0), popcount(marks)) != 0


@inline
def _mark_groups(groups: NDArray[np.int32], members: Words, present: Words) -> int:
    """List a block's groups in `present`, mark the codes of each in its row of `members`, and count them."""
    count = 0
    for place in range(len(groups)):
        group = groups[place]
        if not members[group, LANES]:
            members[group, LANES], present[count] = 1, group
            count += 1
        members[group, place % LANES] |= 1 << (place // LANES)
    return count


@inline
def _list_marked(marks: Words, places: Words) -> int:
    """List the marked codes in order, and count them. Bit r of lane l stands for place r * LANES + l."""
    rows = count = 0
    for lane in range(LANES):
        rows |= marks[lane]
    while rows:
        row = popcount((rows - 1) & ~rows)
        rows &= rows - 1
        for lane in range(LANES):
            places[count] = row * LANES + lane
            count += marks[lane] >> row & 1
    return count


@kernel
def scan_sliced(
    blocks: Words,
    first: int,
    stop: int,
    allowed: NDArray[np.bool_],
    groups: NDArray[np.int32],
    factors: Words,
    queries: Words,
    buffers: Words,
) -> None:
    """`scan` for many queries, which share the cost of slicing each block into planes of single bits.

    With score = zeros(code) + 2 * ones(code & picked), the distance is bits + ones(query) - score if the
    query's ones are picked, and score - zeros(query) if its zeros are. So a query need only add up the planes
    of whichever are fewer, with plain logic on 512 codes at a time.
    """
    words = queries.shape[1]
    bits = 64 * words
    empty_plane = bits + 63
    picks = np.full((len(queries), bits // 2), empty_plane, np.int32)
    ones, picked = np.zeros(len(queries), np.int64), np.zeros(len(queries), np.int64)
    for q in range(len(queries)):
        for word in queries[q]:
            ones[q] += popcount(word)
        for bit in range(bits):
            if queries[q, bit >> 6] >> (bit & 63) & 1 == (2 * ones[q] <= bits):
                picks[q, picked[q]] = bit
                picked[q] += 1
    digits = 5
    while 1 << digits <= bits + picked.max():
        digits += 1
    planes, score, carries = empty_vectors(bits + 64), empty_vectors(digits), empty_vectors(bits // 16 + 1)
    marks, places = np.empty(LANES, np.int64), np.empty(BLOCK, np.int64)
    members = np.zeros((factors.shape[1], 2 * LANES), np.int64)  # a vector of marks, then a flag
    present, least = np.empty(BLOCK, np.int64), [row.min() for row in factors]
    scan(
        blocks[:1], first, stop, allowed, groups, factors, queries, buffers
    )  # sets a bound that few codes pass
    for number in range(1, len(blocks)):
        start = first + number * BLOCK
        _slice_block(blocks[number], words, planes)
        here = present[: _mark_groups(groups[start : min(start + BLOCK, stop)], members, present)]
        for q in range(len(queries)):
            for digit in range(digits):
                store(score, digit, load(planes, bits + digit))
            _add_planes(planes, picks[q, : (picked[q] + 15) & -16], score, carries)
            buffer = buffers[q]
            nearer = _nearer(score, bits, ones[q], distance_to_beat(buffer, least[q]))
            if not _any(nearer):
                continue
            for group in here:  # each has a bound of its own, which is tighter
                marked = nearer & load(members, 2 * group)
                if _any(marked):
                    within = _nearer(score, bits, ones[q], distance_to_beat(buffer, factors[q, group]))
                    nearer = nearer ^ marked ^ (marked & within)
            store(marks, 0, nearer)
            for place in places[: _list_marked(marks, places)]:
                found = start + place
                if found < stop and (not len(allowed) or allowed[found]):
                    distance = distance_at(blocks[number], place, queries[q])
                    offer(buffer, distance * factor_of(groups, factors[q], found), found)
        for group in here:
            members[group] = 0
