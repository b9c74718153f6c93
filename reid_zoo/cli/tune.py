"""`tune`."""

from pathlib import Path
from typing import Annotated

import typer

from reid_zoo.cli.common import (
    DataArgument,
    JsonFlag,
    PatternOption,
    SeedOption,
    note,
    print_json,
    print_table,
)

app = typer.Typer()
_SHOWN = 5


@app.command()
def tune(
    model: Annotated[
        str,
        typer.Argument(
            help="A DFBP model for alpha, eta and phi; a PDH or fusion model or recipe for parts."
        ),
    ],
    data: DataArgument,
    out: Annotated[Path, typer.Option(help="A folder for the search and its model or recipe.")],
    trials: Annotated[int, typer.Option(min=1, help="At most this many in all.")] = 100,
    minutes: Annotated[float | None, typer.Option(help="The time budget; 30 for a partition.")] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Each partition's training steps, if not 4 a minute of budget.")
    ] = None,
    pattern: PatternOption = None,
    seed: SeedOption = 0,
    as_json: JsonFlag = False,
) -> None:
    """Search hyperparameters on held-out training people. The same command again resumes."""
    from reid_zoo.evaluation import significance
    from reid_zoo.tuning.tune import tune

    result = tune(model, data, out, trials=trials, minutes=minutes, steps=steps, pattern=pattern, seed=seed)
    if as_json:
        print_json(result.to_dict())
    else:
        ranked = sorted(result.trials, key=lambda trial: -trial.map)
        shown = [trial for place, trial in enumerate(ranked) if place < _SHOWN or trial.name]
        print_table(
            ["trial", *result.best.settings, "rank-1", "mAP", ""],
            [(t.number, *t.settings.values(), f"{t.rank1:.1f}", f"{t.map:.2f}", t.name or "") for t in shown],
        )
        if result.best != result.baseline:
            labels = {"before": result.baseline.name, "after": f"trial {result.best.number}"}
            rows = [(labels.get(row, row), *cells) for row, *cells in significance.table(result.check)]
            print()
            print_table([f"{result.check['people']} other people", "rank-1", "mAP"], rows)
        print(
            f"verdict: {result.check['verdict']}; wrote trial {result.chosen.number} of {len(result.trials)}"
        )
    note(f"The result is {result.path}, and the plot {result.plot}.")
