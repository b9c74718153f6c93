"""Writing CSV files in which a spreadsheet finds text, and never a formula."""

import csv
import io
import re
from collections.abc import Iterable

from reid_zoo.files import StrPath, staged_private

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def as_cell(value: object) -> object:
    """Text that would run as a formula gets a quote before it, which `from_cell` takes off again."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def from_cell(cell: str) -> str:
    """The text that `as_cell` was given."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def write_csv(path: StrPath, rows: Iterable[Iterable[object]]) -> None:
    """Write a file that only its owner may read. None is an empty cell."""
    csv.writer(buffer := io.StringIO()).writerows(map(as_cell, row) for row in rows)
    text = buffer.getvalue()
    with staged_private(path) as staging:  # Excel needs the mark to read accents; other programs trip on it
        staging.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig", "surrogateescape"))
