"""Labels from where images lie and what they are called: by a pattern, a known layout or a plain one."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from reid_zoo.data import benchmarks, doubts
from reid_zoo.data.cameras import camera_in, camera_name, is_camera, person_before_camera, search_camera
from reid_zoo.data.known_layouts import EDITIONS, PersonAndCamera, find_layout
from reid_zoo.data.labels import ROLE_NAMES, clean, is_junk, is_unnamed, role_of
from reid_zoo.data.patterns import Pattern
from reid_zoo.data.records import (
    BENCHMARKS,
    Dataset,
    Record,
    Records,
    build_dataset,
    counted,
    names_somebody,
    warn_unlabelled,
)
from reid_zoo.data.tree import Tree, common_folder
from reid_zoo.errors import ReidError

logger = logging.getLogger(__name__)

Paths = Sequence[Sequence[str]]
"""Each path as its folders' names and then its file's."""


class UnclearLayout(ReidError):
    """The paths can be read in several ways, or in none."""


class Reading(NamedTuple):
    """A data set, and a message for people and for cameras if those were guessed and may be wrong."""

    dataset: Dataset
    person_doubt: str | None = None
    camera_doubt: str | None = None


def read_folders(tree: Tree, boxes: str) -> Reading:
    """Read a known or a plain layout, split or not. `boxes` chooses between CUHK03's editions."""
    root = _find_root(tree, boxes)
    folders = _subfolders(tree, root)
    roles = _find_roles(folders)
    location = f"{tree.path.as_posix()}/{root}".rstrip("/")
    try:
        if not roles:
            _refuse_nested_splits(tree, root)
        read = {role: _read_folder(tree, root, folder) for role, folder in (roles or {"train": root}).items()}
    except UnclearLayout as error:
        raise UnclearLayout(_cannot_tell(tree, str(error))) from None
    dataset = build_dataset(clean(tree.title(root)), {role: read[role][0] for role in read}, tree.path)
    dataset = benchmarks.name_benchmark(dataset, location)
    if roles:
        benchmarks.check_sizes(dataset)
        if "gt_bbox" in folders:
            dataset = replace(dataset, hand_drawn=lambda: _read_folder(tree, root, folders["gt_bbox"])[0])
    if dataset.name in BENCHMARKS:  # a benchmark's names are beyond doubt
        return Reading(dataset)
    guessed = [
        record
        for role, records in dataset.roles().items()
        if records and read[role][1]
        for record in records
        if names_somebody(record)
    ]
    reading = Reading(dataset)
    if cause := doubts.doubt_about_people(guessed, location):
        return reading._replace(person_doubt=_cannot_tell(tree, cause))
    if doubt := doubts.doubt_about_cameras(guessed):
        cause, pattern = doubt
        without = pattern.rpartition("/")[0] + "/*"
        advice = f'pass --pattern "{pattern}" if it is, and --pattern "{without}" if it is not'
        return reading._replace(camera_doubt=f"cannot tell the cameras in {tree.path}: {cause}; {advice}")
    return reading


def match_pattern(tree: Tree, pattern: Pattern) -> tuple[str, dict[str, dict[str, str]]]:
    """The folder that a pattern starts from, and the fields of each image below it that fits.

    That folder is the tree's own or, if nothing fits there, one of those that enclose all the images.
    """
    enclosing = common_folder(tree.images).split("/")[:-1]
    for depth in range(len(enclosing) + 1):
        root = "".join(f"{name}/" for name in enclosing[:depth])
        matches = {name: pattern.match(name) for name in tree.under(root)}
        if found := {name: fields for name, fields in matches.items() if fields}:
            if others := [name for name in matches if name not in found]:
                message = "%s: the pattern does not fit %s, such as %r"
                logger.warning(message, tree.path, counted(len(others), "image"), others[0])
            return root, found
    raise ReidError(
        f"the pattern {pattern.text!r} fits no image below {tree.path}, such as {tree.images[0]!r}; "
        + doubts.advise(tree.images)
    )


