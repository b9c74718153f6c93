"""`export` and `serve`."""

from pathlib import Path
from typing import Annotated

import typer

from reid_zoo.cli.common import JsonFlag, LocalModelArgument, note, print_json
from reid_zoo.cli.gallery_options import KeepCropsFlag

app = typer.Typer()


@app.command()
def export(
    model: LocalModelArgument,
    out: Annotated[
        Path | None,
        typer.Option(help="The server's base folder, by default savedmodels. Or the file to write."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="Its name in URLs, if not that of MODEL.")] = None,
    format: Annotated[
        str | None,
        typer.Option(
            help="savedmodel, onnx or litert. The default is savedmodel, unless OUT is .onnx or .tflite."
        ),
    ] = None,
    camera: Annotated[
        str | None, typer.Option(help="For onnx and litert: the camera whose correction goes into the file.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a model for TensorFlow Serving, as OUT/MODEL/VERSION/, or as one ONNX or LiteRT file."""
    from reid_zoo.serving.export import export
    from reid_zoo.zoo.registry import load

    path = export(model, out, name, format=format, camera=camera)
    if as_json:
        version = {"name": path.parent.name, "version": int(path.name)} if path.is_dir() else {}
        print_json({"path": path, **version, "fingerprint": load(model).fingerprint})
    else:
        print(path)


@app.command()
def serve(
    folder: Annotated[Path, typer.Argument(help="The exports, or one model's.")] = Path("savedmodels"),
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8501,
    host: Annotated[str, typer.Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None, typer.Option(envvar="REID_ZOO_TOKEN", help="What callers must send as a bearer token.")
    ] = None,
    gallery: Annotated[
        str | None, typer.Option("--gallery", "-g", help="A file or postgresql:// URL to serve, with a page.")
    ] = None,
    writable: Annotated[
        bool, typer.Option("--writable", help="Let requests add, relabel and erase the gallery's entries.")
    ] = False,
    keep_crops: KeepCropsFlag = False,
    engine: Annotated[
        str,
        typer.Option(
            help="litert: int8, as encode. tensorflow: the SavedModel's graph, as on the real server."
        ),
    ] = "litert",
) -> None:
    """Serve exported models with TensorFlow Serving's REST API, and a gallery with its own."""
    from reid_zoo.serving.server import LocalServer

    server = LocalServer(
        folder,
        host=host,
        port=port,
        token=token,
        gallery=gallery,
        writable=writable,
        keep_crops=keep_crops,
        engine=engine,
    )
    for url in server.model_urls:
        note(f"Serving {url}")
    if gallery is not None:
        note(f"Search {server.gallery_name} at {server.url}/")
    elif not server.model_urls:
        note(f"Waiting at {server.url} for a first model: reid-zoo export MODEL --out {folder}")
    server.run()
