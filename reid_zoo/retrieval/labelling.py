"""The files to index or search, with the people and cameras that their names give away, and no others."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from reid_zoo.data import doubts, table
from reid_zoo.data.cameras import find_cameras, list_with_cameras
from reid_zoo.data.folders import UnclearLayout, labels_of_fields, match_pattern, read_plain
from reid_zoo.data.images import Images, ImageSource, list_items
from reid_zoo.data.known_layouts import read_known
from reid_zoo.data.labels import label_text
from reid_zoo.data.layouts import read_tree, tables_in
from reid_zoo.data.patterns import Pattern
from reid_zoo.data.records import Record, describe_reading, names_somebody
from reid_zoo.data.tree import Folder
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.zoo.interface import Label

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class File:
    """An image file and its labels. It unpacks as `path, person, camera`.

    A label is given if an argument, a table or a pattern states it, and otherwise it is guessed from names.
    A given label of None is a deliberate "no label"; a guessed one only means that the names say nothing.

    Attributes:
        path: The file's path.
        person: Who it shows, or None.
        camera: What took it, or None.
        person_given: Whether the person was given.
        camera_given: Whether the camera was given.
    """

    path: str
    person: str | None
    camera: str | None
    person_given: bool = False
    camera_given: bool = False

    def __iter__(self) -> Iterator[str | None]:
        return iter((self.path, self.person, self.camera))


class _Listing(NamedTuple):
    """The files that one path gives. `problem` says why they have no people, if it is a folder."""

    path: Path
    files: list[File]
    problem: str | None = None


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
        labels: None takes people from names where that is beyond doubt. True takes them even from names
            that look like places or dates. False gives every image a deliberate "no person".
        person: The person in all the images. An empty text is a deliberate "no person".
        camera: The camera of all the images, likewise.
        pattern: How to read labels from the paths below each folder, such as "{camera}/{person}_*".

    Returns:
        The files, in the order of `paths` and by name within a folder.

    Raises:
        ReidError: If a path does not exist or holds no images, if a table or the pattern is wrong, or if
            `labels` is True and a folder's paths name no people.
    """
    given: dict[str, Any] = {}
    if (name := label_text(person)) is not None or labels is False:
        given |= {"person": name or None, "person_given": True}
    if (name := label_text(camera)) is not None:
        given |= {"camera": name or None, "camera_given": True}
    compiled = None if pattern is None else Pattern(pattern)
    guess = None if "person" in given else bool(labels)
    listings = _with_folders_as_people([_list_one(Path(path), compiled, guess) for path in paths], guess)
    _report_problems(listings, bool(labels))
    files: dict[str, File] = {}
    resolve = cache(os.path.realpath)  # a linked file keeps its own name, but a linked folder does not
    for listing in listings:
        for file in listing.files:
            folder, name = os.path.split(file.path)
            files.setdefault(f"{resolve(folder)}/{name}", replace(file, **given) if given else file)
    if len(files) > 1 or any(file.person or file.camera for file in files.values()):
        logger.info("%s", describe_reading([(f.path, f.person, f.camera) for f in files.values()]))
    return list(files.values())


def list_unlabelled(
    images: Images, pattern: str | None, bgr: bool, columns: tuple[str, ...] = ("path",)
) -> list[tuple[ImageSource, str | None]]:
    """List crops with the cameras that `index` would give them. A table needs only these `columns`."""

    def kind_of(item: Any) -> str:
        if not isinstance(item, str | os.PathLike):
            return "other"
        return "table" if Path(item).suffix.lower() in table.SUFFIXES and Path(item).is_file() else "path"

    found: list[tuple[ImageSource, str | None]] = []
    for kind, items in groupby(list_items(images), kind_of):
        if kind == "path":
            found += [(file.path, file.camera) for file in list_files(items, labels=False, pattern=pattern)]
        elif kind == "table":
            rows = (row for item in items for row in table.read_rows(Path(item).absolute(), columns))
            found += [(row.image, row.camera) for row in rows]
        else:
            found += zip(*list_with_cameras(list(items), bgr), strict=True)
    return found


def _somebody(person: str, path: str) -> str | None:
    return person if names_somebody(Record(person, None, Path(path).name, path)) else None


def _list_one(path: Path, pattern: Pattern | None, insist: bool | None) -> _Listing:
    """`insist` is None where no people are wanted from names."""
    if not path.exists():
        raise ReidError(f"{path} does not exist")
    if path.is_dir():
        return _list_folder(Folder(path), pattern, insist)
    if path.suffix.lower() in table.SUFFIXES:
        return _Listing(path, _list_table(path))
    if path.suffix.lower() == ".zip":
        raise ReidError(f"{path} is a zip file; unpack it, so that results can point to its images")
    file = File(str(path), None, find_cameras([path])[0])
    if pattern is None:
        return _Listing(path, [_by_known_layout(file)])
    # A single file has no folder for the pattern to start from, so the end of its path must fit.
    fields = Pattern(f"**/{pattern.text}").match(path.absolute().as_posix())
    if fields is None:
        logger.warning("the pattern does not fit %s", path)
    return _Listing(path, [_by_pattern(file, fields)])


