"""All the Hamming distances of some queries, and the full rankings that they give."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.retrieval.codes import Codes


def hamming_distances(queries: Codes, codes: Codes) -> NDArray[np.int32]:
    """The distances [Q, N] between packed queries [Q, bytes] and packed codes [N, bytes]."""
    if queries.shape[1] % 8 == 0:
        queries, codes = (np.ascontiguousarray(array).view(np.uint64) for array in (queries, codes))
    distances = np.empty((len(queries), len(codes)), np.int32)
    for row, query in enumerate(queries):
        distances[row] = np.bitwise_count(codes ^ query).sum(axis=1)
    return distances


def rank_by_distance(distances: NDArray[Any]) -> NDArray[np.int64]:
    """Each row's positions [Q, N] from nearest to farthest, ties by position."""
    return np.argsort(distances.astype(np.uint16), axis=-1, kind="stable")
