"""Recognising how labelled data is laid out."""

import os
from pathlib import Path

from reid_zoo.data import table
from reid_zoo.data.folders import read_folders
from reid_zoo.data.labels import EXPECTED
from reid_zoo.data.records import Dataset
from reid_zoo.data.tree import Archive, Folder
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath


def open_dataset(path: StrPath) -> Dataset:
    """Open a benchmark as its owners ship it, a folder per person, Market-style names, or a CSV."""
    path = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (a link keeps its own name)
    if not path.exists():
        raise ReidError(f"{path} does not exist")
    if path.is_file() and path.suffix.lower() in table.SUFFIXES:
        return table.read_table(path)
    if path.is_file() and path.suffix.lower() != ".zip":
        raise ReidError(f"{path} is not labelled data; {EXPECTED}")
    tree = Folder(path) if path.is_dir() else Archive(path)
    if not tree.images:
        raise ReidError(f"{path} holds no images; {EXPECTED}")
    return read_folders(tree)
