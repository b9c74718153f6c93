"""All the Hamming distances of some queries, and the full rankings that they give."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reid_zoo.codes import Codes
from reid_zoo.errors import ReidError
from reid_zoo.hamming.native import run_kernel

Neighbours = tuple[NDArray[np.int32], NDArray[np.int64]]

MAX_BITS = 1 << 16
MAX_WEIGHT = 1 << 12

_WORTH_A_KERNEL = 1 << 20  # NumPy compares fewer words than this sooner than a kernel loads


class Weights(NamedTuple):
    """Makes a search rank by distance times a factor, which depends on the query and on the code's group."""

    groups: NDArray[np.int32]  # [codes], numbered from 0
    factors: NDArray[np.int64]  # [queries, groups], from 1 to MAX_WEIGHT

    def of_queries(self, queries: Any) -> "Weights":
        """The weights of the queries at this index or slice."""
        return Weights(self.groups, self.factors[queries])

    def at(self, ids: Any) -> NDArray[np.int64]:
        """Each query's factors for these codes, [N] for all the queries or [Q, N] for each."""
        if not len(self.groups):
            return self.factors
        return np.take_along_axis(self.factors, np.atleast_2d(self.groups[ids]), axis=1)


@lru_cache(maxsize=1)  # making them takes a tenth of a small search
def no_weights(queries: int) -> Weights:
    """Weights that leave the order of so many queries' results as it is. They are shared: change nothing."""
    return Weights(np.empty(0, np.int32), np.ones((queries, 1), np.int64))


def check_count(value: int, name: str) -> int:
    """The value as an int. Raises a `ReidError` with this name unless it is a whole number above 0."""
    if not isinstance(value, int | np.integer) or value < 1:
        raise ReidError(f"{name} must be a whole number of at least 1, not {value!r}")
    return int(value)


def as_codes(codes: ArrayLike, bits: int | None = None) -> Codes:
    """Check packed codes [N, bits / 8]; a single code becomes a batch of one."""
    array = np.asarray(codes)
    if array.ndim < 2:
        array = array.reshape(1, -1)
    if array.dtype != np.uint8 or array.ndim != 2 or bits not in (None, array.shape[1] * 8):
        wanted = f"uint8 [N, {bits // 8 if bits else 'bits / 8'}]"
        raise ReidError(f"expected packed codes, {wanted} as `encode` gives, not {array.dtype} {array.shape}")
    return array


def as_words(codes: Codes) -> NDArray[np.int64]:
    """The codes as 64-bit words, padded with zeros."""
    if codes.shape[1] % 8:
        codes = np.pad(codes, ((0, 0), (0, -codes.shape[1] % 8)))
    return np.ascontiguousarray(codes).view(np.int64)


def hamming_distances(queries: ArrayLike, codes: ArrayLike) -> NDArray[np.int32]:
    """Count the bits in which each query differs from each code.

    Args:
        queries: Packed codes, uint8 [Q, bytes].
        codes: Packed codes, uint8 [N, bytes].

    Returns:
        The distances, int32 [Q, N].

    Raises:
        ReidError: If either has another type, or their lengths differ.
    """
    codes = as_codes(codes)
    left, right = as_words(as_codes(queries, codes.shape[1] * 8)), as_words(codes)
    if len(left) * right.size < _WORTH_A_KERNEL:
        return np.bitwise_count((left[:, None] ^ right).view(np.uint64)).sum(axis=2, dtype=np.int32)
    distances = np.empty((len(left), len(right)), np.int32)
    run_kernel("plain.measure_rows", left, right, distances)
    return distances


def rank_by_distance(distances: NDArray[Any]) -> NDArray[np.int64]:
    """Order each row of distances by the PDH paper's bucket sort, in linear time.

    Args:
        distances: Whole numbers [Q, N].

    Returns:
        Each row's positions [Q, N], nearest first with ties by position.

    Raises:
        ReidError: If the distances are not whole numbers from 0 to 65,536.
    """
    if distances.ndim != 2 or distances.dtype.kind not in "iu":
        raise ReidError(f"expected whole distances [Q, N], not {distances.dtype} {distances.shape}")
    farthest = int(distances.max(initial=0))
    if distances.min(initial=0) < 0 or farthest > MAX_BITS:
        raise ReidError(f"Hamming distances lie between 0 and {MAX_BITS:,}; these do not")
    order = np.empty(distances.shape, np.int64)
    starts = np.empty(farthest + 2, np.int64)
    run_kernel("plain.bucket_sort", np.ascontiguousarray(distances, np.int32), starts, order)
    return order
