"""People and cameras of any type, checked and turned into numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reid_zoo.data.labels import JUNK, is_strangers, label_text
from reid_zoo.errors import ReidError

UNKNOWN = -1
"""The number of a junk box's person, of a query that is nobody, and of a missing camera."""

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class LabelIndices:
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
    ) -> "LabelIndices":
        """Check labels of any type against `shape`, the number of query and gallery images."""
        if (query_cameras is None) != (gallery_cameras is None):
            raise ReidError("give cameras for both the query and the gallery, or for neither")
        people = (
            texts(query_people, shape[0], "query people"),
            texts(gallery_people, shape[1], "gallery people"),
        )
        if None in people[0] or None in people[1]:
            raise ReidError("every image needs a person; use -1 for one that should not count")
        cameras = (
            texts(query_cameras, shape[0], "query cameras"),
            texts(gallery_cameras, shape[1], "gallery cameras"),
        )
        query_numbers, gallery_numbers, names = _number(*people, unknown=JUNK)
        # Strangers who share a name such as -2 stay in the gallery as wrong answers, but ask nothing.
        strangers = [number for number, name in enumerate(names) if is_strangers(name)]
        query_numbers[np.isin(query_numbers, strangers)] = UNKNOWN
        return cls(query_numbers, gallery_numbers, *_number(*cameras, unknown=None))

    @property
    def all_located(self) -> bool:
        """Whether every image has a camera."""
        return UNKNOWN not in self.query_cameras and UNKNOWN not in self.gallery_cameras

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


def texts(labels: Any, count: int, what: str) -> list[str | None]:
    """One text for each label, so that 7, 7.0 and "7" are one person."""
    values = [None] * count if labels is None else np.asarray(labels, dtype=object).ravel().tolist()
    if len(values) != count:
        raise ReidError(f"there are {len(values)} {what} for {count} images; give one for each")
    return list(map(label_text, values))


def _number(
    query: list[str | None], gallery: list[str | None], unknown: str | None
) -> tuple[Numbers, Numbers, tuple[str, ...]]:
    names = sorted(map(str, {*query, *gallery} - {unknown}), key=lambda name: (len(name), name))
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    first, second = (np.array([numbers.get(x, UNKNOWN) for x in side], np.int64) for side in (query, gallery))
    return first, second, tuple(names)
