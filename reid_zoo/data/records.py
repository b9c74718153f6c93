"""Labelled images, whatever layout they came in."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from reid_zoo.data.images import ImageSource, as_file

JUNK = "-1"
"""Market-1501's person for boxes that count neither as right nor as wrong."""

MARKET1501, CUHK03, CUHK03_NP, MSMT17 = "market1501", "cuhk03", "cuhk03-np", "msmt17"
BENCHMARKS = (MARKET1501, CUHK03, CUHK03_NP, MSMT17)


@dataclass(frozen=True, slots=True)
class Record:
    """One image of one person. `name` is its place in the data set; `source` is what `read_image` takes."""

    person: str
    camera: str | None
    name: str
    source: ImageSource = field(repr=False, compare=False)

    def encoded(self) -> bytes:
        return as_file(self.source, self.name)


Records = tuple[Record, ...]


@dataclass(frozen=True, repr=False)
class Dataset:
    """Records by role. Data with no split of its own is all in `train`."""

    name: str
    train: Records
    query: Records = ()
    gallery: Records = ()
    junk: int = 0
    """How many junk boxes were left out."""
    variant: str | None = None
    """Which edition of a benchmark this is, such as CUHK03's "detected"."""
    test_sets: tuple[frozenset[str], ...] = ()
    """The test people of each of CUHK03's classic splits."""
    hand_drawn: Callable[[], Records] = tuple
    """Reads Market's `gt_bbox`, which only the multi-query protocol needs."""

    @property
    def records(self) -> Records:
        return (*self.train, *self.query, *self.gallery)

    def roles(self) -> dict[str, Records]:
        return {"train": self.train, "query": self.query, "gallery": self.gallery}

    def __repr__(self) -> str:
        sizes = ", ".join(f"{role}={len(records)}" for role, records in self.roles().items())
        return f"Dataset({self.name!r}, {sizes})"


def people_of(records: Iterable[Record]) -> list[str]:
    return [record.person for record in records]


def cameras_of(records: Iterable[Record]) -> list[str | None]:
    return [record.camera for record in records]


def sources_of(records: Iterable[Record]) -> list[ImageSource]:
    return [record.source for record in records]


def by_person(records: Iterable[Record]) -> dict[str, list[Record]]:
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(record.person, []).append(record)
    return groups


def census(records: Sequence[Record]) -> dict[str, int]:
    """How many images, people and cameras there are."""
    cameras = set(cameras_of(records)) - {None}
    return {"images": len(records), "people": len(set(people_of(records))), "cameras": len(cameras)}
