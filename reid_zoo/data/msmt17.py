"""MSMT17, whose four lists name the images of each role."""

from reid_zoo.data.records import MSMT17, Dataset, Record, Records
from reid_zoo.data.tree import Tree
from reid_zoo.errors import ReidError

MARKER = "list_train.txt"

_FOLDERS = {"V1": ("train", "test"), "V2": ("mask_train_v2", "mask_test_v2")}


def read_msmt17(tree: Tree, root: str) -> Dataset:
    """Training takes the validation list too, which makes the published 32,621 images."""
    version = "V2" if any(tree.under(f"{root}{folder}/") for folder in _FOLDERS["V2"]) else "V1"
    train, test = _FOLDERS[version]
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
