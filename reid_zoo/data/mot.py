"""A tracker's output in MOTChallenge's format: a row of frame, id, left, top, width, height for each box."""

import logging
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reid_zoo.data.spreadsheets import as_cell
from reid_zoo.errors import ReidError

logger = logging.getLogger(__name__)

NO_TRACK = -1

_COLUMNS = ("frame", "id", "left", "top", "width", "height")
_FORM = f"expected {', '.join(_COLUMNS)}"
_HEADINGS = (  # without spaces and punctuation
    *(r"f|fr|fid|frame.*|im(g|age).*", r"[tp]?id|identity.*|(track|person|obj|target).*"),
    *(
        r"(b+(ox)?)?(left|l|x[01]?|xmin|(tl|topleft)x|xtl)",
        r"(b+(ox)?)?(top|t|y[01]?|ymin|(tl|topleft)y|ytl)",
    ),
    *(r"(b+(ox)?)?w(idth)?", r"(b+(ox)?)?h(eight)?"),
)
_LARGEST = 2**53  # beyond it, floats confuse whole numbers


@dataclass(frozen=True)
class MotFile:
    """The rows of a MOT file, in its order. `tracks` is -1 for a box that belongs to no track."""

    path: Path
    lines: NDArray[np.int64]
    frames: NDArray[np.int64]
    tracks: NDArray[np.int64]
    boxes: NDArray[np.float64]  # left, top, right, bottom
    scores: NDArray[np.float64]  # the seventh column, or NaN
    tails: list[str]  # the cells after the id, as they were written

    def where(self, row: int | np.integer) -> str:
        """Name a row's file and line, for a message."""
        return f"{self.path}, line {self.lines[row]}"

    def with_ids(self, ids: dict[int, int]) -> Iterator[str]:
        """The same rows, with each track's id replaced."""
        for frame, track, tail in zip(self.frames.tolist(), self.tracks.tolist(), self.tails, strict=True):
            yield f"{frame},{ids.get(track, NO_TRACK)},{tail}\n"


def read_mot(path: Path) -> MotFile:
    """Read a MOT file. Commas, semicolons, tabs or spaces divide cells, and a title or header is skipped.

    Raises:
        ReidError: If a row is no box, or a track has two boxes in one frame. The message names the line.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ReidError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    rows: list[list[float]] = []
    tails = []
    seen: dict[tuple[float, float], int] = {}
    for line, content in enumerate(text.split("\n"), 1):
        cells, where = _cells(content), f"{path}, line {line}"
        values = list(map(_number, cells))
        if not any(cells) or (not math.isfinite(values[0]) and _is_text(cells, values, not rows, where)):
            continue
        _check_row(cells, values, where)
        if values[1] != NO_TRACK and (first := seen.setdefault((values[0], values[1]), line)) != line:
            raise ReidError(
                f"{where}: track {cells[1]} already has a box in frame {cells[0]}, on line {first}; keep one"
            )
        rows.append([line, *values, math.nan][:8])
        tails.append(
            ",".join(
                cell if math.isfinite(value) else str(as_cell(cell.replace(",", " ")))
                for cell, value in zip(cells[2:], values[2:], strict=True)
            )
        )
    if not rows and len(text.strip().split("\n")) > 1:
        raise ReidError(f"{path} has no row that is a box; {_FORM}")
    if not rows:
        logger.warning("%s has no rows, so nobody was tracked there.", path)
    table = np.array(rows, np.float64).reshape(-1, 8)
    lines, frames, tracks = table[:, :3].T.astype(np.int64)
    if rows and not seen:
        raise ReidError(
            f"{path}, line {lines[0]}: every id is -1, so these are detections; run a tracker on them first"
        )
    boxes = np.hstack([table[:, 3:5], table[:, 3:5] + table[:, 5:7]])
    return MotFile(path, lines, frames, tracks, boxes, table[:, 7], tails)


def _cells(line: str) -> list[str]:
    delimiter = next((mark for mark in ";\t|," if line.count(mark) >= len(_COLUMNS) - 1), None)
    cells = line.split(delimiter) if delimiter else re.split(r"\s*[,;\t|]\s*|\s+", line.strip())
    # Where a comma does not divide cells, it is a decimal mark.
    cells = [re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", cell.strip().strip('"')) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan


def _is_text(cells: list[str], values: list[float], at_top: bool, where: str) -> bool:
    """Whether a row that starts with no number is a header, a comment or a title, and no damaged box."""
    keys = [re.sub(r"[\W_]|\bpx\b", "", cell.lower()) for cell in cells if cell != "#"]
    if len(keys) >= len(_HEADINGS) and all(map(re.fullmatch, _HEADINGS, keys)):
        return True
    if sum(any(re.fullmatch(heading, key) for heading in _HEADINGS) for key in keys) >= 4:
        raise ReidError(f"{where}: the columns are {', '.join(cells[:6])}; {_FORM}, in that order")
    return cells[0].startswith("#") or (at_top and sum(map(math.isfinite, values)) < 4)


def _check_row(cells: list[str], values: list[float], where: str) -> None:
    if len(cells) < len(_COLUMNS):
        raise ReidError(f"{where}: the row has {len(cells)} of the 6 cells that a box needs; {_FORM}")
    for name, cell, value in zip(_COLUMNS, cells, values, strict=False):
        if not abs(value) < _LARGEST:
            raise ReidError(f"{where}: the {name} is {cell[:40]!r}, which is no usable number; {_FORM}")
    for name, cell, value, lowest in zip(_COLUMNS, cells, values, (0, NO_TRACK), strict=False):
        if not value.is_integer() or value < lowest:
            raise ReidError(f"{where}: the {name} is {cell}, not a whole number that counts from 1; {_FORM}")
    if min(values[4:6]) <= 0:
        raise ReidError(f"{where}: the box is {cells[4]} wide and {cells[5]} high; both must be above 0")
