"""Repeatable splits that never put one person on both sides."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from reid_zoo.data.records import Dataset, Record, Records, by_person, cameras_of, people_of
from reid_zoo.errors import ReidError


def stable_hash(name: str, seed: int) -> bytes:
    """A random place in line that depends only on the name and the seed, on any machine."""
    return hashlib.sha256(f"{seed}/{name}".encode(errors="surrogateescape")).digest()


def hold_out(records: Iterable[Record], fraction: float, seed: int = 0) -> tuple[Records, Records]:
    """Split into (kept, held out) by whole people. A fraction above 0 leaves somebody on each side."""
    records = tuple(records)
    if not 0 <= fraction < 1:
        raise ReidError(f"the fraction of people to hold out must be from 0 to below 1, not {fraction}")
    if fraction == 0:
        return records, ()
    people = sorted(set(people_of(records)), key=lambda person: stable_hash(person, seed))
    if len(people) < 2:
        raise ReidError(f"holding people out takes at least 2 of them, and this data has {len(people)}")
    held = set(people[: min(max(round(fraction * len(people)), 1), len(people) - 1)])
    return (
        tuple(record for record in records if record.person not in held),
        tuple(record for record in records if record.person in held),
    )


def make_split(dataset: Dataset, test_fraction: float = 0.5, seed: int = 0) -> Dataset:
    """Split into train, query and gallery. No test person trains, and every query has a right answer."""
    if dataset.query or dataset.gallery:
        raise ReidError(f"{dataset.name} has a split of its own; use that, or give only its training folder")
    if not 0 < test_fraction < 1:
        raise ReidError(f"the fraction of test people must lie between 0 and 1, not {test_fraction}")
    groups = by_person(sorted(dataset.train, key=lambda record: stable_hash(record.name, seed)))
    findable = [person for person, images in groups.items() if len(set(cameras_of(images)) - {None}) > 1]
    across_cameras = bool(findable)
    findable = findable or [person for person, images in groups.items() if len(images) > 1]
    wanted = max(min(round(test_fraction * len(groups)), len(groups) - 1), 1)
    if len(groups) < 2 or not findable:
        raise ReidError(
            f"a split takes 2 people, one of them with 2 images; {dataset.name} has "
            f"{len(dataset.train)} images of {len(groups)} people"
        )
    tested = set(sorted(findable, key=lambda person: stable_hash(person, seed))[:wanted])
    queries = {
        record
        for person in tested
        for record in (_one_per_camera(groups[person]) if across_cameras else groups[person][:1])
    }
    return replace(
        dataset,
        train=tuple(record for record in dataset.train if record.person not in tested),
        query=tuple(record for record in dataset.train if record in queries),
        gallery=tuple(
            record for record in dataset.train if record.person in tested and record not in queries
        ),
    )


def _one_per_camera(images: list[Record]) -> list[Record]:
    """A query from each camera that keeps an image for the gallery, or else a single query."""
    located = [record for record in images if record.camera is not None]
    counts = Counter(cameras_of(located))
    return (
        list({record.camera: record for record in located if counts[record.camera] > 1}.values())
        or located[:1]
    )


def draw_test_sets(people: Iterable[str], size: int, count: int, seed: int) -> list[frozenset[str]]:
    """`count` random sets of `size` people, or one set of all where there are no more than that."""
    everybody = set(people)
    if len(everybody) <= size:
        return [frozenset(everybody)]
    return [
        frozenset(sorted(everybody, key=lambda person: stable_hash(f"{draw}/{person}", seed))[:size])
        for draw in range(count)
    ]
