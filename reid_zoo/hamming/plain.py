"""Kernels that find distances by counting the bits that differ."""

import numpy as np
from numpy.typing import NDArray

from reid_zoo.hamming.layout import BLOCK, BOUND, ID_BITS, ID_MASK, LANES, ROWS, Run, Search, Share, Words
from reid_zoo.hamming.sharing import finish, first_block, next_block
from reid_zoo.hamming.simd import inline, lanes_below, load, lowest_one, on_stack, popcount, splat, store
from reid_zoo.hamming.top_k import offer

_FILLED_AT_ONCE = 32


@inline
def fill_blocks(blocks: Words, start: int, codes: Words) -> None:
    """Lay codes [N, words] into the blocks, from the place `start` on."""
    done = 0
    while done < len(codes):  # a few at a time, because a code's words compete for one set of the cache
        block, place = blocks[(start + done) // BLOCK], (start + done) % BLOCK
        count = min(_FILLED_AT_ONCE - place % _FILLED_AT_ONCE, len(codes) - done)
        for word in range(codes.shape[1]):
            source, target = codes[done:, word], block[word, place:]
            for row in range(count):
                target[row] = source[row]
        done += count


@inline
def distance_at(block: Words, place: int, query: Words) -> int:
    distance = 0
    for word in range(len(query)):
        distance += popcount(block[word, place] ^ query[word])
    return distance


@inline
def _block_distances(block: Words, query: Words, bound: int, out: Words) -> bool:
    """Write each code's distance less `bound`, and say whether any is below 0."""
    fours, signs = len(query) & -4, splat(0)
    for word in range(0, fours, 4):  # one sum in a register, from four streams of memory
        a, b = splat(query[word]), splat(query[word + 1])
        c, d, signs = splat(query[word + 2]), splat(query[word + 3]), splat(0)
        for row in range(ROWS):
            at = word * ROWS + row
            first = popcount(load(block, at) ^ a) + popcount(load(block, at + ROWS) ^ b)
            second = popcount(load(block, at + 2 * ROWS) ^ c) + popcount(load(block, at + 3 * ROWS) ^ d)
            total = (load(out, row) if word else splat(-bound)) + first + second
            store(out, row, total)
            signs |= total
    for word in range(fours, len(query)):
        a, signs = splat(query[word]), splat(0)
        for row in range(ROWS):
            total = (load(out, row) if word else splat(-bound)) + popcount(load(block, word * ROWS + row) ^ a)
            store(out, row, total)
            signs |= total
    return lanes_below(signs, splat(0)) != 0


@inline
def factor_of(search: Search, q: int, found: int) -> int:
    return search.factors[q, search.groups[found]] if len(search.groups) else 1


@inline
def is_wanted(run: Run, search: Search, found: int) -> bool:
    return found < run.stop and (not len(search.allowed) or search.allowed[found])


@inline
def distance_to_beat(buffer: Words, factor: int) -> int:
    return buffer[BOUND] if factor == 1 else (buffer[BOUND] + factor - 1) // factor


@inline
def scan_block(run: Run, number: int, search: Search, q: int, buffer: Words, excess: Words) -> None:
    """Offer a query's buffer the codes of one block, at their weighted distances. `excess` is scratch."""
    bound = distance_to_beat(buffer, search.least[q])
    if not _block_distances(run.blocks[number], search.queries[q], bound, excess):
        return
    for first_row in range(0, ROWS, 8):
        nearer, gained = 0, splat(distance_to_beat(buffer, search.least[q]) - bound)
        for row in range(8):
            nearer |= lanes_below(load(excess, first_row + row), gained) << row * LANES
        while nearer:
            place = first_row * LANES + lowest_one(nearer)
            nearer &= nearer - 1
            found = run.first + number * BLOCK + place
            if is_wanted(run, search, found):
                offer(buffer, (excess[place] + bound) * factor_of(search, q, found), found)


@inline
def scan(run: Run, share: Share, search: Search, buffers: Words) -> bool:
    """Offer each query's buffer the codes of the blocks that this thread gets."""
    excess = on_stack(1, BLOCK)[0]
    number, stretch = first_block(run, search.queries, share)
    while number >= 0:
        for q in range(len(search.queries)):
            scan_block(run, number, search, q, buffers[q], excess)
        number, stretch = next_block(run, search.queries, share, number, stretch)
    return finish(run, share)


@inline
def rescore(run: Run, search: Search, keys: Words) -> None:
    """Give those of the keys [Q, S] whose ids are in the run their full weighted distance."""
    for q in range(len(keys)):
        for slot in range(keys.shape[1]):
            found = keys[q, slot] & ID_MASK
            if run.first <= found < run.stop:
                number, place = (found - run.first) // BLOCK, (found - run.first) % BLOCK
                distance = distance_at(run.blocks[number], place, search.queries[q])
                keys[q, slot] = distance * factor_of(search, q, found) << ID_BITS | found


@inline
def measure_blocks(run: Run, share: Share, queries: Words, out: NDArray[np.int32]) -> bool:
    """Write the distances to the codes of the blocks that this thread gets into their columns of `out`."""
    distances = on_stack(1, BLOCK)[0]
    number, stretch = first_block(run, queries, share)
    while number >= 0:
        start = run.first + number * BLOCK
        for q in range(len(queries)):
            _block_distances(run.blocks[number], queries[q], 0, distances)
            for place in range(min(BLOCK, run.stop - start)):
                out[q, start + place] = distances[place]
        number, stretch = next_block(run, queries, share, number, stretch)
    return finish(run, share)


@inline
def measure_rows(queries: Words, codes: Words, out: NDArray[np.int32]) -> None:
    """The distances to codes that lie one to a row, a cache's worth at a time."""
    for start in range(0, len(codes), BLOCK):
        for q in range(len(queries)):
            for row in range(start, min(start + BLOCK, len(codes))):
                distance = 0
                for word in range(codes.shape[1]):
                    distance += popcount(codes[row, word] ^ queries[q, word])
                out[q, row] = distance


@inline
def bucket_sort(distances: NDArray[np.int32], starts: Words, order: Words) -> None:
    """PDH's linear-time ranking: count each distance, then deal the positions out in order."""
    for q in range(len(distances)):
        for distance in range(len(starts)):
            starts[distance] = 0
        for distance in distances[q]:
            starts[distance + 1] += 1
        for distance in range(1, len(starts)):
            starts[distance] += starts[distance - 1]
        for position, distance in enumerate(distances[q]):
            order[q, starts[distance]] = position
            starts[distance] += 1
