"""Files that list images with their labels: a CSV, a plain list, or torchreid's `splits.json`."""

import csv
import io
import json
import logging
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from reid_zoo.data.benchmarks import separate_sides
from reid_zoo.data.cameras import camera_in, camera_name, is_camera
from reid_zoo.data.images import SUFFIXES as IMAGE_SUFFIXES
from reid_zoo.data.images import is_image_name
from reid_zoo.data.known_layouts import read_known
from reid_zoo.data.labels import ROLE_NAMES, clean, is_junk, is_unnamed, label_text, role_of
from reid_zoo.data.records import Dataset, Record, build_dataset
from reid_zoo.data.spreadsheets import from_cell, write_csv
from reid_zoo.data.tree import common_folder
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath

logger = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".txt", ".list", ".lst", ".json")

_DELIMITERS = ",;\t| "
_TITLE_ROWS = 30
_HEADINGS = {  # in order of preference, without spaces and punctuation
    "path": (
        *("path", "imagepath", "imgpath", "filepath", "file", "filename", "imagename", "image", "img"),
        *("imgname", "imagefile", "fname"),
    ),
    "person": ("person", "personid", "pid", "identity", "personname", "label", "id", "name"),
    "camera": ("camera", "cameraid", "cam", "camid", "cameraname", "cid"),
    "split": ("split",),
}
_SPLIT_NAMES = {name for names in ROLE_NAMES.values() for name in names}
_FEW_PEOPLE = 6  # so few labels could as well be cameras

# The unquoted path, perhaps with spaces in it, that starts a line of a list.
_LEADING_PATH = re.compile(
    rf"""^ *+([^"\n]+?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))(?= )""", re.I | re.M
)

Line = tuple[int, list[str]]


class Row(NamedTuple):
    """One listed image. `person` is "" where the file names none."""

    image: Path
    person: str
    camera: str | None
    role: str
    camera_given: bool


