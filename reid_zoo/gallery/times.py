"""Reading the times that users give, and refusing those that could mean two things."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any

from reid_zoo.errors import ReidError

Time = datetime | date | str | float
Times = Time | Iterable[Time | None] | None

_FORM = "a form like 2026-05-31T14:30"
_UNIX_SECONDS = re.compile(r"\d{9,}(\.\d*)?")  # 20260531 is a date
_RUN_TOGETHER = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?")
# Python takes any character for the T, and so would read 2026-05-31+02:00 as two o'clock.
_ODD_SEPARATOR = re.compile(r"(\d{4}-\d\d-\d\d|\d{8})[^Tt_ ]")
_LATEST = 1e10  # the year 2286; a larger number is in milliseconds, or is a date and time run together


def to_seconds(time: Any) -> float:
    """A `Time` as Unix seconds. One with no zone is local."""
    try:
        text = str(time)
        if isinstance(time, Real) or _UNIX_SECONDS.fullmatch(text):
            if isinstance(time, str) and _RUN_TOGETHER.fullmatch(text):
                raise ValueError("a date or Unix seconds")
            if isinstance(time, bool) or not abs(float(time)) < _LATEST:
                raise ValueError("no Unix seconds")
            return datetime.fromtimestamp(float(time), UTC).timestamp()
        if _ODD_SEPARATOR.match(text):
            raise ValueError("no T after the date")
        return (time if isinstance(time, datetime) else datetime.fromisoformat(text)).timestamp()
    except (ValueError, OverflowError, OSError) as error:
        raise ReidError(f"{time!r} is no time that is clear; give Unix seconds or {_FORM}") from error


def from_seconds(seconds: float) -> datetime | None:
    """Turn Unix seconds into a time in UTC, and NaN into None."""
    return None if math.isnan(seconds) else datetime.fromtimestamp(seconds, UTC)


def time_span(first: float | None, last: float | None) -> dict[str, str | None]:
    """The earliest and latest time of a gallery's entries, as `info` gives them."""
    ends = {"first_time": first, "last_time": last}
    return {name: None if seconds is None else str(from_seconds(seconds)) for name, seconds in ends.items()}


def seconds_per_image(times: Times, count: int) -> list[float]:
    """From one time for all or one for each. None, and the NaN and NaT of a table, give NaN."""

    def read(time: Any) -> float:
        return math.nan if time is None or time != time else to_seconds(time)

    if isinstance(times, str) or not isinstance(times, Iterable):
        return [read(times)] * count
    seconds = list(map(read, times))
    if len(seconds) != count:
        raise ReidError(f"time has {len(seconds)} values for {count} images; give one, or one per image")
    return seconds


def expiry(older_than: timedelta | None, before: Time | None) -> float | None:
    """The time before which entries are erased. A slip here cannot be undone, so numbers are doubted."""
    now = datetime.now(UTC).timestamp()
    if older_than is not None:
        if before is not None or not isinstance(older_than, timedelta) or older_than < timedelta(0):
            raise ReidError("give an age as older_than=timedelta(days=30), or else a time as before=")
        return now - older_than.total_seconds()
    if before is None:
        return None
    seconds = to_seconds(before)
    is_number = isinstance(before, Real) or _UNIX_SECONDS.fullmatch(str(before))
    tomorrow = now + timedelta(days=1).total_seconds()
    if is_number and (seconds > tomorrow or (seconds < 1e8 and _RUN_TOGETHER.fullmatch(f"{seconds:.0f}"))):
        year = datetime.fromtimestamp(seconds, UTC).year
        raise ReidError(f"as Unix seconds, {before} is in the year {year}; nothing was erased; give {_FORM}")
    return seconds
