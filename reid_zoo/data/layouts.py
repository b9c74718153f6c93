"""Opening labelled data, whatever its layout."""

import logging
import os
from pathlib import Path, PurePosixPath

from reid_zoo.data import benchmarks, cuhk03, table
from reid_zoo.data.folders import Reading, UnclearLayout, read_folders, read_pattern
from reid_zoo.data.images import is_hidden
from reid_zoo.data.patterns import Pattern
from reid_zoo.data.records import Dataset, describe_reading, is_distractor
from reid_zoo.data.tree import Archive, Tree, common_folder, open_tree
from reid_zoo.errors import ReidError, unknown_name
from reid_zoo.files import StrPath

logger = logging.getLogger(__name__)

CUHK03_BOXES = ("detected", "labeled")

_EXPECTED = "expected a folder per person, names such as 0001_c1_x.jpg, or a CSV of path, person, camera"


def open_dataset(path: StrPath, variant: str | None = None, pattern: str | None = None) -> Dataset:
    """Open labelled images, and log how their labels were read.

    Args:
        path: A public data set as its owners ship it, a folder per person, a zip file of either, a CSV, a
            list file or torchreid's `splits.json`.
        variant: CUHK03's "detected" boxes, which are the default, or its "labeled" ones.
        pattern: How to read the paths below `path` in any other layout, such as "{camera}/{person}_*".

    Returns:
        The records by role. Data with no split of its own is all in `train`.

    Raises:
        ReidError: If the labels cannot be read, or could be read in more than one way. The message then
            suggests a pattern.

    Example:
        >>> open_dataset("site", pattern="{camera}/{person}_*").train[0]
        Record(person='ann', camera='lobby', name='lobby/ann_0017.jpg')
    """
    if variant not in (None, *CUHK03_BOXES):
        raise unknown_name("variant", str(variant), CUHK03_BOXES)
    path = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 (a link keeps its name)
    if not path.exists():
        raise ReidError(f"{path} does not exist")
    dataset, person_doubt, camera_doubt = _read(path, variant or CUHK03_BOXES[0], pattern)
    if doubt := person_doubt or camera_doubt:
        raise UnclearLayout(doubt)
    if not dataset.records:
        raise ReidError(f"{path} holds no labelled images; {_EXPECTED}")
    if variant not in (None, dataset.variant):
        raise ReidError(f"{path} does not hold CUHK03's {variant} boxes")
    if logger.isEnabledFor(logging.INFO):
        labels = [(r.name, None if is_distractor(r) else r.person, r.camera) for r in dataset.records]
        logger.info("%s", describe_reading(labels))
    return dataset


def _read(path: Path, boxes: str, pattern: str | None) -> Reading:
    suffix = path.suffix.lower()
    if pattern is not None:
        if not path.is_dir() and suffix != ".zip":
            raise ReidError(f"a pattern reads the paths in a folder or a zip file, and {path} is neither")
        compiled = Pattern(pattern)
        return Reading(read_pattern(_with_images(open_tree(path)), compiled))
    for place in cuhk03.PLACES:
        if (path / place).is_file():
            return Reading(cuhk03.read_classic(path / place, boxes))
    if path.is_dir() or suffix == ".zip":
        return _read_tree_or_its_table(open_tree(path), boxes)
    if suffix in table.SUFFIXES:
        return Reading(table.read_table(path))
    if suffix == ".mat" and path.name.startswith(cuhk03.LISTS):
        return Reading(cuhk03.read_new_protocol(path))
    if suffix == ".mat":
        return Reading(cuhk03.read_classic(path, boxes))
    raise ReidError(f"{path} is not labelled data; {_EXPECTED}")


def _read_tree_or_its_table(tree: Tree, boxes: str) -> Reading:
    tables = tables_in(tree.path)
    try:
        reading = read_tree(tree, boxes)
        if len(tables) == 1 and (doubt := reading.person_doubt):
            raise UnclearLayout(doubt)
    except ReidError as error:
        if len(tables) != 1:
            raise
        try:
            return Reading(table.read_table(tables[0]))
        except ReidError as second:
            raise ReidError(f"{second}. Without that file, {error}") from second
    if tables:
        message = "labels come from the folders of %s; to use %s, give that file"
        logger.warning(message, tree.path, tables[0].name)
    return reading


def tables_in(folder: Path) -> list[Path]:
    """The files that may label a folder's images where their paths do not."""
    files = [*folder.glob("*.[cC][sS][vV]"), *folder.glob("splits.json")] if folder.is_dir() else []
    return sorted(file for file in files if not is_hidden(file.name))


def read_tree(tree: Tree, boxes: str = CUHK03_BOXES[0]) -> Reading:
    """The labels that a folder's or a zip file's own layout gives."""
    for folder in PurePosixPath(common_folder(_with_images(tree).images), "image").parents:
        root = "".join(f"{part}/" for part in folder.parts)
        if tree.has(root + benchmarks.MSMT17_MARKER) and benchmarks.has_msmt17_names(tree):
            return Reading(benchmarks.read_msmt17(tree, root))
    return read_folders(tree, boxes)


def _with_images(tree: Tree) -> Tree:
    if not tree.images:
        advice = "unpack it first" if isinstance(tree, Archive) else _EXPECTED
        raise ReidError(f"{tree.path} holds no images; {advice}")
    return tree
