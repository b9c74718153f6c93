"""`finetune` and `adapt`."""

from pathlib import Path
from typing import Annotated

import typer

from reid_zoo.cli.common import (
    DataArgument,
    JsonFlag,
    LocalModelArgument,
    PatternOption,
    SeedOption,
    note,
    print_json,
    print_table,
)

app = typer.Typer()

Out = Annotated[Path, typer.Option(help="A new folder for the model.")]


@app.command()
def finetune(
    model: LocalModelArgument,
    data: DataArgument,
    out: Out,
    epochs: Annotated[
        float | None, typer.Option(help="Instead of as many as take a few minutes on two cores.")
    ] = None,
    held_out: Annotated[float, typer.Option(help="The share of people kept for scoring.")] = 0.2,
    false_match_rate: Annotated[float, typer.Option(help="What the threshold is calibrated to.")] = 0.01,
    pattern: PatternOption = None,
    seed: SeedOption = 0,
    as_json: JsonFlag = False,
) -> None:
    """Train a model further on labelled crops from your cameras, and score it before and after."""
    from reid_zoo.adaptation.finetune import finetune
    from reid_zoo.evaluation import significance

    result = finetune(
        model,
        data,
        out,
        epochs=epochs,
        held_out=held_out,
        false_match_rate=false_match_rate,
        pattern=pattern,
        seed=seed,
    )
    report = result.card["finetuning"]
    if as_json:
        stored = {"fingerprint": result.fingerprint, "calibration": result.card.get("calibration")}
        print_json({"model": out, **report, **stored})
    else:
        print_table([f"{report['people']} held-out people", "rank-1", "mAP"], significance.table(report))
        print(f"verdict: {report['verdict']} (± is a 95% margin)")
    note(f"The model is in {out}.")


@app.command()
def adapt(
    model: LocalModelArgument,
    images: Annotated[
        list[Path], typer.Argument(help="Crops, folders or a CSV. Cameras come from name parts such as c1.")
    ],
    out: Out,
    camera_folders: Annotated[
        bool, typer.Option("--camera-folders", help="Each image's folder is named after its camera.")
    ] = False,
    pattern: PatternOption = None,
    seed: SeedOption = 0,
    as_json: JsonFlag = False,
) -> None:
    """Fit a model to your cameras from unlabelled crops."""
    from reid_zoo.adaptation.adapt import adapt

    result = adapt(model, images, out, camera_folders=camera_folders, pattern=pattern, seed=seed)
    report = result.card["adaptation"]
    if as_json:
        print_json({"model": out, "fingerprint": result.fingerprint, **report})
    else:
        shared = "the site's average" if report["changed"] else "none needed"
        rows = [
            (camera or "unknown", count, "its own" if camera in result.cameras else shared)
            for camera, count in report["cameras"].items()
        ]
        print_table(["camera", "images", "correction"], rows)
    note(f"The model is in {out}.")
