"""reid-zoo list and encode."""

from pathlib import Path
from typing import Annotated, Any

import typer

from reid_zoo.cli.common import MODEL_HELP, JsonFlag, note, open_model, print_json, print_record, print_table

app = typer.Typer()


@app.command("list")
def list_(
    recipes: Annotated[bool, typer.Option("--recipes", help="List the training recipes instead.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the trained models, with their cost and their scores."""
    rows = _recipe_rows() if recipes else _model_rows()
    if as_json:
        print_json(rows)
        return
    commands = [f"{row['model']}: {line}" for row in rows for line in row.pop("reproduce", ())]
    print_table([name.replace("_", " ") for name in rows[0]], ([*map(_cell, row.values())] for row in rows))
    if commands:
        print(
            "\nScores are rank-1 / mAP. Each model's card names the processor. To reproduce:",
            *commands,
            sep="\n",
        )


def _cell(value: Any) -> Any:
    if isinstance(value, dict):
        return f"{value['rank1']:.1f} / {value['map']:.1f}"
    return ", ".join(value) if isinstance(value, list) else value


def _model_rows() -> list[dict[str, Any]]:
    from reid_zoo.zoo.registry import describe_model, list_models

    models = {name: describe_model(name) for name in list_models()}
    return [
        {
            "model": name,
            "bits": model["bits"],
            "MB": round(model["bytes"] / 1e6, 1),
            "images/s": model["card"]["speed"]["images_per_second"],
            "trained_on": [entry["dataset"] for entry in model["card"]["trained_on"]],
            **{key: model["card"]["scores"][key] for key in ("market1501", "pku_across", "pku_mixed")},
            "reproduce": model["card"]["reproduce"],
        }
        for name, model in models.items()
    ]


def _recipe_rows() -> list[dict[str, Any]]:
    from reid_zoo.training.recipes import RECIPES

    return [
        {
            "recipe": name,
            "architecture": recipe.architecture,
            "epochs": recipe.epochs,
            "losses": [*recipe.losses],
        }
        for name, recipe in RECIPES.items()
    ]


@app.command()
def encode(
    images: Annotated[list[Path], typer.Argument(help="Image files or folders.")],
    out: Annotated[Path, typer.Option(help="A .npz file for codes, paths and the model's fingerprint.")],
    model: Annotated[str | None, typer.Option(help=MODEL_HELP)] = None,
    bits: Annotated[int | None, typer.Option(help="Keep only the first bits of each code.")] = None,
    camera: Annotated[
        str | None, typer.Option(help="The images' camera. By default, from their names.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write the images' packed codes. A bad image is named and left out, and the exit status is 1."""
    import numpy as np

    from reid_zoo.codes import prefix_length
    from reid_zoo.errors import ImageError, ReidError
    from reid_zoo.files import staged_private
    from reid_zoo.progress import track
    from reid_zoo.zoo.interface import list_crops

    if out.suffix.lower() != ".npz":
        raise ReidError(f"--out must end in .npz, not {out.name!r}")
    encoder = open_model(model)
    bits = prefix_length(bits, encoder.bits)
    paths, cameras = list_crops(images, camera or None, bgr=False)
    codes, good = np.zeros((len(paths), bits // 8), np.uint8), np.ones(len(paths), bool)
    for row, result in enumerate(track(encoder.encode_each(paths, cameras), "encoding", total=len(paths))):
        if isinstance(result, ImageError):
            note(result)
            good[row] = False
        else:
            codes[row] = result[: bits // 8]
    if not good.any():
        raise ReidError(f"no image could be read, so {out} was not written")
    with staged_private(out) as staging, staging.open("wb") as file:
        np.savez(file, codes=codes[good], paths=np.array(paths, str)[good], fingerprint=encoder.fingerprint)
    print_record(as_json, out=str(out), encoded=int(good.sum()), failed=int((~good).sum()), bits=bits)
    raise typer.Exit(0 if good.all() else 1)
