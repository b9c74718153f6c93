"""`compare`, `calibrate` and `identify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reid_zoo.cli.common import (
    DATA_HELP,
    MODEL_HELP,
    JsonFlag,
    PatternOption,
    note,
    open_model,
    print_json,
    print_table,
)
from reid_zoo.cli.gallery_options import (
    CameraOption,
    GalleryOption,
    KeepCropsFlag,
    ModelOption,
    exit_if_unreadable,
    gallery_to_fill,
    open_gallery,
)
from reid_zoo.errors import ReidError

if TYPE_CHECKING:
    from reid_zoo.retrieval.calibration import Calibration

app = typer.Typer()

ThresholdOption = Annotated[
    int | None, typer.Option(help="The largest distance, in bits, that is a match. [default: calibrated]")
]


@app.command()
def compare(
    first: Path,
    second: Path,
    model: Annotated[str | None, typer.Option(help=MODEL_HELP)] = None,
    gallery: Annotated[
        str | None, typer.Option("--gallery", "-g", help="Use its model and calibration.")
    ] = None,
    camera: Annotated[
        list[str] | None, typer.Option(help="The camera of both, or, given twice, of each.")
    ] = None,
    threshold: ThresholdOption = None,
    as_json: JsonFlag = False,
) -> None:
    """The distance between two images and, once calibrated, whether they show one person."""
    from reid_zoo.retrieval import identity

    opened = None if gallery is None else open_gallery(gallery, model)
    encoder = open_model(model) if opened is None else opened.model
    calibration = identity.calibration_of(encoder) if opened is None else opened.calibration
    cameras = camera[0] if camera and len(camera) == 1 else camera or None
    result = identity.compare(encoder, first, second, cameras, calibration, threshold=threshold)
    if as_json:
        print_json(result.to_dict())
    else:
        answer = {True: "same person", False: "no match", None: "uncalibrated"}[result.same]
        print_table(
            ("distance", "bits", "threshold", "answer"),
            [(result.distance, result.bits, result.threshold, answer)],
        )
    if result.same is None:
        note(f"No match is claimed: {identity.why_uncalibrated(calibration)}")


@app.command()
def calibrate(
    model: Annotated[str, typer.Argument(help=f"A gallery, or a model. {MODEL_HELP}")],
    data: Annotated[Path | None, typer.Argument(help=f"{DATA_HELP} [default: the gallery's entries]")] = None,
    rate: Annotated[
        float, typer.Option("--false-match-rate", "--rate", help="How often a stranger may be accepted.")
    ] = 0.01,
    out: Annotated[
        Path | None, typer.Option(help="Save the model with its calibration in this folder.")
    ] = None,
    gallery: Annotated[str | None, typer.Option("--gallery", "-g", help="Store it in this gallery.")] = None,
    pattern: PatternOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Fit the thresholds that mean "the same person" on labelled images from your cameras."""
    from reid_zoo.files import require_unused
    from reid_zoo.gallery.locations import is_url
    from reid_zoo.retrieval.identity import calibrate_on
    from reid_zoo.zoo.encoder import Encoder

    is_gallery = not model.startswith(("hf://", "http://", "https://")) and (
        is_url(model) or Path(model).is_file()
    )
    if is_gallery and gallery is not None:
        raise ReidError(
            "the first argument is a file or a database, so it is the gallery; leave --gallery out"
        )
    if is_gallery:
        gallery = model
    elif data is None:
        raise ReidError(f"give labelled images too, or a gallery: reid-zoo calibrate {model} DATA")
    if out is not None:
        require_unused(out)
    if gallery is not None:
        with gallery_to_fill(gallery, None if is_gallery else model, create=not is_gallery) as opened:
            calibration = opened.calibrate(data, rate, pattern)
        note(f"Stored in {opened.path}.")
    else:
        encoder = open_model(model)
        calibration = calibrate_on(encoder, str(data), rate, pattern)
    if out is not None:
        encoder = encoder if gallery is None else opened.model
        if not isinstance(encoder, Encoder):
            raise ReidError("a served model cannot be saved; store the calibration with --gallery")
        encoder.with_card(calibration=calibration.to_dict()).save(out)
        note(f"Saved; use it with --model {out}.")
    elif gallery is None:
        note("Nothing is stored. To use these thresholds, add --out DIR or --gallery G.")
    if as_json:
        print_json({"threshold": calibration.threshold(), **calibration.to_dict()})
    else:
        _print_thresholds(calibration)


