"""Data laid out in folders: Market-1501, CUHK03-NP, and a user's own, split or not."""

import logging
import re
from dataclasses import replace

from reid_zoo.data.labels import clean, read_labels, warn_unlabelled
from reid_zoo.data.records import CUHK03_NP, JUNK, MARKET1501, Dataset, Record, Records
from reid_zoo.data.tree import Tree, common_folder
from reid_zoo.errors import ReidError

logger = logging.getLogger(__name__)

_TRAIN = ("bounding_box_train", "train", "training", "image_train")
_QUERY = ("query", "queries", "probe", "image_query")
_GALLERY = ("bounding_box_test", "gallery", "test", "testing", "image_test", "val", "valid", "validation")

# Many people give their own images Market's names, so it is known by one file from each of its folders.
_MARKET_FILES = ("0002_c1s1_000776_01.jpg", "0001_c4s6_000810_00.jpg", "1501_c6s4_001902_01.jpg")
_MARKET_DISTRACTOR = re.compile(r"0000_c\d+s\d+_\d+_\d+\.")
_CUHK03_TRAIN_SIZES = {7365: "detected", 7368: "labeled"}
_PUBLISHED_SIZES = {
    (MARKET1501, None): (12936, 3368, 15913),
    (CUHK03_NP, "detected"): (7365, 1400, 5332),
    (CUHK03_NP, "labeled"): (7368, 1400, 5328),
}


def read_folders(tree: Tree, boxes: str) -> Dataset:
    root = _find_root(tree)
    folders = _subfolders(tree, root)
    if {"detected", "labeled"} <= folders.keys():
        root = folders[boxes]
        folders = _subfolders(tree, root)
    roles = _find_roles(folders)
    is_split = any(roles)
    if not is_split:
        _refuse_nested_splits(tree, root)
        roles = [root, None, None]
    train, query, gallery = (() if role is None else _read_folder(tree, root, role) for role in roles)
    dataset = Dataset(
        clean(tree.title(root)),
        train=tuple(record for record in train if _is_somebody(record)),
        query=tuple(record for record in query if _is_somebody(record)),
        gallery=tuple(record for record in gallery if record.person != JUNK),
        junk=sum(record.person == JUNK for record in (*train, *gallery)),
    )
    if is_split and "gt_bbox" in folders:
        dataset = replace(dataset, hand_drawn=lambda: _read_folder(tree, root, folders["gt_bbox"]))
    dataset = _name_benchmark(dataset, f"{tree.path.as_posix()}/{root}")
    if is_split:
        _check_sizes(dataset)
    return dataset


def _find_root(tree: Tree) -> str:
    """The folder inside any enclosing ones, even if those hold a stray picture. Never `train` itself."""
    root = common_folder(tree.images)
    while len(folders := _subfolders(tree, root)) == 1:
        (only,) = folders.values()
        strays = [name for name in tree.under(root) if "/" not in name]
        if not strays or len(strays) >= len(tree.under(only)):
            break
        warn_unlabelled(strays, str(tree.path / root))
        root = only + common_folder(tree.under(only))
    outer, _, last = root.rstrip("/").rpartition("/")
    return (outer and f"{outer}/") if last.lower() in _TRAIN else root


def _subfolders(tree: Tree, root: str) -> dict[str, str]:
    names = {name.partition("/")[0] for name in tree.under(root) if "/" in name}
    return {name.lower(): f"{root}{name}/" for name in names}


def _find_roles(folders: dict[str, str]) -> list[str | None]:
    """The train, query and gallery folders, if these are not people who happen to be called Val or Test."""
    roles = [next((folders[n] for n in names if n in folders), None) for names in (_TRAIN, _QUERY, _GALLERY)]
    train, query, gallery = roles
    unmistakable = any(name.startswith("bounding_box_") for name in folders)
    is_split = unmistakable or (gallery and (train or query)) or (train and (query or len(folders) == 1))
    return roles if is_split else [None] * 3


def _refuse_nested_splits(tree: Tree, root: str) -> None:
    """Otherwise a folder of data sets would pass for a folder of people."""
    for folder in sorted({name.rpartition("/")[0] for name in tree.under(root)}):
        outer, *inner = folder.split("/")
        if any(name.lower() in (*_TRAIN, *_QUERY) for name in inner):
            raise ReidError(f"{tree.path / root} holds more than {outer}; give one data set's own folder")


def _read_folder(tree: Tree, root: str, folder: str) -> Records:
    labels = read_labels(tree.under(folder), str(tree.path / folder))
    return tuple(
        Record(person, camera, (folder + name)[len(root) :], tree.source(folder + name))
        for name, (person, camera) in labels.items()
    )


def _is_somebody(record: Record) -> bool:
    if record.person == "0000":
        return not _MARKET_DISTRACTOR.match(record.name.rpartition("/")[2])
    return record.person != JUNK


def _name_benchmark(dataset: Dataset, location: str) -> Dataset:
    names = [record.name for record in dataset.records]
    if any(name.endswith(_MARKET_FILES) for name in names):
        return replace(dataset, name=MARKET1501)
    if all(re.search(r"(^|/)\d{4}_c[12]_\d\d?\.\w+$", name) for name in names):
        variant = _CUHK03_TRAIN_SIZES.get(len(dataset.train))
        if variant or "cuhk03" in location.lower():
            stated = dataset.name if dataset.name in _CUHK03_TRAIN_SIZES.values() else None
            return replace(dataset, name=CUHK03_NP, variant=variant or stated)
    return dataset


def _check_sizes(dataset: Dataset) -> None:
    published = _PUBLISHED_SIZES.get((dataset.name, dataset.variant), ())
    for (role, records), expected in zip(dataset.roles().items(), published, strict=False):
        if (found := len(records)) not in (0, expected):
            message = "this copy of %s has %d %s images, not %d, so results will differ from published ones"
            logger.warning(message, dataset.name, found, role, expected)
