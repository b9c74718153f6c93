"""Checking a caller's features and labels, and measuring distances in blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reid_zoo.data.records import JUNK
from reid_zoo.errors import ReidError
from reid_zoo.retrieval.codes import normalize
from reid_zoo.retrieval.hamming import hamming_distances

UNKNOWN = -1
"""The number of a junk box's person, and of a missing camera."""

BLOCK_CELLS = 2**24
"""How many distances are held at once."""

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Labels:
    """People and cameras as numbers that agree between query and gallery."""

    query_people: Numbers
    gallery_people: Numbers
    query_cameras: Numbers
    gallery_cameras: Numbers
    cameras: tuple[str, ...]

    @classmethod
    def of(
        cls,
        shape: tuple[int, ...],
        query_people: ArrayLike,
        gallery_people: ArrayLike,
        query_cameras: Any = None,
        gallery_cameras: Any = None,
    ) -> "Labels":
        """Check labels of any type against `shape`, the number of query and gallery images."""
        if (query_cameras is None) != (gallery_cameras is None):
            raise ReidError("give cameras for both the query and the gallery, or for neither")
        people = (
            _texts(query_people, shape[0], "query people"),
            _texts(gallery_people, shape[1], "gallery people"),
        )
        if None in people[0] or None in people[1]:
            raise ReidError("every image needs a person; use -1 for one that should not count")
        cameras = (
            _texts(query_cameras, shape[0], "query cameras"),
            _texts(gallery_cameras, shape[1], "gallery cameras"),
        )
        query_numbers, gallery_numbers, _ = _number(*people, unknown=JUNK)
        return cls(query_numbers, gallery_numbers, *_number(*cameras, unknown=None))

    @cached_property
    def same_camera_rule(self) -> bool:
        """Market's rule holds if anybody is seen under two cameras; otherwise it would leave no answer."""
        query = _cameras_by_person(self.query_people, self.query_cameras)
        gallery = _cameras_by_person(self.gallery_people, self.gallery_cameras)
        return any(len(query[person] | gallery[person]) > 1 for person in query.keys() & gallery.keys())


def _cameras_by_person(people: Numbers, cameras: Numbers) -> dict[int, set[int]]:
    seen: dict[int, set[int]] = {}
    for person, camera in set(zip(people.tolist(), cameras.tolist(), strict=True)):
        if UNKNOWN not in (person, camera):
            seen.setdefault(person, set()).add(camera)
    return seen


def _texts(labels: Any, count: int, what: str) -> list[str | None]:
    values = [None] * count if labels is None else np.asarray(labels, dtype=object).ravel().tolist()
    if len(values) != count:
        raise ReidError(f"there are {len(values)} {what} for {count} images; give one for each")
    # MATLAB files and pandas turn whole numbers into floats, and a missing value into NaN.
    return [
        None if v is None or v != v else str(int(v) if isinstance(v, float) and v.is_integer() else v)
        for v in values
    ]


def _number(
    query: list[str | None], gallery: list[str | None], unknown: str | None
) -> tuple[Numbers, Numbers, tuple[str, ...]]:
    names = sorted(map(str, {*query, *gallery} - {unknown}), key=lambda name: (len(name), name))
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    first, second = (np.array([numbers.get(x, UNKNOWN) for x in side], np.int64) for side in (query, gallery))
    return first, second, tuple(names)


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
