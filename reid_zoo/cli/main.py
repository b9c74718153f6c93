"""Gathers the commands."""

import typer

from reid_zoo.cli import (
    evaluate,
    experiments,
    gallery,
    grouping,
    identity,
    importing,
    models,
    search,
    serve,
    site,
    train,
    tune,
)
from reid_zoo.cli.common import run_app

app = typer.Typer(
    help="Person re-identification with bit-packed codes.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (
    search,
    models,
    identity,
    grouping,
    gallery,
    evaluate,
    train,
    site,
    tune,
    experiments,
    importing,
    serve,
):
    app.add_typer(module.app)


def main() -> None:
    """Run the `reid-zoo` command with this process's arguments."""
    run_app(app)
