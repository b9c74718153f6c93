"""What a gallery holds, and how a part of it is chosen."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from enum import IntEnum
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from reid_zoo.data.cameras import camera_name
from reid_zoo.data.labels import clean
from reid_zoo.errors import ReidError
from reid_zoo.gallery.times import Time, from_seconds, to_seconds
from reid_zoo.zoo.interface import Labels

Box = tuple[float, float, float, float]
Ids = int | Iterable[int]

NOBODY = 0  # stores give people and cameras numbers, and this one stands for none
MAX_ID = 2**63 - 1


@dataclass(frozen=True, slots=True)
class Entry:
    """One stored code's labels.

    Attributes:
        id: The entry's number. It is never used again, even after the entry is removed.
        person: Who the crop shows, if that is known.
        camera: What took it, if that is known.
        time: When it was taken, in UTC, if that is known.
        box: Where it lay in its frame, as left, top, right, bottom, if that is known.
        source: The path of its file, or the description that it was added with.
    """

    id: int
    person: str | None
    camera: str | None
    time: datetime | None
    box: Box | None
    source: str | None

    def at(self, distance: int) -> "Match":
        """Turn the entry into a search result, this many bits from the query."""
        return Match(self.id, self.person, self.camera, self.time, self.box, self.source, distance)

    def to_dict(self) -> dict[str, Any]:
        """Convert the entry for JSON.

        Returns:
            Its attributes by name, with the time in ISO 8601.
        """
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"time": self.time and self.time.isoformat()}


@dataclass(frozen=True, slots=True)
class Match(Entry):
    """An entry that a search found. It has all the attributes of `Entry`, and is no claim of identity.

    Attributes:
        distance: The Hamming distance from the query, which is the number of bits that differ.
    """

    distance: int


def order_notes(results: Iterable[Sequence[Match]]) -> list[str]:
    """An explanation for the reader, if fair ranking put a match above a nearer one."""
    if any(first.distance > second.distance for matches in results for first, second in pairwise(matches)):
        return ["The order allows for each camera's likeness to the query, so distances do not always rise."]
    return []


class Priority(IntEnum):
    """Where a label, or its absence, came from. Indexing replaces no label of a higher priority."""

    GUESSED = 0  # from the names of files and folders
    GIVEN = 1  # to `index`, by an argument, a table or a pattern
    MANUAL = 2  # with `add` or `label`


class Creator(IntEnum):
    """The call that made an entry, which decides what indexing may do to it."""

    ADD = 0  # nothing
    INDEX = 1  # follow its file, relabel it, and replace it when its file changes, unless that loses a name
    UNKNOWN = 2  # only follow its file; gallery format 1 did not always record the call


class EntryRecord(NamedTuple):
    """All that a store keeps about an entry, apart from its id, its code and when it was added."""

    person: str | None = None
    camera: str | None = None
    seconds: float = math.nan
    box: Box | None = None
    source: str | None = None
    digest: bytes | None = None  # of the file that `source` names, or of the pixels of a crop from `link`
    framed: bool = False  # the file is a whole frame, and `box` is the part that was encoded
    creator: Creator = Creator.ADD
    person_priority: Priority = Priority.MANUAL
    camera_priority: Priority = Priority.MANUAL
    host: bytes | None = None  # the machine that `source` is on, in a gallery that several have shared
    crop: bytes | None = None  # a store reads it only on request

    @property
    def picture_digest(self) -> bytes | None:
        """What the entry's picture is recognised by, if that picture is a whole file."""
        return None if self.framed else self.digest

    def entry(self, id: int) -> Entry:
        """Pick out the part that users see."""
        return Entry(id, self.person, self.camera, from_seconds(self.seconds), self.box, self.source)


class Filter:
    """The entries that meet every condition given. `until` is exclusive, and so is `after`, an id.

    `expired_by` is like `until`, but an entry with no time counts from when it was added.
    """

    def __init__(
        self,
        ids: Ids | None = None,
        people: Labels = None,
        cameras: Labels = None,
        since: Time | None = None,
        until: Time | None = None,
        expired_by: float | None = None,
        named_only: bool = False,
        after: int | None = None,
    ) -> None:
        self.ids, self.people, self.cameras = _listed(ids), _names(people), _names(cameras)
        self.since, self.until = (None if time is None else to_seconds(time) for time in (since, until))
        self.expired_by, self.named_only = expired_by, named_only
        self.ids = self.ids and list(map(_as_id, self.ids))
        self.after = 0 if after in (None, 0) else _as_id(after)

    @property
    def allows_all(self) -> bool:
        """Whether no condition was given."""
        conditions = (self.ids, self.people, self.cameras, self.since, self.until, self.expired_by)
        return not self.named_only and not self.after and all(condition is None for condition in conditions)

    def camera_numbers(self, known: Mapping[int, str]) -> list[int]:
        """Which of a store's cameras are wanted, however they are spelt."""
        spellings = set(map(camera_name, self.cameras or ()))
        return [number for number, name in known.items() if camera_name(name) in spellings]


def as_name(label: str | None) -> str | None:
    """A person or camera as it is stored. A blank one is none."""
    return clean(label or "") or None


def _as_id(id: Any) -> int:
    if not isinstance(id, Integral) or not 0 < int(id) <= MAX_ID:
        raise ReidError(f"{id!r} is no id; ids are whole numbers from 1, and names choose people")
    return int(id)


def _listed(values: Any) -> list[Any] | None:
    if values is None:
        return None
    several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    listed = list(values) if several else [values]
    if any(isinstance(value, bool | np.bool_) for value in listed):
        raise ReidError("True and False choose no entries; give ids or names, such as ids[mask], not a mask")
    return listed


def _names(labels: Labels) -> list[str] | None:
    listed = _listed(labels)
    return None if listed is None else [clean("" if label is None else str(label)) for label in listed]