def labels_of_fields(fields: dict[str, str], name: str) -> PersonAndCamera:
    """The person, or "", and the camera. Without a camera field, the rest of the path may name one."""
    if "camera" in fields:
        camera = clean(fields["camera"])
        return clean(fields.get("person", "")), None if is_unnamed(camera) else camera_name(camera)
    rest = [part for part in name.split("/") if part != fields.get("person")]
    return clean(fields.get("person", "")), camera_in(rest)


def read_pattern(tree: Tree, pattern: Pattern) -> Dataset:
    """Read a data set whose labels the user's pattern picks out of the paths."""
    if "person" not in pattern.fields:
        raise ReidError(f"the pattern {pattern.text!r} has no {{person}}, and labelled data needs one")
    root, found = match_pattern(tree, pattern)
    splits = _find_splits({fields["split"].lower() for fields in found.values() if "split" in fields})
    roles: dict[str, list[Record]] = {}
    unread = set()
    for name, fields in found.items():
        if role := splits.get(fields["split"].lower()) if "split" in fields else "train":
            record = Record(*labels_of_fields(fields, name), name, tree.source(root + name))
            roles.setdefault(role, []).append(record)
        else:
            unread.add(fields["split"])
    if not roles:
        raise ReidError(
            f"{tree.path}: the pattern's split is {min(unread)!r}; expected train, query or gallery"
        )
    if unread:
        logger.warning("%s: these splits are not read: %s", tree.path, ", ".join(map(repr, sorted(unread))))
    title = clean(tree.title(root + common_folder(list(found))))
    return benchmarks.name_benchmark(build_dataset(title, roles, tree.path), f"{tree.path.as_posix()}/{root}")


def _cannot_tell(tree: Tree, cause: str) -> str:
    return f"cannot tell who is in {tree.path}: {cause}; {doubts.advise(tree.images)}"


def _find_root(tree: Tree, boxes: str) -> str:
    """The folder inside any enclosing ones, even if those hold a stray picture. Never `train` itself."""
    root = common_folder(tree.images)
    while len(folders := _subfolders(tree, root)) == 1:
        (only,) = folders.values()
        strays = [name for name in tree.under(root) if "/" not in name]
        if not strays or len(strays) >= len(tree.under(only)):
            break
        warn_unlabelled(strays, tree.path / root)
        root = only + common_folder(tree.under(only))
    for prefix in ("", "images_"):
        if {f"{prefix}detected", f"{prefix}labeled"} <= folders.keys():
            return folders[prefix + boxes]
    for edition in EDITIONS:
        if set(edition) == folders.keys():
            return folders[edition[0]]
    outer, _, last = root.rstrip("/").rpartition("/")
    return (outer and f"{outer}/") if last.lower() in ROLE_NAMES["train"] else root


def _subfolders(tree: Tree, root: str) -> dict[str, str]:
    names = {name.partition("/")[0] for name in tree.under(root) if "/" in name}
    return {name.lower(): f"{root}{name}/" for name in names}


def _find_splits(names: set[str]) -> dict[str, str]:
    """At most one of these names for each role: a usual one, or else the only one that speaks of it."""
    splits = {}
    for role, usual in ROLE_NAMES.items():
        speaking = [name for name in names if role_of(name) == role and not name[-2:].isdecimal()]
        for name in [name for name in usual if name in names][:1] or (speaking if len(speaking) == 1 else ()):
            splits[name] = role
    return splits


def _find_roles(folders: dict[str, str]) -> dict[str, str]:
    """The train, query and gallery folders, if these are not people who happen to be called Val or Test."""
    roles = {role: folders[name] for name, role in _find_splits(set(folders)).items()}
    unmistakable = any(name.startswith("bounding_box_") for name in folders)
    return roles if unmistakable or len(roles) > 1 or ("train" in roles and len(folders) == 1) else {}


def _refuse_nested_splits(tree: Tree, root: str) -> None:
    """Otherwise a folder of data sets would pass for a folder of people."""
    for folder in sorted({name.rpartition("/")[0] for name in tree.under(root)}):
        outer, *inner = folder.split("/")
        if any(name.lower() in (*ROLE_NAMES["train"], *ROLE_NAMES["query"]) for name in inner):
            raise UnclearLayout(f"{outer!r} has a split of its own, so give one data set's own folder")