def read_rows(path: Path, needed: tuple[str, ...] = ("path", "person")) -> list[Row]:
    """Each image of a table, sorted by path. Without a camera column, cameras come from the images' names.

    Args:
        path: The table. Its paths are absolute, or relative to it.
        needed: The columns that it must have.

    Raises:
        ReidError: If a column is missing, a labelled image is, or an image is labelled in two ways.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ReidError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    listed = _read_json(text, path) if path.suffix.lower() == ".json" else _read_cells(text, path, needed)
    rows: dict[tuple[Path, str], Row] = {}
    first_places: dict[Path, tuple[str, Row]] = {}
    for place, cells in listed:
        where = f"{path}, {place}"
        person = _whole_number(clean(cells.get("person", "")), where)
        image = _locate(path.parent, cells["path"])
        if image is None:
            if "person" in needed and (is_unnamed(person) or is_junk(person)):
                continue
            raise ReidError(
                f"{where}: there is no image {cells['path']!r}; "
                f"paths are absolute, or relative to {path.parent}"
            )
        role = _role(cells, where) if "person" in needed and not is_unnamed(person) else "train"
        row = Row(image, person, _camera(cells, image, where), role, "camera" in cells)
        first_place, first = first_places.setdefault(image, (place, row))
        # A query may be in the gallery as well, but no image both trains and tests.
        if (row.person, row.camera, role == "train") != (first.person, first.camera, first.role == "train"):
            raise ReidError(f"{where}: {cells['path']} has other labels on {first_place}; keep one")
        rows[image, role] = row
    if not rows:
        raise ReidError(f"{path} has no row with both a {' and a '.join(needed)}")
    return sorted(rows.values(), key=lambda row: row.image.as_posix())


def read_table(path: Path) -> Dataset:
    """The data set that a table lists. It is named after the folder that holds all its images."""
    rows = read_rows(path)
    named = [row for row in rows if not (is_unnamed(row.person) or is_junk(row.person))]
    if not named:
        raise ReidError(f"{path} has no row with both a path and a person")
    _check_leading_zeros(path, {row.person for row in named})
    root = common_folder([row.image.as_posix() for row in named])
    roles: dict[str, list[Record]] = {}
    for image, person, camera, role, _ in rows:
        roles.setdefault(role, []).append(Record(person, camera, image.as_posix().removeprefix(root), image))
    dataset = build_dataset(clean(Path(root).name) or path.stem, roles, path)
    # torchreid numbers its training people anew, from 0.
    return separate_sides(dataset) if path.suffix.lower() == ".json" else dataset


def write_table(dataset: Dataset, path: StrPath) -> None:
    """Write a CSV that `open_dataset` reads back with the same split. No image is copied."""
    rows = [tuple(_HEADINGS)]
    for role, records in dataset.roles().items():
        for record in records:
            if not isinstance(record.source, str | os.PathLike):
                raise ReidError(f"a CSV cannot point at {record.name} inside an archive; unpack it first")
            rows.append((path_cell(record.source, path), record.person, record.camera or "", role))
    write_csv(path, rows)


def path_cell(image: StrPath, table: StrPath) -> str:
    """How a table names an image: relatively where it lies below it, so that both can be moved together."""
    file, listing = (Path(os.path.abspath(path)) for path in (image, table))  # noqa: PTH100 (links keep names)
    return (file.relative_to(listing.parent) if file.is_relative_to(listing.parent) else file).as_posix()


def _read_json(text: str, path: Path) -> list[tuple[str, dict[str, str]]]:
    """The first split of torchreid's list of them. Where it lists a tracklet, each frame is an image."""
    try:
        splits = json.loads(text)
        split = splits[0] if isinstance(splits, list) else splits
        listed = [
            (f"{role} item {number}", {"path": _rebase(path.parent, name), "split": role} | labels)
            for role in ROLE_NAMES
            for number, (names, person, camera, *_) in enumerate(split[role], 1)
            for labels in [{"person": label_text(person) or "", "camera": label_text(camera) or ""}]
            for name in ([names] if isinstance(names, str) else names)
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ReidError(
            f"{path} is not a split as torchreid writes it, with train, query and gallery lists of "
            "[path, person, camera]; give the images' folder or a CSV"
        ) from error
    if isinstance(splits, list) and len(splits) > 1:
        logger.warning("%s holds %d splits, and the first is read", path, len(splits))
    return listed


def _rebase(folder: Path, name: str) -> str:
    """torchreid stores paths as they were where it ran, so the longest end of one that exists here counts."""
    parts = name.replace("\\", "/").split("/")
    ends = ("/".join(parts[start:]) for start in range(len(parts)))
    return next((end for end in ends if os.path.isfile(folder / end)), name)  # noqa: PTH113


def _read_cells(text: str, path: Path, needed: tuple[str, ...]) -> Iterator[tuple[str, dict[str, str]]]:
    try:
        header, lines = _find_header(text, path, needed)
        columns = _columns(header)
        for number, row in lines:
            where = f"{path}, line {number}"
            if any(row[len(header) :]):
                raise ReidError(f"{where}: it has more cells than the header; quote any with commas")
            cells = {
                name: from_cell(row[index]) if index < len(row) else "" for name, index in columns.items()
            }
            if any("\n" in cell for cell in cells.values()):
                raise ReidError(f"{where}: a cell runs over several lines; is a quote left open?")
            if row != header:  # it repeats where files were joined
                yield f"line {number}", cells
    except csv.Error as error:
        raise ReidError(f"{path} cannot be read as a CSV: {error}") from error


def _find_header(text: str, path: Path, needed: tuple[str, ...]) -> tuple[list[str], Iterator[Line]]:
    """The right delimiter is the one that shows a header or, failing that, an image in a cell of its own."""
    for delimiter in _DELIMITERS:
        for _, row in islice(lines := _lines(text, delimiter, path.parent), _TITLE_ROWS):
            if set(needed) <= _columns(row).keys():
                return row, lines
    for delimiter in _DELIMITERS if "person" in needed else "":
        top = [row for _, row in islice(_lines(text, delimiter, path.parent), _TITLE_ROWS)]
        for start, row in enumerate(top):
            images = [at for at, cell in enumerate(row) if is_image_name(_file_name(cell))]
            if len(images) == 1 and len(row) > 1 and not re.search(r"[,;\t|]", "".join(row)):
                if start and len(top[start - 1]) == len(row) and _columns(top[start - 1]):
                    break  # a header that lacks a needed column
                body = list(islice(_lines(text, delimiter, path.parent), start, None))
                return _infer_header([row for _, row in body], images[0], path), iter(body)
    raise ReidError(f"{path} has no columns called {' and '.join(needed)}; name them in its first row")


def _infer_header(rows: Sequence[list[str]], path_column: int, path: Path) -> list[str]:
    """Name the columns of a list without a header by what they hold."""
    header = [""] * len(rows[0])
    rows = [row for row in rows if len(row) >= len(header)]
    columns = dict(enumerate(zip(*rows, strict=False)))
    paths = [name.replace("\\", "/").split("/") for name in columns.pop(path_column)]
    header[path_column] = "path"
    for at, cells in list(columns.items()):
        if not any(cells) or {cell.lower() for cell in cells} <= _SPLIT_NAMES:
            header[at] = "split" if any(cells) else ""
            del columns[at]
    cameras = [at for at, cells in columns.items() if _are_cameras(cells, paths)]
    people = [at for at in columns if at not in cameras]
    if len(people) == 2 and not cameras:
        first, second = (len(set(columns[at])) for at in people)
        if first >= second or _are_people(columns[people[0]], paths):
            cameras = [people.pop()]
        elif _are_people(columns[people[1]], paths) or max(2 * first, _FEW_PEOPLE) <= second < len(rows):
            cameras = [people.pop(0)]
    if len(people) != 1 or len(cameras) > 1:
        raise ReidError(
            f"cannot tell which column of {path} is the person; name them in a first row, "
            "such as: path person camera"
        )
    header[people[0]] = "person"
    for at in cameras:
        header[at] = "camera"
    return header


def _are_cameras(cells: Sequence[str], paths: Sequence[list[str]]) -> bool:
    """Whether a column has cameras' names, or groups the images as the cameras in their paths do."""
    named = [camera_in(parts[-2:]) for parts in paths]
    return all(map(is_camera, set(cells))) or (
        all(named) and _group_alike(cells, named) and not _are_people(cells, paths)
    )


def _are_people(cells: Sequence[str], paths: Sequence[list[str]]) -> bool:
    """Whether a column repeats the folder that each image lies in, or groups them as a known layout does."""
    if all(cell in parts[-2:-1] for cell, parts in zip(cells, paths, strict=True)):
        return not all(map(is_camera, set(cells)))
    return _group_alike(cells, [(read_known(parts) or [None])[0] for parts in paths])


def _group_alike(first: Sequence[str], second: Sequence[str | None]) -> bool:
    return 1 < len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def _lines(text: str, delimiter: str, folder: Path) -> Iterator[Line]:
    def quoted(start: re.Match[str]) -> str:
        return f'"{start[1]}"' if " " in start[1] and _locate(folder, start[1]) else start[0]

    if delimiter == " ":  # a path may have spaces of its own
        text = _LEADING_PATH.sub(quoted, text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells[1:] if delimiter == " " and cells[0] == "#" else cells


def _columns(row: list[str]) -> dict[str, int]:
    keys = [re.sub(r"[\W_]", "", cell).lower() for cell in row]
    columns = {column: keys.index(n) for column, names in _HEADINGS.items() for n in names[::-1] if n in keys}
    if "path" not in columns and "name" in keys and columns["person"] != keys.index("name"):
        columns["path"] = keys.index("name")
    return columns


def _file_name(cell: str) -> str:
    return re.split(r"[/\\]", cell)[-1]


def _whole_number(cell: str, where: str) -> str:
    """pandas writes 1.0 in a column that has an empty cell, and NumPy writes 1.000e+00."""
    if "." not in cell or not re.fullmatch(r"-?\d+\.(?:0+|\d+[eE]\+\d\d?)", cell):
        return cell
    if (number := Decimal(cell)).as_tuple().exponent > 0:  # type: ignore[operator]
        raise ReidError(f"{where}: {cell} has lost its last digits; format that column as text")
    return str(int(number)) if number == int(number) else cell


def _locate(folder: Path, cell: str) -> Path | None:
    forms = (unicodedata.normalize(form, cell) for form in ("NFC", "NFD"))
    for spelling in (cell, *forms):
        image = Path(os.path.normpath(folder / spelling.replace("\\", "/")))
        if os.path.isfile(image):  # noqa: PTH113 (unlike Path's, it says no to a name that is too long)
            return image
    return None


def _camera(cells: dict[str, str], image: Path, where: str) -> str | None:
    if "camera" not in cells:
        return camera_in(image.parts[-2:])
    camera = _whole_number(clean(cells["camera"]), where)
    return None if is_unnamed(camera) or camera.lower() in ("na", "nan", "-1") else camera_name(camera)


def _role(cells: dict[str, str], where: str) -> str:
    if role := role_of(cells.get("split", "train")):
        return role
    raise ReidError(f"{where}: the split is {cells['split']!r}; expected train, query or gallery")


def _check_leading_zeros(path: Path, people: set[str]) -> None:
    """A spreadsheet turns 007 into 7, but these may as well be two people."""
    numbers: dict[str, str] = {}
    for person in sorted(filter(str.isdecimal, people)):
        if (twin := numbers.setdefault(person.lstrip("0"), person)) != person:
            logger.warning("%s: %s and %s count as two people", path, twin, person)
            return
