"""reid-zoo experiments."""

from pathlib import Path
from typing import Annotated

import typer

from reid_zoo.cli.common import JsonFlag, print_json
from reid_zoo.cli.train import parse_changes

app = typer.Typer()


@app.command()
def experiments(
    market: Annotated[Path, typer.Argument(help="Market-1501, as a folder or zip.")],
    out: Annotated[Path, typer.Option(help="A folder for the models and results.json.")],
    cuhk03: Annotated[Path | None, typer.Option(help="CUHK03 in its 767/700 split.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="Run just this job. Can be repeated.")] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Give every row the shipped models' training.")
    ] = False,
    changes: Annotated[
        list[str] | None, typer.Option("--set", help="FIELD=VALUE for every row's recipe.")
    ] = None,
    page: Annotated[Path | None, typer.Option(help="A Markdown page whose marked tables to refresh.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Rerun both papers' experiments and print their tables. The same command resumes."""
    from reid_zoo.data.layouts import open_dataset
    from reid_zoo.experiments.jobs import SHORT_BUDGET
    from reid_zoo.experiments.run import run_experiments
    from reid_zoo.experiments.tables import refresh_page, render_tables

    budget = ({} if full else SHORT_BUDGET) | parse_changes(changes or [])
    results = run_experiments(
        open_dataset(market), out, open_dataset(cuhk03) if cuhk03 else None, only or (), budget
    )
    if page:
        page.write_text(refresh_page(page.read_text(), results))
    if as_json:
        print_json(results)
    else:
        print("\n\n".join(f"## {title}\n\n{table}" for title, table in render_tables(results).items()))
