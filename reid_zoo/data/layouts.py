"""Recognising how labelled data is laid out."""

import logging
import os
from pathlib import Path, PurePosixPath

from reid_zoo.data import cuhk03, msmt17, table
from reid_zoo.data.folders import read_folders
from reid_zoo.data.images import is_hidden
from reid_zoo.data.labels import EXPECTED
from reid_zoo.data.patterns import Pattern
from reid_zoo.data.records import Dataset, Record
from reid_zoo.data.tree import Archive, Folder, Tree, common_folder, open_tree
from reid_zoo.errors import ReidError, unknown_name
from reid_zoo.files import StrPath

logger = logging.getLogger(__name__)

CUHK03_BOXES = ("detected", "labeled")


def open_dataset(path: StrPath, variant: str | None = None, pattern: str | None = None) -> Dataset:
    """Open a benchmark as its owners ship it, a folder per person, Market-style names, or a CSV.

    `variant` chooses between CUHK03's "detected" boxes, which are the default, and its "labeled" ones.
    """
    if variant not in (None, *CUHK03_BOXES):
        raise unknown_name("variant", str(variant), CUHK03_BOXES)
    path = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 (a link keeps its name)
    if not path.exists():
        raise ReidError(f"{path} does not exist")
    if pattern is not None:
        tree, compiled = open_tree(path), Pattern(pattern)
        matches = ((name, compiled.match(name)) for name in tree.images)
        records = (Record(m["person"], m.get("camera"), n, tree.source(n)) for n, m in matches if m)
        return Dataset(tree.title(""), tuple(records))
    boxes = variant or CUHK03_BOXES[0]
    dataset = _open_folder(path, boxes) if path.is_dir() else _open_file(path, boxes)
    if not dataset.records:
        raise ReidError(f"{path} holds no labelled images; {EXPECTED}")
    if variant not in (None, dataset.variant):
        raise ReidError(f"{path} does not hold CUHK03's {variant} boxes")
    return dataset


def _open_file(path: Path, boxes: str) -> Dataset:
    suffix = path.suffix.lower()
    if suffix in table.SUFFIXES:
        return table.read_table(path)
    if suffix == ".zip":
        return _open_tree(Archive(path), boxes)
    if suffix == ".mat" and path.name.startswith(cuhk03.LISTS):
        return cuhk03.read_new_protocol(path)
    if suffix == ".mat":
        return cuhk03.read_classic(path, boxes)
    raise ReidError(f"{path} is not labelled data; {EXPECTED}")


def _open_folder(path: Path, boxes: str) -> Dataset:
    for place in cuhk03.PLACES:
        if (path / place).is_file():
            return cuhk03.read_classic(path / place, boxes)
    tables = sorted(file for file in path.glob("*.[cC][sS][vV]") if not is_hidden(file.name))
    try:
        dataset = _open_tree(Folder(path), boxes)
    except ReidError:
        if len(tables) != 1:
            raise
        return table.read_table(tables[0])
    if tables:
        logger.warning("labels come from the folders of %s; to use %s, give that file", path, tables[0].name)
    return dataset


def _open_tree(tree: Tree, boxes: str) -> Dataset:
    if not tree.images:
        advice = "unpack it first" if isinstance(tree, Archive) else EXPECTED
        raise ReidError(f"{tree.path} holds no images; {advice}")
    for folder in PurePosixPath(common_folder(tree.images), "image").parents:
        root = "".join(f"{part}/" for part in folder.parts)
        if tree.has(root + msmt17.MARKER):
            return msmt17.read_msmt17(tree, root)
    return read_folders(tree, boxes)
