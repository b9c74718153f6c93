"""The scan for many queries, on planes that hold one bit of 512 codes each."""

import numpy as np
from numpy.typing import NDArray

from reid_zoo.hamming.layout import BLOCK, HELD, LANES, ROWS, Run, Search, Share, Words
from reid_zoo.hamming.plain import distance_at, distance_to_beat, factor_of, is_wanted, scan_block
from reid_zoo.hamming.sharing import finish, first_block, next_block
from reid_zoo.hamming.simd import (
    full_adder,
    inline,
    lanes_below,
    load,
    load_at,
    lowest_one,
    on_stack,
    popcount,
    splat,
    store,
)
from reid_zoo.hamming.top_k import offer

Digits = tuple[int, int, int, int]

# So many queries take turns on so many steps' planes, which then stay in the processor's first cache.
_TILE_QUERIES, _TILE_STEPS = 16, 4
_SCORE_WORDS = 14 * LANES  # room for the digits of the longest codes' scores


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
def pick_planes(queries: Words, ones: Words, picks: NDArray[np.uint16]) -> None:
    """List where the planes of each query's rarer bits start, and then the last plane, which is empty."""
    for q in range(len(queries)):
        count = 0
        for word in range(queries.shape[1]):
            rare = queries[q, word] ^ -(ones[q] > picks.shape[1])
            while rare:
                picks[q, count] = (64 * word + lowest_one(rare)) * LANES
                rare &= rare - 1
                count += 1
        for spare in range(count, picks.shape[1]):
            picks[q, spare] = (64 * queries.shape[1] + 63) * LANES


@inline
def _add_four(planes: Words, picks: int, ones: int, twos: int) -> tuple[int, int, int]:
    """Add the four planes that a word names to the two lowest digits. Returns those, and the carry."""
    first, second = load_at(planes, picks & 0xFFFF), load_at(planes, picks >> 16 & 0xFFFF)
    three, a = full_adder(first, second, load_at(planes, picks >> 32 & 0xFFFF))
    ones, b = full_adder(three, load_at(planes, picks >> 48 & 0xFFFF), ones)
    twos, carry = full_adder(a, b, twos)
    return ones, twos, carry


@inline
def _add_sixteen(planes: Words, picks: Words, at: int, digits: Digits) -> tuple[Digits, int]:
    ones, twos, fours, eights = digits
    ones, twos, a = _add_four(planes, picks[at], ones, twos)
    ones, twos, b = _add_four(planes, picks[at + 1], ones, twos)
    fours, low = full_adder(a, b, fours)
    ones, twos, a = _add_four(planes, picks[at + 2], ones, twos)
    ones, twos, b = _add_four(planes, picks[at + 3], ones, twos)
    fours, high = full_adder(a, b, fours)
    eights, carry = full_adder(low, high, eights)
    return (ones, twos, fours, eights), carry


@inline
def _add_planes(planes: Words, picks: Words, first: int, source: Words, score: Words, digits: int) -> None:
    """Set `score` to `source` plus twice the planes that a tile's steps pick, by Harley-Seal adders.

    Vector i of a score is digit i of 512 numbers.
    """
    low = load(source, 1), load(source, 2), load(source, 3), load(source, 4)
    fifth, sixth, seventh, out = load(source, 5), load(source, 6), load(source, 7), splat(0)
    for step in range(first, min(first + _TILE_STEPS, len(picks))):
        low, a = _add_sixteen(planes, picks[step], 0, low)
        low, b = _add_sixteen(planes, picks[step], 4, low)
        fifth, carry = full_adder(a, b, fifth)
        sixth, carry = sixth ^ carry, sixth & carry
        seventh, out = seventh ^ carry, out | seventh & carry  # four steps carry out once at most
    for digit, value in enumerate((load(source, 0), *low, fifth, sixth, seventh)):
        store(score, digit, value)
    for digit in range(8, digits):
        value = load(source, digit)
        store(score, digit, value ^ out)
        out &= value


@inline
def _nearer(score: Words, digits: int, bits: int, ones: int, distance: int) -> int:
    """A bit for each code that is nearer than `distance` to a query with this many ones."""
    zeros_picked = 2 * ones > bits
    bound = bits - ones + distance - 1 if zeros_picked else bits + ones - distance
    above = splat(-(bound < 0))  # whether score > bound is the carry out of score + ~bound
    complement = ~min(bound, (1 << digits) - 1) | -(bound < 0)
    for digit in range(digits):
        ours, theirs = load(score, digit), splat(-(complement >> digit & 1))
        above = ours & theirs | above & (ours | theirs)
    return above ^ splat(-zeros_picked)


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
        row = lowest_one(rows)
        rows &= rows - 1
        lanes = lanes_below(load(marks, 0) << splat(63 - row), splat(0))
        while lanes:
            places[count] = row * LANES + lowest_one(lanes)
            lanes &= lanes - 1
            count += 1
    return count


@inline
def scan_sliced(
    run: Run,
    share: Share,
    search: Search,
    buffers: Words,
    ones: Words,
    picks: Words,
    planes: Words,
    members: Words,
) -> bool:
    """`scan` for many queries, which share the cost of slicing each block into planes of single bits.

    With score = zeros(code) + 2 * ones(code & picked), the distance is bits + ones(query) - score if the
    query's ones are picked, and score - zeros(query) if its zeros are. So a query need only add up the planes
    of whichever are fewer, with plain logic on 512 codes at a time.

    `ones` and `picks` are from `pick_planes`. `planes` and `members`, which starts as zeros, are scratch.
    """
    queries, bits = search.queries, 64 * search.queries.shape[1]
    digits = 8
    while 1 << digits <= bits + bits // 2:
        digits += 1
    scores, room = on_stack(_TILE_QUERIES, _SCORE_WORDS), on_stack(3, BLOCK)
    marks, places, present, zeros = room[0], room[1], room[2], planes[bits * LANES :]
    number, stretch = first_block(run, queries, share)
    while number >= 0:
        start, block = run.first + number * BLOCK, run.blocks[number]
        _slice_block(block, queries.shape[1], planes)
        here = present[: _mark_groups(search.groups[start : min(start + BLOCK, run.stop)], members, present)]
        for tile in range(0, len(queries), _TILE_QUERIES):
            count = min(_TILE_QUERIES, len(queries) - tile)
            for step in range(0, picks.shape[1], _TILE_STEPS):
                for slot in range(count):
                    score = scores[slot]
                    _add_planes(planes, picks[tile + slot], step, score if step else zeros, score, digits)
            for q in range(tile, tile + count):
                score, buffer = scores[q - tile], buffers[q]
                if not buffer[HELD]:  # there is no bound yet, so every code would be measured singly
                    scan_block(run, number, search, q, buffer, places)
                    continue
                nearer = _nearer(score, digits, bits, ones[q], distance_to_beat(buffer, search.least[q]))
                if not _any(nearer):
                    continue
                for group in here:  # each has a bound of its own, which is tighter
                    marked = nearer & load(members, 2 * group)
                    if _any(marked):
                        bound = distance_to_beat(buffer, search.factors[q, group])
                        nearer ^= marked ^ (marked & _nearer(score, digits, bits, ones[q], bound))
                store(marks, 0, nearer)
                for place in places[: _list_marked(marks, places)]:
                    found = start + place
                    if is_wanted(run, search, found):
                        distance = distance_at(block, place, queries[q])
                        offer(buffer, distance * factor_of(search, q, found), found)
        for group in here:
            store(members, 2 * group, splat(0))
            members[group, LANES] = 0
        number, stretch = next_block(run, queries, share, number, stretch)
    return finish(run, share)
