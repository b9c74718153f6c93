"""Distances between codes or between float features alike, a block at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reid_zoo.codes import normalize
from reid_zoo.errors import ReidError
from reid_zoo.hamming.distances import hamming_distances

BLOCK_CELLS = 2**24
"""How many distances are held at once."""


def checked(*features: ArrayLike) -> list[NDArray[Any]]:
    """Arrays that can be compared with each other: all packed codes, or all floats, made unit length."""
    arrays = [np.asarray(array) for array in features]
    for array in arrays:
        if array.ndim != 2 or 0 in array.shape:
            raise ReidError(f"features must be a filled [images, width] array, not of shape {array.shape}")
        if array.dtype != np.uint8 and array.dtype.kind != "f":
            raise ReidError(f"features must be packed uint8 codes or floats, not {array.dtype}")
        if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
            raise ReidError("the features hold NaN or infinity")
    if len({(array.dtype.kind, array.shape[1]) for array in arrays}) > 1:
        kinds = " and ".join(f"{array.dtype} x {array.shape[1]}" for array in arrays)
        raise ReidError(f"query and gallery features must be of one kind and width, not {kinds}")
    return [array if array.dtype == np.uint8 else _unit_length(array) for array in arrays]


def _unit_length(vectors: NDArray[Any]) -> NDArray[np.float32]:
    if vectors.dtype == np.float32 and np.allclose(np.einsum("ij,ij->i", vectors, vectors), 1, 0, 1e-5):
        return vectors  # spares a copy of what may be gigabytes
    return normalize(vectors.astype(np.float32, copy=False))


def distances_between(query: NDArray[Any], gallery: NDArray[Any]) -> NDArray[Any]:
    """[queries, gallery] distances of `checked` features: Hamming for codes, 1 - cosine for floats."""
    if query.dtype == np.uint8:
        return hamming_distances(query, gallery)
    similarity = query @ gallery.T
    return np.subtract(1, similarity, out=similarity)


def blocks(rows: int, columns: int) -> Iterator[slice]:
    """Cut the rows of a matrix into runs of about `BLOCK_CELLS` cells."""
    step = max(1, BLOCK_CELLS // columns)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))
