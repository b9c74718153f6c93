"""Labelled images, whatever layout they came in."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from reid_zoo.data.images import ImageSource, as_file
from reid_zoo.data.known_layouts import is_zero_distractor
from reid_zoo.data.labels import is_junk, is_strangers, is_unnamed

logger = logging.getLogger(__name__)

MARKET1501, CUHK03, CUHK03_NP, MSMT17 = "market1501", "cuhk03", "cuhk03-np", "msmt17"
BENCHMARKS = (MARKET1501, CUHK03, CUHK03_NP, MSMT17)


@dataclass(frozen=True, slots=True)
class Record:
    """One image of one person.

    Attributes:
        person: Who it shows.
        camera: What took it, if that is known.
        name: Its path within the data set.
        source: Its file's path or content, which `read_image` takes.
    """

    person: str
    camera: str | None
    name: str
    source: ImageSource = field(repr=False, compare=False)

    def encoded(self) -> bytes:
        """Read the image without decoding it.

        Returns:
            Its file byte for byte, or a PNG if it has no file.
        """
        return as_file(self.source, self.name)


Records = tuple[Record, ...]


@dataclass(frozen=True, repr=False)
class Dataset:
    """Labelled images, by their role in training and evaluation.

    Attributes:
        name: The benchmark's name, or else that of the folder.
        train: The training images. Data with no split of its own is all here.
        query: The images to search with.
        gallery: The images to search among.
        junk: How many junk boxes were left out.
        variant: Which edition of a benchmark this is, such as CUHK03's "detected".
        test_sets: The test people of each of CUHK03's classic splits.
        hand_drawn: Reads Market's `gt_bbox`, which only the multi-query protocol needs.
    """

    name: str
    train: Records
    query: Records = ()
    gallery: Records = ()
    junk: int = 0
    variant: str | None = None
    test_sets: tuple[frozenset[str], ...] = ()
    hand_drawn: Callable[[], Records] = tuple

    @property
    def records(self) -> Records:
        """The training images, the queries and the gallery, in that order."""
        return (*self.train, *self.query, *self.gallery)

    def roles(self) -> dict[str, Records]:
        """Group the records by role.

        Returns:
            The records of "train", "query" and "gallery", some of which may be empty.
        """
        return {"train": self.train, "query": self.query, "gallery": self.gallery}

    def __repr__(self) -> str:
        sizes = ", ".join(f"{role}={len(records)}" for role, records in self.roles().items())
        return f"Dataset({self.name!r}, {sizes})"


def is_distractor(record: Record) -> bool:
    """Whether the record's person is a name shared by many strangers, such as Market's `0000`."""
    return is_strangers(record.person) or is_zero_distractor(record.person, record.name.rpartition("/")[2])


def names_somebody(record: Record) -> bool:
    """Tell whether a record shows one known person, and is not junk, unlabelled or a distractor."""
    return not (is_junk(record.person) or is_unnamed(record.person) or is_distractor(record))


def build_dataset(name: str, roles: Mapping[str, Sequence[Record]], where: object) -> Dataset:
    """Leave out junk and images of no person, and keep distractors only in the gallery.

    Args:
        name: The data set's name.
        roles: The records of "train", "query" and "gallery", as far as there are any.
        where: The file or folder that they came from, for messages.
    """
    people = {record.person for records in roles.values() for record in records}
    junk, unnamed = set(filter(is_junk, people)), set(filter(is_unnamed, people))
    shared = {person for person in people if is_strangers(person) or not person.strip("0")}
    warn_unlabelled([r.name for records in roles.values() for r in records if r.person in unnamed], where)
    left_out = junk | unnamed

    def kept(role: str) -> Records:
        return tuple(
            record
            for record in roles.get(role, ())
            if record.person not in left_out
            and (role == "gallery" or record.person not in shared or not is_distractor(record))
        )

    junk_count = sum(r.person in junk for role in ("train", "gallery") for r in roles.get(role, ()))
    return Dataset(name, kept("train"), kept("query"), kept("gallery"), junk_count)


def warn_unlabelled(names: Sequence[str], where: object) -> None:
    """Log how many images have no person, with one example, if there are any."""
    if names:
        message = "%s: no person is named for %s, such as %r"
        logger.warning(message, where, counted(len(names), "image"), names[0])


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun, such as "1,200 images"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def describe_reading(labels: Sequence[tuple[str, str | None, str | None]]) -> str:
    """A sentence on how images were labelled, from each one's name, person and camera."""
    people, cameras = ({row[column] for row in labels} - {None} for column in (1, 2))
    sentence = (
        f"Read {counted(len(labels), 'image')} of {counted(len(people), 'person', 'people')} "
        f"under {counted(len(cameras), 'camera')}"
    )
    if not people and not cameras:
        return f"Read {counted(len(labels), 'image')} with no person and no camera."
    name, person, camera = max(labels, key=lambda row: (row[1] is not None, row[2] is not None))
    who = "no person" if person is None else f"person {person!r}"
    return f"{sentence}; {name!r} has {who} and {'no camera' if camera is None else f'camera {camera!r}'}."


def people_of(records: Iterable[Record]) -> list[str]:
    """List each record's person, with repeats."""
    return [record.person for record in records]


def cameras_of(records: Iterable[Record]) -> list[str | None]:
    """List each record's camera, with repeats and with None for an unknown one."""
    return [record.camera for record in records]


def sources_of(records: Iterable[Record]) -> list[ImageSource]:
    """List the records' images in the form that an encoder takes."""
    return [record.source for record in records]


def by_person(records: Iterable[Record]) -> dict[str, list[Record]]:
    """Group records by person, in order of first appearance."""
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(record.person, []).append(record)
    return groups


def census(records: Sequence[Record]) -> dict[str, int]:
    """How many images, people and cameras there are."""
    cameras = set(cameras_of(records)) - {None}
    return {"images": len(records), "people": len(set(people_of(records))), "cameras": len(cameras)}
