"""The files to index or search, with the people and cameras that their names give away, and no others."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reid_zoo.data.cameras import find_cameras
from reid_zoo.data.images import list_images
from reid_zoo.data.labels import label_text
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.records import BENCHMARKS, JUNK, Record
from reid_zoo.data.table import SUFFIXES
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.zoo.interface import Label

logger = logging.getLogger(__name__)

_MARKET_NAME = re.compile(r"(-1|\d+)_c\d+s\d+_")
_NOBODY = (JUNK, "0000")  # Market's junk and distractors

# What folders and files are called when they are sorted by time, place or batch.
_NO_NAME = re.compile(
    r"""(?:19|20)\d\d[-_. ]?[01]\d(?:[-_. ]?[0-3]\d(?:\D.*)?)? | \d\d?[-_.]\d\d?[-_.]\d{2,4} | \d+(?:h|am|pm)
    | (?:batch|cam(?:era)?|capture|clip|crop|data|day|detection|dir|export|file|folder|frame|image|img|input
        |new|old|output|part|photo|pic(?:ture)?|run|scene|seq(?:uence)?|session|set|shard|shot|snapshot|video
        |misc|other|unknown|unlabell?ed|unsorted|gallery|query|queries|test|train|val
        |week|(?:mon|tues|wednes|thurs|fri|satur|sun)day|today|yesterday|morning|afternoon|evening|night
        |north|south|east|west|front|back|left|right|indoor|outdoor|floor|room|site|store|street
        |corridor|door|entrance|exit|garage|gate|hall|lobby|office|parking|platform
      )s?(?:[-_. \d].*)?""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class File:
    """An image file and its labels.

    A label is given if an argument, a table or a pattern states it, and otherwise it is guessed from names.
    A given label of None is a deliberate "no label"; a guessed one only means that the names say nothing.
    """

    path: str
    person: str | None
    camera: str | None
    person_given: bool = False
    camera_given: bool = False

    def __iter__(self) -> Iterator[str | None]:
        return iter((self.path, self.person, self.camera))


def list_files(
    paths: Iterable[StrPath],
    labels: bool | None = None,
    person: Label = None,
    camera: Label = None,
    pattern: str | None = None,
) -> list[File]:
    """List each image once, with its person and camera, and log how the labels were read.

    Args:
        paths: Image files, folders and tables.
        labels: None takes people from names where that is beyond doubt. True raises where it is not.
            False gives every image a deliberate "no person".
        person: The person in all the images. An empty text is a deliberate "no person".
        camera: The camera of all the images, likewise.
        pattern: How to read labels from the paths below each folder, such as "{camera}/{person}_*".

    Returns:
        The files, in the order of `paths` and by name within a folder.

    Raises:
        ReidError: If a path does not exist or holds no images, or a table or the pattern is wrong.
    """
    given: dict[str, Any] = {}
    if (name := label_text(person)) is not None or labels is False:
        given |= {"person": name or None, "person_given": True}
    if (name := label_text(camera)) is not None:
        given |= {"camera": name or None, "camera_given": True}
    files: dict[str, File] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise ReidError(f"{path} does not exist")
        for file in _list_one(path, labels, pattern):
            files.setdefault(locate(file.path), replace(file, **given))
    people = {file.person for file in files.values()} - {None}
    logger.info("Read %d images of %d people.", len(files), len(people))
    return list(files.values())


def locate(path: StrPath) -> str:
    return str(Path(path).parent.resolve() / Path(path).name)


def _list_one(path: Path, labels: bool | None, pattern: str | None) -> list[File]:
    if pattern or (path.is_file() and path.suffix.lower() in SUFFIXES):
        records = open_dataset(path, pattern=pattern).records
        return [File(str(r.source), r.person, r.camera, True, r.camera is not None) for r in records]
    if path.is_file() and path.suffix.lower() == ".zip":
        raise ReidError(f"{path} is a zip file; unpack it, so that results can point to its images")
    images = [Path(str(image)) for image in list_images(path)]
    cameras = find_cameras(images, path if path.is_dir() else None)
    known = _labels_in(path, labels) if path.is_dir() and labels is not False else {}
    return [
        File(str(image), *known.get(locate(image), (_market_person(image.name), camera)))
        for image, camera in zip(images, cameras, strict=True)
    ]


def _labels_in(folder: Path, insist: bool | None) -> dict[str, tuple[str, str | None]]:
    try:
        dataset = open_dataset(folder)
    except ReidError:
        if insist:
            raise
        return {}
    records = [record for record in dataset.records if not _MARKET_NAME.match(Path(record.name).name)]
    if not (insist or dataset.name in BENCHMARKS or _look_like_people(records)):
        return {}
    return {locate(str(record.source)): (record.person, record.camera) for record in records}


def _look_like_people(records: list[Record]) -> bool:
    counts = Counter(record.person for record in records)
    # Where names like 00017_c1.jpg never repeat, they number the images.
    repeats_or_nested = len(counts) < len(records) or any("/" in record.name for record in records)
    return (
        len(counts) > 1
        and repeats_or_nested
        and 2 * sum(bool(_NO_NAME.fullmatch(n)) for n in counts) < len(counts)
    )


def _market_person(name: str) -> str | None:
    match = _MARKET_NAME.match(name)
    return match[1] if match and match[1] not in _NOBODY else None


def is_nobody(record: Record) -> bool:
    """Whether this is one of Market's distractors, which share a name but are no person."""
    return record.person in _NOBODY and bool(_MARKET_NAME.match(Path(record.name).name))
