"""Where each query's right answers stand, found by counting the wrong ones ahead instead of sorting.

Counts add up over parts of a gallery, and do not depend on which right answers a protocol accepts.
So one pass serves CMC, AP, ties, the camera matrices and any number of further distractors.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.evaluation.labels import UNKNOWN, LabelIndices, Numbers
from reid_zoo.hamming.simd import inline, kernel
from reid_zoo.threads import core_count, run_shares

_WORTH_SHARING = 2**20

OUTCOME = np.dtype(
    [("first_rank", np.int64)]
    + [(name, np.float64) for name in ("ap", "ap_step", "inp", "hit_tied", "ap_tied")]
)
"""One query's result. `first_rank` starts at 1, and is 0 for a query with no right answer."""


@dataclass
class Matches:
    """Each pair of a query and a gallery image of the same person, by query, distance and gallery order."""

    query_count: int
    query: Numbers
    item: Numbers
    distance: NDArray[np.float64]
    wrong: Numbers
    """[3, pairs]: how many wrong answers are closer, are ranked ahead, and are no farther."""

    @classmethod
    def find(cls, distances: NDArray[Any], labels: LabelIndices, rows: slice) -> "Matches":
        """`distances` holds the queries `rows`, which are numbered from 0 here."""
        people = labels.query_people[rows]
        query, item = _same_person(people, labels.gallery_people)
        distance = distances[query, item].astype(np.float64)
        order = np.lexsort((distance, query))
        matches = cls(len(people), query, item[order], distance[order], np.zeros((3, len(query)), np.int64))
        matches._count(distances, people, labels.gallery_people, 0)
        return matches

    def add_distractors(self, distances: NDArray[Any]) -> None:
        """Count more strangers. They win ties, as Market's own `0000` do by coming first in the gallery."""
        queries, strangers = distances.shape
        self._count(distances, np.zeros(queries, np.int64), np.ones(strangers, np.int64), -strangers)

    def _count(self, distances: NDArray[Any], people: Numbers, gallery_people: Numbers, offset: int) -> None:
        starts = np.searchsorted(self.query, np.arange(self.query_count + 1))
        shares = core_count() if distances.size > _WORTH_SHARING else 1
        arrays = distances, people, gallery_people, starts, self.item - offset, self.distance, self.wrong
        run_shares(lambda share: _count_wrong(share, shares, *arrays), shares)

    def outcomes(self, good: NDArray[np.bool_]) -> NDArray[np.void]:
        """Each query's `OUTCOME` where the `good` pairs are right answers and the others are junk."""
        query, (closer, ahead, no_farther) = self.query[good], self.wrong[:, good]
        counts = np.bincount(query, minlength=self.query_count)
        nth = np.arange(len(query)) - (np.cumsum(counts) - counts)[query] + 1
        rank = ahead + nth
        precision = nth / rank
        precision_before = np.where(rank == 1, 1, (nth - 1) / np.maximum(rank - 1, 1))
        hit_tied, ap_tied = _over_all_tie_orders(nth, self.distance[good], closer, no_farther)

        def mean(values: NDArray[Any]) -> NDArray[Any]:
            return np.bincount(query, values, self.query_count) / np.maximum(counts, 1)

        first, last = nth == 1, nth == counts[query]
        result = np.zeros(self.query_count, OUTCOME)
        result["first_rank"][query[first]] = rank[first]
        result["ap"] = mean((precision + precision_before) / 2)  # the official kit's trapezoids
        result["ap_step"] = mean(precision)
        result["inp"][query[last]] = precision[last]
        result["hit_tied"][query[first]] = hit_tied[first]
        result["ap_tied"] = mean(ap_tied)
        return result


def _same_person(query_people: Numbers, gallery_people: Numbers) -> tuple[Numbers, Numbers]:
    """The (query, gallery) positions of all pairs that show one person, in that order."""
    order = np.argsort(gallery_people, kind="stable")
    start, end = (np.searchsorted(gallery_people[order], query_people, side) for side in ("left", "right"))
    counts = np.where(query_people == UNKNOWN, 0, end - start)
    query = np.repeat(np.arange(len(query_people)), counts)
    return query, order[np.arange(len(query)) + (start - np.cumsum(counts) + counts)[query]]


def _over_all_tie_orders(
    nth: Numbers, distance: NDArray[np.float64], closer: Numbers, no_farther: Numbers
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each right answer's chance that its tie puts a right answer first, and its expected trapezoid."""
    opens_tie = (nth == 1) | (distance != np.roll(distance, 1))
    tie = np.cumsum(opens_tie) - 1
    right_within, right_before = np.bincount(tie)[tie], nth[opens_tie][tie] - 1
    size, before = no_farther - closer + right_within, closer + right_before
    # At place j of its tie, a right answer expects right_before + (j - 1) * share others ahead of it.
    # Precision there is that plus one over (before + j), whose mean over j is a harmonic sum.
    share = (right_within - 1) / np.maximum(size - 1, 1)
    harmonic = np.concatenate([[0], np.cumsum(1 / np.arange(1, (before + size).max(initial=0) + 1))])

    def expected(right: Numbers, ranked: Numbers) -> NDArray[Any]:
        return share + (right - share * (ranked + 1)) * (harmonic[ranked + size] - harmonic[ranked]) / size

    hit = np.where(before == 0, right_within / size, 0)
    precision_before = np.where(before == 0, hit, expected(right_before, np.maximum(before - 1, 0)))
    return hit, (expected(right_before + 1, before) + precision_before) / 2


@kernel
def _count_wrong(
    share: int,
    shares: int,
    distances: NDArray[Any],
    people: Numbers,
    gallery_people: Numbers,
    starts: Numbers,
    match_items: Numbers,
    match_distances: NDArray[np.float64],
    wrong: Numbers,
) -> None:
    near = np.empty(len(gallery_people), np.int64)
    for query in range(share, len(people), shares):
        start, end = starts[query], starts[query + 1]
        if start == end:
            continue
        row, person, farthest = distances[query], people[query], match_distances[end - 1]
        count = 0
        for item in range(len(row)):  # without a branch, which could not be predicted
            near[count] = item
            count += (row[item] <= farthest) & (gallery_people[item] != person) & (gallery_people[item] >= 0)
        # A wrong answer is tallied at the first match that it beats; running sums pass it on to the rest.
        tally = np.empty((3, end - start + 1), np.int64)
        tally[:] = 0
        for at in range(count):
            item, distance = near[at], np.float64(row[near[at]])
            low = high = place = _bisect(match_distances, start, end, distance)
            if match_distances[low] == distance:
                high = _bisect(match_distances, low, end, np.nextafter(distance, np.inf))
                place = _bisect(match_items, low, high, item)
            tally[0, high - start] += 1
            tally[1, place - start] += 1
            tally[2, low - start] += 1
        for kind in range(3):
            total = 0
            for match in range(start, end):
                total += tally[kind, match - start]
                wrong[kind, match] += total


@inline
def _bisect(values: NDArray[Any], start: int, end: int, value: Any) -> int:
    """The first place in a sorted run whose value is not below `value`. numba's own compiles slowly."""
    size = end - start
    while size > 1:
        half = size >> 1
        start += half * (values[start + half - 1] < value)
        size -= half
    return start + (size == 1 and values[start] < value)
