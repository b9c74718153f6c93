"""What a gallery holds, and how a part of it is chosen."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime
from numbers import Integral, Real
from typing import Any

from reid_zoo.errors import ReidError
from reid_zoo.zoo.interface import Labels

Box = tuple[float, float, float, float]
Time = datetime | date | str | float
Times = Time | Iterable[Time | None] | None


@dataclass(frozen=True, slots=True)
class Entry:
    """One stored code's labels. An id is never used again, even after its entry is removed."""

    id: int
    person: str | None
    camera: str | None
    time: datetime | None
    box: Box | None
    source: str | None

    def at(self, distance: int) -> "Match":
        return Match(self.id, self.person, self.camera, self.time, self.box, self.source, distance)

    def to_dict(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"time": self.time and self.time.isoformat()}


@dataclass(frozen=True, slots=True)
class Match(Entry):
    """An entry that a search found, `distance` bits from the query. It is no claim of identity."""

    distance: int


class Filter:
    """The entries that meet every condition given. `until` is exclusive.

    `expired_by` is like `until`, but an entry with no time counts from when it was added.
    """

    def __init__(
        self,
        ids: int | Iterable[int] | None = None,
        people: Labels = None,
        cameras: Labels = None,
        since: Time | None = None,
        until: Time | None = None,
        expired_by: Time | None = None,
        named_only: bool = False,
    ) -> None:
        self.ids, self.people, self.cameras = map(_listed, (ids, people, cameras))
        self.since, self.until, self.expired_by = (
            None if time is None else to_seconds(time) for time in (since, until, expired_by)
        )
        self.named_only = named_only
        if not all(isinstance(id, Integral) for id in self.ids or ()):
            raise ReidError("ids must be whole numbers; to choose by name, use `people`")

    @property
    def allows_all(self) -> bool:
        conditions = (self.ids, self.people, self.cameras, self.since, self.until, self.expired_by)
        return not self.named_only and all(condition is None for condition in conditions)


def _listed(values: Any) -> list[Any] | None:
    if values is None:
        return None
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def to_seconds(time: Any) -> float:
    """A `Time` as Unix seconds, or NaN for None. One with no zone is local."""
    try:
        if time is None:
            return math.nan
        if isinstance(time, Real) or re.fullmatch(r"\d{9,}(\.\d*)?", str(time)):  # 20260531 is a date
            return datetime.fromtimestamp(float(time), UTC).timestamp()
        return (time if isinstance(time, datetime) else datetime.fromisoformat(str(time))).timestamp()
    except (ValueError, OverflowError, OSError) as error:
        raise ReidError(f"{time!r} is no time; give Unix seconds or a form like 2026-05-31T14:30") from error


def from_seconds(seconds: float) -> datetime | None:
    return None if math.isnan(seconds) else datetime.fromtimestamp(seconds, UTC)


def seconds_per_image(times: Times, count: int) -> list[float]:
    if isinstance(times, str) or not isinstance(times, Iterable):
        return [to_seconds(times)] * count
    seconds = [to_seconds(time) for time in times]
    if len(seconds) != count:
        raise ReidError(f"time has {len(seconds)} values for {count} images; give one, or one per image")
    return seconds
