"""reid-zoo train."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from reid_zoo.cli.common import DATA_HELP, JsonFlag, PatternOption, note, print_json, print_table
from reid_zoo.errors import ReidError

app = typer.Typer()


def parse_changes(assignments: list[str]) -> dict[str, Any]:
    """FIELD=VALUE pairs, where a value is JSON or else a plain word."""
    changes = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise ReidError(f"--set takes FIELD=VALUE, such as epochs=20, not {assignment!r}")
        try:
            changes[name] = json.loads(text)
        except ValueError:
            changes[name] = text
    return changes


@app.command()
def train(
    recipe: Annotated[str, typer.Argument(help="A name from `reid-zoo list --recipes`, or a JSON file.")],
    data: Annotated[list[Path], typer.Argument(help=f"{DATA_HELP} Give several to train on all.")],
    out: Annotated[Path, typer.Option(help="A new folder for the run and its model.")],
    epochs: Annotated[float | None, typer.Option(help="Instead of the recipe's.")] = None,
    seed: Annotated[int | None, typer.Option(help="Instead of the recipe's.")] = None,
    changes: Annotated[
        list[str] | None, typer.Option("--set", help="FIELD=VALUE, such as settings.bits_per_part=128.")
    ] = None,
    start: Annotated[str | None, typer.Option(help="Go on from this trained model.")] = None,
    teacher: Annotated[str | None, typer.Option(help="A model to learn from, besides the labels.")] = None,
    validate_on: Annotated[list[Path] | None, typer.Option(help="More data, only to validate on.")] = None,
    int8: Annotated[bool, typer.Option("--int8", help="Save kernels as int8, as the zoo does.")] = False,
    pattern: PatternOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a model. After a stop or a kill, the same command resumes."""
    from reid_zoo.data.layouts import open_dataset
    from reid_zoo.training.recipes import find_recipe
    from reid_zoo.zoo.registry import load

    options = {name: value for name, value in (("epochs", epochs), ("seed", seed)) if value is not None}
    chosen = find_recipe(recipe).changed(parse_changes(changes or []) | options)
    datasets = [open_dataset(path, pattern=pattern) for path in data]
    unseen = [open_dataset(path, pattern=pattern) for path in validate_on or []]
    first, taught_by = (load(name) if name else None for name in (start, teacher))

    from reid_zoo.training import loop

    model = loop.train(chosen, datasets, out, start=first, teacher=taught_by, unseen=unseen, int8=int8)
    scores = model.card["validation"]
    if as_json:
        print_json({"model": str(out), "fingerprint": model.fingerprint, "validation": scores})
    elif scores:
        print_table(["validated on", "rank-1", "mAP"], [(k, s["rank1"], s["map"]) for k, s in scores.items()])
    note(f"The model is in {out}.")