def _read_folder(tree: Tree, root: str, folder: str) -> tuple[Records, bool]:
    """The records of one folder, and whether their labels are a guess."""
    names = tree.under(folder)
    paths = [name.split("/") for name in names]
    known = _read_known(paths, (tree.path / folder).parts[-3:])
    labels = known or read_plain(paths)
    warn_unlabelled(
        [name for name, found in zip(names, labels, strict=True) if not found], tree.path / folder
    )
    records = tuple(
        Record(*found, (folder + name)[len(root) :], tree.source(folder + name))
        for name, found in zip(names, labels, strict=True)
        if found
    )
    return records, not known


def _read_known(paths: Paths, above: Sequence[str]) -> list[PersonAndCamera | None] | None:
    """The labels by a known layout, unless somebody has sorted its files into people's folders since."""
    whole = [(*above, *parts) for parts in paths]
    if not (layout := find_layout(whole)):
        return None
    labels = [layout.read(full) or person_before_camera(full[-1]) for full in whole]
    pairs = {(parts[0], found[0]) for parts, found in zip(paths, labels, strict=True) if found and parts[1:]}
    folders = {folder for folder, person in pairs if not (person.endswith(folder) or is_junk(person))}
    if layout.folders or not folders or all(map(is_camera, folders)) or doubts.unlike_people(folders):
        return labels
    if len(pairs) > len({folder for folder, _ in pairs}):
        raise UnclearLayout(f"the folder {min(folders)!r} may be a person, or the files may name theirs")
    return None


def read_plain(paths: Paths) -> list[PersonAndCamera | None]:
    """Each path's labels by the plain layouts: a folder per person, or names such as `ann_c2_0017.jpg`.

    Raises:
        UnclearLayout: If the paths follow none of these.
    """
    nested = [parts for parts in paths if len(parts) > 1]
    if 2 * len(nested) < len(paths):
        labels = [person_before_camera(parts[0]) if len(parts) == 1 else None for parts in paths]
        if 2 * labels.count(None) >= len(labels):
            raise UnclearLayout(f"{paths[labels.index(None)][-1]!r} names no person")
        return labels
    # People may be called C1 and C2 as well, but then the cameras inside their folders differ.
    if all(is_camera(parts[0]) and camera_in(parts[1:]) in (None, camera_in(parts[:1])) for parts in nested):
        inside = iter(read_plain([parts[1:] for parts in nested]))
        labels = [next(inside) if len(parts) > 1 else None for parts in paths]
        return [
            found and (found[0], camera_in(parts[:1])) for parts, found in zip(paths, labels, strict=True)
        ]
    by_folder = _subfolders_are_cameras(nested)
    return [
        None
        if len(parts) == 1
        else (
            clean(parts[0]),
            camera_name(clean(parts[1])) if by_folder and parts[2:] else camera_in(parts[1:]),
        )
        for parts in paths
    ]


def _subfolders_are_cameras(paths: Paths) -> bool:
    """Whether folders such as `ann/lobby` name cameras. Raises if the inner ones could be the people."""
    folders = {tuple(parts[:-1]) for parts in paths if len(parts) > 2}
    below = {(first, *(name for name in rest if not search_camera(name))) for first, *rest in folders}
    pairs = {(names[0], names[1]) for names in below if names[1:]}
    if not pairs:
        return False
    outer, inner = ({pair[level] for pair in pairs} for level in (0, 1))
    recurring = len(inner) < len(pairs)
    rivals = sorted(
        (names[0], name) for names in below for name in names[2:] if not doubts.is_no_person(name)
    )
    inner_are_no_people = all(map(doubts.is_no_person, inner)) or (recurring and 1 < len(inner) < len(outer))
    if doubts.unlike_people(outer) or not inner_are_no_people or not doubts.CLASS_OF_PEOPLE.isdisjoint(inner):
        rivals += sorted(pairs)
    if rivals:
        raise UnclearLayout("the person may be the folder {!r}, or {!r} inside it".format(*rivals[0]))
    return recurring and not any(camera_in(parts[1:]) for parts in paths)
