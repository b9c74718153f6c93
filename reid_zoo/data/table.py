"""A CSV of path, person and optionally camera and split, as spreadsheets save it."""

import csv
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path

from reid_zoo.data.cameras import find_cameras
from reid_zoo.data.labels import clean
from reid_zoo.data.records import JUNK, Dataset, Record
from reid_zoo.errors import ReidError

SUFFIXES = (".csv", ".tsv", ".txt")

_HEADINGS = {
    "path": ("path", "imagepath", "imgpath", "filepath", "file", "filename", "image", "img"),
    "person": ("person", "personid", "pid", "identity", "label", "id", "name"),
    "camera": ("camera", "cameraid", "cam", "camid"),
    "split": ("split",),
}
_ROLES = {"": "train", "train": "train", "query": "query", "gallery": "gallery", "test": "gallery"}


def read_table(path: Path) -> Dataset:
    roles: dict[str, list[Record]] = {"train": [], "query": [], "gallery": []}
    for line, cells in _rows(path):
        image = Path(os.path.normpath(path.parent / cells["path"].replace("\\", "/")))
        if not image.is_file():
            raise ReidError(f"{path}, line {line}: there is no file {image}")
        camera = cells["camera"] or None if "camera" in cells else find_cameras([image])[0]
        if cells["person"] != JUNK:
            record = Record(clean(cells["person"]), camera, cells["path"], image)
            roles[_ROLES[cells.get("split", "").lower()]].append(record)
    return Dataset(path.stem, *(tuple(records) for records in roles.values()))


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    text = path.read_text(encoding="utf-8-sig")
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            keys = [re.sub(r"[\W_]", "", cell).lower() for cell in row]
            columns = {c: keys.index(n) for c, names in _HEADINGS.items() for n in names[::-1] if n in keys}
            if {"path", "person"} <= columns.keys():
                for row in reader:
                    if any(row):
                        yield reader.line_num, {c: row[i].strip() for c, i in columns.items()}
                return
    raise ReidError(f"{path} has no header; its first row should be path,person,camera")
