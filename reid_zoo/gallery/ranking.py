"""From a store's nearest entries to the results of a search, in the same order for every store."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes
from reid_zoo.gallery.entries import NOBODY, EntryRecord, Match
from reid_zoo.hamming.distances import Weights
from reid_zoo.retrieval.fair import FairRanking

Ranked = tuple[NDArray[np.void], NDArray[np.int32]]
"""One query's entries, as rows with an `id` and a `person`, and their Hamming distances from it."""

Nearest = Callable[[Codes, Codes, Weights, int], Iterable[Ranked]]
"""Takes the queries, the codes and weights that `FairRanking.prepare` made of them, and a depth.

Gives so many entries for each query, or all if there are fewer, by weighted distance with ties by id.
"""

_MATCHES_AT_ONCE = 1 << 22
_ROOM_FOR_COPIES = 3  # fair ranking alters the query, which may put its copy a few places down


def rank(
    nearest: Nearest, ranking: FairRanking, codes: Codes, k: int, per_person: bool, most: int
) -> list[Ranked]:
    """Each code's best k, with its copies first. No more than `most` entries pass the filters."""
    results: dict[int, Ranked] = {}
    pending = np.arange(len(codes))
    depth = k * 16 if per_person else k + _ROOM_FOR_COPIES * ranking.applies
    while len(pending):  # deeper and deeper, for queries whose nearest entries show too few people
        depth, short = min(depth, most), []
        batches = -(-len(pending) * max(depth, len(ranking.places)) // _MATCHES_AT_ONCE)
        for queries in np.array_split(pending, min(batches, len(pending))):
            found = nearest(codes[queries], *ranking.prepare(codes[queries]), depth)
            for query, (rows, distances) in zip(queries.tolist(), found, strict=True):
                if np.count_nonzero(distances[1:]) < len(distances) - 1:
                    copies_first = np.argsort(distances > 0, kind="stable")
                    rows, distances = rows[copies_first], distances[copies_first]
                best = _first_of_each_person(rows)[:k] if per_person else np.s_[:k]
                results[query] = rows[best], distances[best]
                if len(results[query][1]) < k and len(rows) == depth < most:
                    short.append(query)
        pending, depth = np.array(short, np.intp), depth * 16
    return [results[query] for query in range(len(codes))]


def as_matches(
    results: Sequence[Ranked], records_of: Callable[[NDArray[np.void]], Mapping[int, EntryRecord]]
) -> list[list[Match]]:
    """The results with their labels. `records_of` is called once, with rows in order of id."""
    # As bytes, since NumPy takes microseconds to match the fields of each pair of arrays.
    found = np.frombuffer(b"".join(rows.tobytes() for rows, _ in results), results[0][0].dtype)
    records = records_of(found[np.unique(found["id"], return_index=True)[1]])
    entries = {id: record.entry(id) for id, record in records.items()}
    return [
        [entries[id].at(distance) for id, distance in zip(rows["id"].tolist(), near.tolist(), strict=True)]
        for rows, near in results
    ]


def _first_of_each_person(rows: NDArray[np.void]) -> NDArray[np.intp]:
    """An entry with no person counts as a person of its own."""
    people = np.where(rows["person"] == NOBODY, -rows["id"], rows["person"])
    return np.sort(np.unique(people, return_index=True)[1])