def _print_thresholds(calibration: "Calibration") -> None:
    fitted, rate = calibration.templates, f"{calibration.false_match_rate * 100:g}%"
    assert fitted is not None  # only a stored calibration can be of format 1
    print(
        f"From {calibration.images:,} images of {calibration.people:,} people, for {rate} false matches.\n\n"
        f"compare matches up to {calibration.threshold()} bits, and misses "
        f"{calibration.measured_miss_rate:.0%} of the true pairs.\n\n"
        f"identify, at {rate}, misses these shares of the people who return:"
    )
    rows = [
        (
            f"{size:,}",
            *(f"{fitted.miss_rate(query, size):.0%}" for query in fitted.miss_rates),
            "simulated" if size <= fitted.simulated_up_to else "extrapolated",
        )
        for size in (10, 30, 100, 1000, 10_000)
    ]
    print_table(("people enrolled", *(f"{query}s missed" for query in fitted.miss_rates), "basis"), rows)
    if fitted.trade:
        print(
            f"\nWith {fitted.simulated_up_to:,} people enrolled, another --rate or a fixed --threshold gives:"
        )
        trade = [
            (
                row["query"],
                f"{row['false_match_rate'] * 100:g}%",
                f"{row['miss_rate']:.0%}",
                row["threshold"] if row["threshold"] >= 0 else None,
                f"{row['threshold_miss_rate']:.0%}",
            )
            for row in fitted.trade
        ]
        print_table(("query", "false matches", "missed", "fixed threshold", "missed with that"), trade)


@app.command()
def identify(
    query: Annotated[list[Path], typer.Argument(help="Images of people, or folders of them.")],
    gallery: GalleryOption,
    enrol: Annotated[
        bool, typer.Option("--enrol", "--enroll", help="Add strangers under new names; creates the gallery.")
    ] = False,
    update: Annotated[
        bool | None, typer.Option(help="Add confident matches to their person. [default: with --enrol]")
    ] = None,
    threshold: ThresholdOption = None,
    track: Annotated[bool, typer.Option("--track", help="All the images show one person.")] = False,
    camera: CameraOption = None,
    pattern: PatternOption = None,
    time: Annotated[str | None, typer.Option(help="When the images were taken, for those added.")] = None,
    keep_crops: KeepCropsFlag = False,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Say which of a gallery's people each image shows, or "unknown"."""
    from reid_zoo.retrieval.identity import why_uncalibrated
    from reid_zoo.retrieval.labelling import list_files

    files = list_files(query, False, camera=camera, pattern=pattern)
    paths, cameras = [file.path for file in files], [file.camera for file in files]
    errors: list[str] = []
    with gallery_to_fill(gallery, model, create=enrol, keep_crops=keep_crops) as opened:
        found = opened.identify(
            paths,
            cameras,
            track=track,
            enrol=enrol,
            update=update,
            threshold=threshold,
            time=time,
            on_error=lambda _, error: errors.append(str(error)),
        )
    answers = list(zip(paths, found, strict=False))
    if as_json:
        print_json([{"query": path, **answer.to_dict()} for path, answer in answers])
    else:
        rows = [
            (path, a.status, a.person, a.nearest and a.nearest.person, a.distance, a.threshold, a.added)
            for path, a in answers
        ]
        print_table(("query", "answer", "person", "nearest", "distance", "threshold", "added"), rows)
    calibration = opened.calibration
    if any(answer.status == "uncalibrated" for answer in found):
        note(f"No match is claimed: {why_uncalibrated(calibration)}")
    elif calibration and not calibration.templates and threshold is None:
        note(f"This calibration of format 1 misses most people; renew it: reid-zoo calibrate {opened.path}")
    exit_if_unreadable(errors, "the rest were answered")
