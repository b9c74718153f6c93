"""`link` and `cluster`."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from reid_zoo.cli.common import MODEL_HELP, JsonFlag, note, open_model, print_json, print_record, print_table
from reid_zoo.cli.gallery_options import (
    CameraOption,
    KeepCropsFlag,
    ModelOption,
    exit_if_unreadable,
    model_for_gallery,
)

app = typer.Typer()


@app.command()
def link(
    sequences: Annotated[
        list[Path],
        typer.Argument(help="Videos, each with a MOT file of the same stem, or MOTChallenge folders."),
    ],
    out: Annotated[Path, typer.Option(help="A new folder for the MOT files and people.csv.")],
    gallery: Annotated[
        str | None, typer.Option("--gallery", "-g", help="A gallery that keeps people's ids from run to run.")
    ] = None,
    html: Annotated[Path | None, typer.Option(help="A page that shows each person's tracks.")] = None,
    model: ModelOption = None,
    time: Annotated[
        list[str] | None,
        typer.Option(help="When the sequences begin, for the gallery. Give it once, or once for each."),
    ] = None,
    keep_crops: KeepCropsFlag = False,
    restore: Annotated[
        bool, typer.Option("--restore", help="Link and store tracks again that were erased from the gallery.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Give each person one id across a tracker's tracks and across cameras."""
    from reid_zoo.grouping.link import link
    from reid_zoo.pages.linked import describe_linking, when

    tracks = link(
        sequences,
        out,
        model=model_for_gallery(model),
        gallery=gallery,
        html=html,
        time=time[0] if time and len(time) == 1 else time or None,
        keep_crops=keep_crops,
        restore=restore,
    )
    if as_json:
        print_json(list(map(asdict, tracks)))
    else:
        columns = ["person", *(["name"] if gallery else []), "sequence", "track"]
        rows = [[*(getattr(track, column) for column in columns), when(track)] for track in tracks]
        print_table([*columns, "when"], rows)
    note(f"{describe_linking(tracks)} The MOT files and people.csv are in {out}.")


@app.command()
def cluster(
    images: Annotated[list[Path], typer.Argument(help="Crops, folders, or one CSV of path and camera.")],
    out: Annotated[Path, typer.Option(help="A new CSV of path, person and camera, which finetune reads.")],
    html: Annotated[
        Path | None, typer.Option(help="A page on which to merge, split and name groups.")
    ] = None,
    model: Annotated[str | None, typer.Option(help=MODEL_HELP)] = None,
    camera: CameraOption = None,
    pattern: Annotated[
        str | None, typer.Option(help='How to read cameras from paths, such as "{camera}/*".')
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Group unlabelled crops into people. A bad image is named and left out, and the exit status is 1."""
    from reid_zoo.grouping.cluster import cluster

    found = cluster(images, out, model=open_model(model), camera=camera, pattern=pattern, html=html)
    sizes = Counter(image.person for image in found if image.error is None)
    print_record(as_json, images=sizes.total(), people=len(sizes.keys() - {None}), ungrouped=sizes[None])
    note(f"The groups are in {out}." + (f" Check and correct them in {html}." if html else ""))
    exit_if_unreadable([image.error for image in found if image.error], "the rest are grouped")
