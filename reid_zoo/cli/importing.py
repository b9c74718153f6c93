"""reid-zoo import."""

from pathlib import Path
from typing import Annotated, TypeVar

import typer

from reid_zoo.cli.common import JsonFlag, print_json, print_record
from reid_zoo.errors import ReidError

app = typer.Typer()
Number = TypeVar("Number", int, float)


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="An ONNX file that turns images into float features.")],
    fit: Annotated[Path, typer.Option(help="A folder of crops from your cameras. They need no labels.")],
    out: Annotated[Path, typer.Option(help="A new folder for the model.")],
    size: Annotated[
        str | None, typer.Option(help="HEIGHTxWIDTH. By default the file's own, or else 256x128.")
    ] = None,
    layout: Annotated[
        str | None, typer.Option(help="nchw or nhwc. By default from the input's shape.")
    ] = None,
    channels: Annotated[str, typer.Option(help="The order that the file expects: rgb or bgr.")] = "rgb",
    max_value: Annotated[float, typer.Option(help="What 255 is scaled to before the mean is taken off.")] = 1,
    mean: Annotated[str, typer.Option(help="One value, or R,G,B.")] = "0.485,0.456,0.406",
    std: Annotated[str, typer.Option(help="One value, or R,G,B.")] = "0.229,0.224,0.225",
    output: Annotated[
        str | None, typer.Option(help="The output with the features, if not the first.")
    ] = None,
    bits: Annotated[int, typer.Option(help="The length of the code.")] = 2048,
    as_json: JsonFlag = False,
) -> None:
    """Make a model of an ONNX embedder, such as an export from torchreid, whose settings are the default."""
    from reid_zoo.zoo.importing import import_onnx

    model = import_onnx(
        file,
        fit,
        out,
        size=_numbers(size.lower().replace("x", ","), int, "--size", "256x128") if size else None,
        layout=layout,
        channels=channels,
        max_value=max_value,
        mean=_numbers(mean, float, "--mean", "0.5,0.5,0.5"),
        std=_numbers(std, float, "--std", "0.5,0.5,0.5"),
        output=output,
        bits=bits,
    )
    settings = model.card["imported"]
    if as_json:
        print_json({"out": out, "bits": model.bits, "fingerprint": model.fingerprint, **settings})
    else:
        print_record(
            False, out=out, bits=model.bits, features=settings["features"], images=settings["images"]
        )


def _numbers(text: str, kind: type[Number], option: str, example: str) -> list[Number]:
    try:
        return [kind(word) for word in text.split(",")]
    except ValueError as error:
        raise ReidError(f"{option} takes numbers, as in {example}, not {text!r}") from error
