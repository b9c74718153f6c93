"""A CSV of path, person and optionally camera and split, as spreadsheets save it."""

import csv
import io
import logging
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from reid_zoo.data.cameras import camera_in, camera_name
from reid_zoo.data.labels import clean
from reid_zoo.data.records import JUNK, Dataset, Record
from reid_zoo.data.tree import common_folder
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath, staged_private

logger = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".txt")

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 30
_HEADINGS = {  # in order of preference, without spaces and punctuation
    "path": ("path", "imagepath", "imgpath", "filepath", "file", "filename", "imagename", "image", "img"),
    "person": ("person", "personid", "pid", "identity", "personname", "label", "id", "name"),
    "camera": ("camera", "cameraid", "cam", "camid", "cameraname"),
    "split": ("split",),
}
_ROLES = {"train": "train", "query": "query", "gallery": "gallery", "test": "gallery", "val": "gallery"}
_MISSING = ("", "n/a", "#n/a", "null", "-")
_NO_CAMERA = (*_MISSING, "na", "nan", "none")  # Na and Nan are people's names as well

# A spreadsheet would run a cell that starts with one of these, unless a quote stands before it.
_FORMULA = re.compile(r"'*[=+\-@]")

Row = tuple[int, list[str]]


def read_table(path: Path) -> Dataset:
    """Paths are relative to the file. Without a camera column, cameras come from the images' names."""
    rows: dict[Path, tuple[int, tuple[str, str | None, str]]] = {}
    unlabelled = junk = 0
    for line, cells in _read_cells(path, ("path", "person")):
        where, person = f"{path}, line {line}", clean(cells["person"])
        if person == JUNK:
            junk += 1
        elif person.lower() in _MISSING:
            unlabelled += 1
        else:
            image = _find_image(path.parent, cells["path"], where)
            labels = person, _camera(cells, image), _role(cells, where)
            first_line, first_labels = rows.setdefault(image, (line, labels))
            if labels != first_labels:
                raise ReidError(f"{where}: {cells['path']} has other labels on line {first_line}; keep one")
    if not rows:
        raise ReidError(f"{path} has no row with both a path and a person")
    if unlabelled:
        logger.warning("%s: left out %d rows that name no person", path, unlabelled)
    _check_leading_zeros(path, {labels[0] for _, labels in rows.values()})
    root = common_folder([image.as_posix() for image in rows])
    roles: dict[str, list[Record]] = {"train": [], "query": [], "gallery": []}
    for image in sorted(rows, key=Path.as_posix):
        person, camera, role = rows[image][1]
        roles[role].append(Record(person, camera, image.as_posix()[len(root) :], image))
    train, query, gallery = map(tuple, roles.values())
    return Dataset(clean(Path(root).name) or path.stem, train, query, gallery, junk)


def read_cameras(path: Path) -> dict[Path, str | None]:
    """Each image of a CSV of path and camera, with its camera. People are not needed."""
    cameras: dict[Path, str | None] = {}
    for line, cells in _read_cells(path, ("path", "camera")):
        where = f"{path}, line {line}"
        image = _find_image(path.parent, cells["path"], where)
        if cameras.setdefault(image, camera := _camera(cells, image)) != camera:
            raise ReidError(f"{where}: {cells['path']} has another camera on an earlier line; keep one")
    if not cameras:
        raise ReidError(f"{path} lists no images")
    return dict(sorted(cameras.items()))


def write_table(dataset: Dataset, path: StrPath) -> None:
    """Write a CSV that `open_dataset` reads back with the same split. No image is copied."""
    folder = Path(path).absolute().parent
    with staged_private(path) as staging, staging.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_HEADINGS)
        for role, records in dataset.roles().items():
            for record in records:
                if not isinstance(record.source, str | os.PathLike):
                    raise ReidError(f"a CSV cannot point at {record.name} inside an archive; unpack it first")
                image = Path(record.source).absolute()
                inside = image.relative_to(folder) if image.is_relative_to(folder) else image
                cells = inside.as_posix(), record.person, record.camera or "", role
                writer.writerow(f"'{cell}" if _FORMULA.match(cell) else cell for cell in cells)


def _read_cells(path: Path, needed: tuple[str, ...]) -> Iterator[tuple[int, dict[str, str]]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ReidError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    try:
        header, rows = _find_header(text, path, needed)
        columns = _columns(header)
        for line, row in rows:
            if any(row[len(header) :]):
                raise ReidError(
                    f"{path}, line {line}: it has more cells than the header; quote any with commas"
                )
            cells = {
                name: _unquote(row[index]) if index < len(row) else "" for name, index in columns.items()
            }
            if any("\n" in cell for cell in cells.values()):
                raise ReidError(f"{path}, line {line}: a cell runs over several lines; is a quote left open?")
            if row != header:  # it repeats where files were joined
                yield line, cells
    except csv.Error as error:
        raise ReidError(f"{path} cannot be read as a CSV: {error}") from error


def _find_header(text: str, path: Path, needed: tuple[str, ...]) -> tuple[list[str], Iterator[Row]]:
    """The right delimiter is the one that shows a header or, failing that, an image in the first cell."""
    for delimiter in _DELIMITERS:
        for _, row in islice(rows := _rows(text, delimiter), _TITLE_ROWS):
            if set(needed) <= _columns(row).keys():
                return row, rows
    for delimiter in _DELIMITERS:
        for _, row in islice(_rows(text, delimiter), 1):
            header = list(_HEADINGS)[: len(row)]
            if len(row) <= 3 and set(needed) <= set(header) and _locate(path.parent, row[0]):
                return header, _rows(text, delimiter)
    raise ReidError(f"{path} has no columns called {' and '.join(needed)}; name them in its first row")


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _columns(row: list[str]) -> dict[str, int]:
    keys = [re.sub(r"[\W_]", "", cell).lower() for cell in row]
    return {column: keys.index(n) for column, names in _HEADINGS.items() for n in names[::-1] if n in keys}


def _unquote(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _locate(folder: Path, cell: str) -> Path | None:
    forms = (unicodedata.normalize(form, cell) for form in ("NFC", "NFD"))
    for spelling in (cell, *forms):
        image = Path(os.path.normpath(folder / spelling.replace("\\", "/")))
        if os.path.isfile(image):  # noqa: PTH113 (unlike Path's, it says no to a name that is too long)
            return image
    return None


def _find_image(folder: Path, cell: str, where: str) -> Path:
    if image := _locate(folder, cell):
        return image
    raise ReidError(f"{where}: there is no image {cell!r}; paths are absolute, or relative to {folder}")


def _camera(cells: dict[str, str], image: Path) -> str | None:
    if "camera" not in cells:
        return camera_in((image.name, image.parent.name))
    camera = clean(cells["camera"])
    with suppress(ValueError, OverflowError):
        if (number := float(camera)) == int(number):  # pandas writes 1.0 in a column with an empty cell
            camera = str(int(number))
    return None if camera.lower() in _NO_CAMERA else camera_name(camera)


def _role(cells: dict[str, str], where: str) -> str:
    if role := _ROLES.get(cells.get("split", "train").lower()):
        return role
    raise ReidError(f"{where}: the split is {cells['split']!r}; expected train, query or gallery")


def _check_leading_zeros(path: Path, people: set[str]) -> None:
    """A spreadsheet turns 007 into 7, but these may as well be two people."""
    numbers: dict[str, str] = {}
    for person in sorted(filter(str.isdecimal, people)):
        if (twin := numbers.setdefault(person.lstrip("0"), person)) != person:
            logger.warning("%s: %s and %s count as two people", path, twin, person)
            return
