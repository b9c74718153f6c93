"""Recognising Market-1501, CUHK03-NP and MSMT17 in folders, and reading MSMT17's lists."""

import logging
import re
from dataclasses import replace

from reid_zoo.data.known_layouts import MSMT17_NAMES
from reid_zoo.data.records import (
    CUHK03_NP,
    MARKET1501,
    MSMT17,
    Dataset,
    Record,
    Records,
    names_somebody,
    people_of,
)
from reid_zoo.data.tree import Tree
from reid_zoo.errors import ReidError

logger = logging.getLogger(__name__)

# Many people give their own images Market's names, so it is known by one file from each of its folders.
MARKET_FILES = ("0002_c1s1_000776_01.jpg", "0001_c4s6_000810_00.jpg", "1501_c6s4_001902_01.jpg")
CUHK03_NP_NAME = re.compile(r"(?:^|/)(\d{4})_c[12]_\d\d?\.\w+$")
MSMT17_MARKER = "list_train.txt"

_CUHK03_TRAIN_SIZES = {7365: "detected", 7368: "labeled"}
_MSMT17_FOLDERS = {"V1": ("train", "test"), "V2": ("mask_train_v2", "mask_test_v2")}
_PUBLISHED_SIZES = {
    (MARKET1501, None): (12936, 3368, 15913),
    (CUHK03_NP, "detected"): (7365, 1400, 5332),
    (CUHK03_NP, "labeled"): (7368, 1400, 5328),
}


def name_benchmark(dataset: Dataset, location: str) -> Dataset:
    """The data set under its benchmark's name, if it is one. `location` is its folder."""
    names = [record.name for record in dataset.records]
    if any(name.endswith(MARKET_FILES) for name in names):
        return replace(dataset, name=MARKET1501)
    if all(map(CUHK03_NP_NAME.search, names)):
        variant = _CUHK03_TRAIN_SIZES.get(len(dataset.train))
        if variant or "cuhk03" in location.lower():
            stated = dataset.name if dataset.name in _CUHK03_TRAIN_SIZES.values() else None
            return replace(dataset, name=CUHK03_NP, variant=variant or stated)
    if names and ("msmt" in dataset.name.lower() or MSMT17_NAMES.match(names[0].split("/"))):
        dataset = separate_sides(dataset)
        if all(person.startswith(("train-", "test-")) for person in people_of(dataset.records)):
            return replace(dataset, name=MSMT17)
    return dataset


def separate_sides(dataset: Dataset) -> Dataset:
    """Tell training from test people where each side has been numbered on its own."""
    shared = set(people_of(dataset.train)).intersection(people_of((*dataset.query, *dataset.gallery)))
    if not any(map(str.isdecimal, shared)):
        return dataset

    def on_side(side: str, records: Records) -> Records:
        return tuple(replace(r, person=f"{side}-{r.person}") if names_somebody(r) else r for r in records)

    query, gallery = (on_side("test", records) for records in (dataset.query, dataset.gallery))
    return replace(dataset, train=on_side("train", dataset.train), query=query, gallery=gallery)


def check_sizes(dataset: Dataset) -> None:
    """Warn if a copy of a benchmark has other numbers of images than were published."""
    published = _PUBLISHED_SIZES.get((dataset.name, dataset.variant), ())
    for (role, records), expected in zip(dataset.roles().items(), published, strict=False):
        if (found := len(records)) not in (0, expected):
            message = "this copy of %s has %d %s images, not %d, so results will differ from published ones"
            logger.warning(message, dataset.name, found, role, expected)


def has_msmt17_names(tree: Tree) -> bool:
    """Other data sets have a `list_train.txt` too."""
    return any(MSMT17_NAMES.match(name.split("/")) for name in tree.images)


def read_msmt17(tree: Tree, root: str) -> Dataset:
    """Training takes the validation list too, which makes the published 32,621 images."""
    version = "V2" if any(tree.under(f"{root}{folder}/") for folder in _MSMT17_FOLDERS["V2"]) else "V1"
    train, test = _MSMT17_FOLDERS[version]
    return Dataset(
        MSMT17,
        train=_read_list(tree, root, "train", train, "train") + _read_list(tree, root, "val", train, "train"),
        query=_read_list(tree, root, "query", test, "test"),
        gallery=_read_list(tree, root, "gallery", test, "test"),
        variant=version,
    )


def _read_list(tree: Tree, root: str, role: str, folder: str, side: str) -> Records:
    """Training and test people are both numbered from 0, so `side` goes in front of the number."""
    listing = f"{root}list_{role}.txt"
    present = set(tree.under(f"{root}{folder}/"))
    if not present or not tree.has(listing):
        return ()
    records = []
    for number, line in enumerate(tree.read(listing).decode("utf-8-sig", "replace").splitlines(), 1):
        if not line.strip():
            continue
        where = f"{tree.path / listing}, line {number}"
        try:
            name, label = line.split()
            person, camera = int(label), int(name.rpartition("/")[2].split("_")[2])
        except (ValueError, IndexError) as error:
            raise ReidError(
                f"{where}: expected a line like 0000/0000_000_01_0303morning_0015_0.jpg 0"
            ) from error
        if name not in present:
            raise ReidError(f"{where}: there is no image {folder}/{name}")
        source = tree.source(f"{root}{folder}/{name}")
        records.append(Record(f"{side}-{person:04d}", f"c{camera}", f"{folder}/{name}", source))
    return tuple(records)
