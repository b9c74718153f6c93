"""k-reciprocal re-ranking (Zhong et al., CVPR 2017) on sparse neighbour lists.

The result is that of the dense method, but no all-pairs array is ever held.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from reid_zoo.errors import ReidError
from reid_zoo.hamming.distances import check_count
from reid_zoo.hamming.simd import inline, kernel
from reid_zoo.progress import track
from reid_zoo.retrieval.distances import blocks, checked, distances_between

MAX_NEIGHBOURS = 200


class Reranker:
    """Gives k-reciprocal distances a few queries at a time, for more than fit into one matrix.

    The original distance is the paper's squared Euclidean one: Hamming for codes, 1 - cosine for floats.

    Args:
        query: Packed codes or floats, with a row for each image.
        gallery: The same for the images to rank. Without it, the queries are ranked against each other.
        k1: The size of the reciprocal neighbourhoods.
        k2: How many neighbours the local query expansion averages.
        original_weight: The share of the original distance in the result, which is the paper's lambda.

    Raises:
        ReidError: If the arrays do not fit each other, or a setting is out of range.
    """

    def __init__(
        self,
        query: ArrayLike,
        gallery: ArrayLike | None = None,
        k1: int = 20,
        k2: int = 6,
        original_weight: float = 0.3,
    ) -> None:
        if max(check_count(k1, "k1"), check_count(k2, "k2")) > MAX_NEIGHBOURS:
            raise ReidError(f"k1 and k2 may be at most {MAX_NEIGHBOURS}")
        if not 0 <= original_weight <= 1:
            raise ReidError(f"original_weight must be from 0 to 1, not {original_weight}")
        sides = checked(query) if gallery is None else checked(query, gallery)
        features = np.concatenate(sides)
        first_of_gallery = len(features) - len(sides[-1])
        self.shape = len(sides[0]), len(sides[-1])
        self._query, self._gallery = features[: self.shape[0]], features[first_of_gallery:]
        self._original_weight = original_weight
        neighbours, self._farthest = _nearest(features, max(k1 + 1, k2))
        vectors = _gaussian_weights(features, _expanded_reciprocal(neighbours, k1), self._farthest)
        vectors = _adjacency(neighbours, k2) @ vectors / min(k2, len(features))  # local query expansion
        self._query_vectors, self._holders = vectors[: self.shape[0]], vectors[first_of_gallery:].tocsc()

    def distances(self, rows: slice) -> NDArray[np.float32]:
        """Compute some queries' Jaccard distances, mixed with their original ones.

        Args:
            rows: Which queries.

        Returns:
            Float32 [rows, gallery].
        """
        result = distances_between(self._query[rows], self._gallery).astype(np.float32, copy=False)
        result *= self._original_weight / self._farthest[: self.shape[0]][rows, None]
        _add_jaccard(
            result, 1 - self._original_weight, *_parts(self._query_vectors[rows]), *_parts(self._holders)
        )
        return result


def rerank(
    query: ArrayLike, gallery: ArrayLike, k1: int = 20, k2: int = 6, original_weight: float = 0.3
) -> NDArray[np.float32]:
    """Compute all k-reciprocal distances. Where that matrix is too large, use `Reranker`.

    Args:
        query: Packed codes or floats, with a row for each image.
        gallery: The same for the images to rank.
        k1: The size of the reciprocal neighbourhoods.
        k2: How many neighbours the local query expansion averages.
        original_weight: The share of the original distance in the result, which is the paper's lambda.

    Returns:
        Float32 [queries, gallery].

    Raises:
        ReidError: If the arrays do not fit each other, or a setting is out of range.

    Example:
        >>> order = rerank(query_codes, gallery_codes).argsort(axis=1)
    """
    reranker = Reranker(query, gallery, k1, k2, original_weight)
    result = np.empty(reranker.shape, np.float32)
    for rows in blocks(*reranker.shape):
        result[rows] = reranker.distances(rows)
    return result


def _nearest(features: NDArray[Any], k: int) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Each image's k nearest (itself first, ties by position), and its distance to the farthest."""
    count = len(features)
    neighbours = np.repeat(np.arange(count)[:, None], min(k, count), axis=1)
    distances = np.full(neighbours.shape, np.inf, np.float32)
    distances[:, 0] = -np.inf
    limits, farthest = distances[:, -1].copy(), np.full(count, 1e-12, np.float32)
    for rows in track(list(blocks(count, count)), "finding neighbours", unit="block"):
        # Distances are symmetric, so half of them will do.
        block = distances_between(features[rows], features[rows.start :])
        _offer_block(block, rows.start, neighbours, distances, limits, farthest)
    return neighbours, farthest


