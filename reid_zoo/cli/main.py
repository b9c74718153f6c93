"""Gathers the commands."""

from importlib import import_module
from importlib.util import find_spec

import typer

from reid_zoo.cli.common import run_app

app = typer.Typer(
    help="Person re-identification with bit-packed codes.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name in "search models identity gallery evaluate train site tune experiments serve".split():
    if find_spec(f"reid_zoo.cli.{name}"):
        app.add_typer(import_module(f"reid_zoo.cli.{name}").app)


def main() -> None:
    run_app(app)