def _list_table(path: Path) -> list[File]:
    return [
        File(str(row.image), _somebody(row.person, str(row.image)), row.camera, True, row.camera_given)
        for row in table.read_rows(path.absolute())
    ]


def _list_folder(tree: Folder, pattern: Pattern | None, insist: bool | None) -> _Listing:
    if not tree.images:
        raise ReidError(f"{tree.path} holds no images; expected files such as .jpg or .png")
    paths = [str(tree.source(name)) for name in tree.images]
    files = [File(p, None, camera) for p, camera in zip(paths, find_cameras(paths, tree.path), strict=True)]
    if pattern is not None:
        root, found = match_pattern(tree, pattern)
        fields = (found.get(name[len(root) :]) for name in tree.images)
        return _Listing(tree.path, list(map(_by_pattern, files, fields)))
    if insist is None:
        return _Listing(tree.path, files)
    try:
        dataset, person_doubt, camera_doubt = read_tree(tree)
        if person_doubt and not insist:
            raise UnclearLayout(person_doubt)
    except ReidError as error:
        if listed := _by_table_in(tree.path, files):
            return _Listing(tree.path, listed)
        return _Listing(tree.path, files, str(error))
    if camera_doubt:
        logger.warning("%s", camera_doubt)
    return _Listing(tree.path, _by_records(files, dataset.records))


def _by_records(files: Sequence[File], records: Iterable[Record]) -> list[File]:
    by_path = {str(record.source): record for record in records}
    labelled = []
    for file in files:
        if (record := by_path.get(file.path)) is None:
            labelled.append(_by_known_layout(file))
        else:
            camera = record.camera or (file.camera if file.camera != record.person.lower() else None)
            labelled.append(File(file.path, record.person if names_somebody(record) else None, camera))
    return labelled


def _by_known_layout(file: File) -> File:
    known = read_known(Path(file.path).absolute().parts)
    return File(file.path, _somebody(known[0], file.path), known[1]) if known else file


def _by_pattern(file: File, fields: dict[str, str] | None) -> File:
    if fields is None:
        return file
    person, camera = labels_of_fields(fields, Path(file.path).name)
    camera = camera if "camera" in fields else file.camera
    return File(file.path, _somebody(person, file.path), camera, "person" in fields, "camera" in fields)


def _by_table_in(folder: Path, files: Sequence[File]) -> list[File] | None:
    """The files with the labels of the folder's only table, if it has one that can be read."""
    if len(tables := tables_in(folder)) != 1:
        return None
    try:
        listed = {os.path.realpath(file.path): file for file in _list_table(tables[0])}
    except ReidError as error:
        logger.warning("%s", error)
        return None
    return [replace(listed.get(os.path.realpath(file.path), file), path=file.path) for file in files]


def _with_folders_as_people(listings: list[_Listing], insist: bool | None) -> list[_Listing]:
    """Several folders that name no people inside them may be people themselves, as in `crops/*`."""
    unread = [listing for listing in listings if listing.problem]
    folders = {Path(os.path.abspath(listing.path)) for listing in unread}  # noqa: PTH100
    if len(folders) < 2 or len({folder.parent for folder in folders}) > 1:
        return listings
    parent = min(folders).parent
    files = [file for listing in unread for file in listing.files]
    names = [Path(os.path.relpath(file.path, parent)).as_posix() for file in files]
    try:
        labels = read_plain([name.split("/") for name in names])
    except UnclearLayout:
        return listings
    records = [
        Record(*found, name, file.path)
        for found, name, file in zip(labels, names, files, strict=True)
        if found
    ]
    if not insist and doubts.doubt_about_people(list(filter(names_somebody, records)), parent.as_posix()):
        return listings
    labelled = iter(_by_records(files, records))
    return [
        _Listing(listing.path, [next(labelled) for _ in listing.files]) if listing.problem else listing
        for listing in listings
    ]


def _report_problems(listings: Sequence[_Listing], insist: bool) -> None:
    problems = [listing.problem for listing in listings if listing.problem]
    if problems and insist:
        raise UnclearLayout(problems[0])
    if problems:
        more = f" The same goes for {len(problems) - 1} more of the folders." if problems[1:] else ""
        logger.warning("No person is taken from the names: %s.%s", problems[0], more)