def _adjacency(neighbours: NDArray[np.int64], k: int) -> csr_array:
    columns = neighbours[:, :k]
    starts = np.arange(0, columns.size + 1, columns.shape[1])
    return csr_array((np.ones(columns.size, np.float32), columns.flatten(), starts), (len(columns),) * 2)


def _reciprocal(neighbours: NDArray[np.int64], k: int) -> csr_array:
    """The paper's R(p, k): the images that are among each other's k nearest."""
    near = _adjacency(neighbours, k + 1)
    return near.multiply(near.T).tocsr()


def _expanded_reciprocal(neighbours: NDArray[np.int64], k: int) -> csr_array:
    """The paper's R*(p, k): each member q brings R(q, k / 2) if over two thirds of that are members."""
    whole, half = _reciprocal(neighbours, k), _reciprocal(neighbours, round(k / 2))
    shared = (whole @ half.T).multiply(whole).tocsr()
    shared.data = (3 * shared.data > 2 * np.diff(half.indptr)[shared.indices]).astype(np.float32)
    shared.eliminate_zeros()
    return whole + shared @ half


def _gaussian_weights(features: NDArray[Any], members: csr_array, farthest: NDArray[np.float32]) -> csr_array:
    """The paper's V: each image's members, weighted by exp(-distance) to a sum of one."""
    for row in range(len(features)):
        span = slice(members.indptr[row], members.indptr[row + 1])
        distances = distances_between(features[row : row + 1], features[members.indices[span]])[0]
        weights = np.exp(-np.maximum(distances, 0) / farthest[row])
        members.data[span] = weights / weights.sum()
    return members


def _parts(matrix: Any) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Always of the same types, so that the kernel is compiled once."""
    starts, positions = (np.asarray(part, np.int64) for part in (matrix.indptr, matrix.indices))
    return starts, positions, np.asarray(matrix.data, np.float32)


@kernel
def _offer_block(block: Any, first: int, neighbours: Any, distances: Any, limits: Any, farthest: Any) -> None:
    """Every list meets its candidates in order of position, so the first of equals stays ahead."""
    for row in range(len(block)):
        this = first + row
        for column in range(row + 1, block.shape[1]):
            other, distance = first + column, np.float32(block[row, column])
            if distance > farthest[this]:
                farthest[this] = distance
            if distance > farthest[other]:
                farthest[other] = distance
            if distance < limits[this]:
                limits[this] = _insert(neighbours, distances, this, other, distance)
            if distance < limits[other]:
                limits[other] = _insert(neighbours, distances, other, this, distance)


@inline
def _insert(neighbours: Any, distances: Any, owner: int, candidate: int, distance: float) -> float:
    """Put a candidate in its place in a list, and return the distance of the list's last."""
    place = neighbours.shape[1] - 1
    while distances[owner, place - 1] > distance:
        neighbours[owner, place] = neighbours[owner, place - 1]
        distances[owner, place] = distances[owner, place - 1]
        place -= 1
    neighbours[owner, place], distances[owner, place] = candidate, distance
    return distances[owner, -1]


@kernel
def _add_jaccard(
    result: Any,
    scale: float,
    starts: Any,
    members: Any,
    weights: Any,
    holder_starts: Any,
    holders: Any,
    holder_weights: Any,
) -> None:
    """Only gallery images that hold one of a query's members can overlap with it."""
    overlap = np.zeros(result.shape[1], np.float32)
    for row in range(len(result)):
        for at in range(starts[row], starts[row + 1]):
            for held in range(holder_starts[members[at]], holder_starts[members[at] + 1]):
                overlap[holders[held]] += min(weights[at], holder_weights[held])
        for item in range(len(overlap)):
            result[row, item] += scale * (1 - overlap[item] / (2 - overlap[item]))
            overlap[item] = 0
