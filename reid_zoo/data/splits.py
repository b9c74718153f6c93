"""Repeatable splits that never put one person on both sides."""

import hashlib
from collections.abc import Iterable

from reid_zoo.data.records import Record, Records, people_of
from reid_zoo.errors import ReidError


def lottery(name: str, seed: int) -> bytes:
    """A random place in line that depends only on the name and the seed, on any machine."""
    return hashlib.sha256(f"{seed}/{name}".encode(errors="surrogateescape")).digest()


def hold_out(records: Iterable[Record], fraction: float, seed: int = 0) -> tuple[Records, Records]:
    """Split into (kept, held out) by whole people. A fraction above 0 leaves somebody on each side."""
    records = tuple(records)
    if not 0 <= fraction < 1:
        raise ReidError(f"the fraction of people to hold out must be from 0 to below 1, not {fraction}")
    if fraction == 0:
        return records, ()
    people = sorted(set(people_of(records)), key=lambda person: lottery(person, seed))
    if len(people) < 2:
        raise ReidError(f"holding people out takes at least 2 of them, and this data has {len(people)}")
    held = set(people[: min(max(round(fraction * len(people)), 1), len(people) - 1)])
    return (
        tuple(record for record in records if record.person not in held),
        tuple(record for record in records if record.person in held),
    )
