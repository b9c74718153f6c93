"""Options and output that the commands share."""

import json
import logging
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reid_zoo.errors import ReidError

if TYPE_CHECKING:
    from reid_zoo.zoo.interface import ImageEncoder

MODEL_HELP = "A zoo name, a saved folder, hf://owner/repo or a server's URL."
ModelArgument = Annotated[str, typer.Argument(help=MODEL_HELP)]
LocalModelArgument = Annotated[str, typer.Argument(help="A zoo name, a saved folder or hf://owner/repo.")]
DATA_HELP = "A benchmark, a folder per person, or a CSV or list of path, person, camera."
DataArgument = Annotated[Path, typer.Argument(help=DATA_HELP)]
PatternOption = Annotated[
    str | None,
    typer.Option(
        help='How to read labels from paths, such as "{camera}/{person}_*". The fields are person, camera '
        "and split; * is any text within a name, and ** any folders."
    ),
]
SeedOption = Annotated[int, typer.Option(min=0, help="Seeds every random choice.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


def open_model(model: str | None) -> "ImageEncoder":
    """Connect to a served model or load a local one. None stands for the default model."""
    if model and model.startswith(("http://", "https://")):
        from reid_zoo.serving.client import RemoteEncoder

        return RemoteEncoder(model)
    from reid_zoo.zoo.registry import load

    return load(model) if model is not None else load()


def print_json(result: Any) -> None:
    """Print a result on stdout, with paths and times as text."""
    print(json.dumps(result, indent=2, default=str))


def printable(value: Any) -> str:
    """Text that cannot steer the terminal, whatever a file or person is called."""
    text = "-" if value is None else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Plain aligned columns, never wrapped or cut, so that paths can be copied and piped."""
    from rich.cells import cell_len

    lines = [[printable(cell) for cell in row] for row in (header, *rows) if row]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(cells).rstrip())


def print_record(as_json: bool, **values: Any) -> None:
    """Print a few named values, as JSON or as a table of one row."""
    if as_json:
        print_json(values)
    else:
        print_table(list(values), [list(values.values())])


def note(message: object) -> None:
    """Tell the user something, on stderr."""
    typer.echo(printable(message), err=True)


def run_app(app: typer.Typer) -> None:
    """Run a command with logs on stderr, and turn a user's mistake into one line."""
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3":
        _hide_native_logs()
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # such an image gets its own error
    logger = logging.getLogger("reid_zoo")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        app()
    except (ReidError, OSError) as error:
        note(f"error: {error}")
        sys.exit(1)


def _hide_native_logs() -> None:
    """TensorFlow and LiteRT write to descriptor 2 at any log level. Python's stderr moves to a copy of it."""
    sys.stderr = os.fdopen(
        os.dup(2), "w", buffering=1, encoding=sys.stderr.encoding, errors="backslashreplace"
    )
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
