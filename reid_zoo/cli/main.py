"""Gathers the commands, and turns a user's mistake into one line."""

import logging
import sys

import typer

from reid_zoo.cli.common import note
from reid_zoo.errors import ReidError

app = typer.Typer(
    help="Person re-identification with bit-packed codes.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in ():
    app.add_typer(commands.app)


def main() -> None:
    logger = logging.getLogger("reid_zoo")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        app()
    except (ReidError, OSError) as error:
        note(f"error: {error}")
        sys.exit(1)
