"""`demo`, `index` and `search`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from reid_zoo.cli.common import MODEL_HELP, JsonFlag, note, open_model, print_json, print_table
from reid_zoo.cli.gallery_options import (
    CameraOption,
    CamerasFilter,
    GalleryOption,
    KeepCropsFlag,
    ModelOption,
    PeopleFilter,
    SinceFilter,
    UntilFilter,
    open_gallery,
)

app = typer.Typer()


@app.command()
def demo(
    folder: Annotated[
        Path | None, typer.Argument(help="Your own crops; without it, people are drawn.")
    ] = None,
    out: Annotated[Path, typer.Option("--out", "--html", help="The page to write.")] = Path("demo.html"),
    model: Annotated[str | None, typer.Option(help=MODEL_HELP)] = None,
) -> None:
    """Index some pedestrians, search them and write a page of the results."""
    from reid_zoo.demo import run_demo

    result = run_demo(open_model(model), out, folder)
    rows = [
        (Path(query.path).name, query.person, Path(str(best.source)).name, best.person, best.distance)
        for query, (best, *_) in zip(result.queries, result.results, strict=True)
    ]
    print_table(("query", "person", "nearest", "person", "distance"), rows)
    note(f"Searched {result.entries:,} images. Open {out.resolve()}")


@app.command()
def index(
    images: Annotated[
        list[Path], typer.Argument(help="Folders, image files or a CSV of path, person, camera.")
    ],
    gallery: GalleryOption,
    model: ModelOption = None,
    person: Annotated[str | None, typer.Option(help="The person in all these images.")] = None,
    camera: CameraOption = None,
    time: Annotated[
        str | None, typer.Option(help="When they were taken, or `file` for each file's time.")
    ] = None,
    labels: Annotated[
        bool | None,
        typer.Option(help="Take people from folder and file names. [default: where they look like people's]"),
    ] = None,
    keep_crops: KeepCropsFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Add new and changed images to a gallery, which is created if need be."""
    from reid_zoo.retrieval.labelling import list_files

    files = list_files(images, labels, person, camera)
    people = list(dict.fromkeys(file.person for file in files if file.person))
    if people and person is None:
        note(
            f"Names give {len(people):,} people ({', '.join(people[:3])}); if they are none, use --no-labels."
        )
    opened = open_gallery(gallery, model, create=True, keep_crops=keep_crops)
    report = opened.index_files(files, time)
    for failure in report.failed:
        note(failure)
    counts = asdict(report) | {"failed": len(report.failed), "entries": len(opened)}
    if as_json:
        print_json(counts | {"errors": report.failed})
    else:
        print_table(list(counts), [list(counts.values())])
    if report.failed:
        note(
            f"error: {len(report.failed):,} of {len(files):,} images could not be read; the rest are indexed"
        )
        raise typer.Exit(1)


@app.command()
def search(
    query: Annotated[
        list[Path], typer.Argument(help="Images of the people to look for, or folders of them.")
    ],
    gallery: GalleryOption,
    k: Annotated[int, typer.Option("-k", min=1, help="Results per query.")] = 10,
    html: Annotated[Path | None, typer.Option(help="Also write the results as a page.")] = None,
    camera: CameraOption = None,
    in_camera: CamerasFilter = None,
    person: PeopleFilter = None,
    since: SinceFilter = None,
    until: UntilFilter = None,
    per_person: Annotated[
        bool, typer.Option("--per-person", help="Each person's nearest entry only.")
    ] = False,
    pool: Annotated[
        Literal["mean", "max"] | None, typer.Option(help="Make one query of all the images.")
    ] = None,
    exact: Annotated[bool, typer.Option("--exact/--fast", help="--fast rescores a shortlist.")] = True,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Rank a gallery's entries by their distance from each query."""
    from reid_zoo.retrieval.labelling import list_files

    if html:
        from reid_zoo.pages.results import check_page_name, write_results

        check_page_name(html)
    opened, files = open_gallery(gallery, model), list_files(query, camera=camera)
    results = opened.search(
        [file.path for file in files],
        k,
        [file.camera for file in files],
        pool=pool,
        cameras=in_camera,
        people=person,
        since=since,
        until=until,
        per_person=per_person,
        exact=exact,
    )
    pooled = (
        [f"{len(files)} images were pooled by {pool} into one query, named after the first."] if pool else []
    )
    if html:  # before printing, which a closed pipe ends
        write_results(html, opened, files[: len(results)], results, pooled)
        note(f"Open {html.resolve()}")
    answers = list(zip(files, results, strict=False))
    if as_json:
        print_json(
            [{"query": file.path, "results": [m.to_dict() for m in matches]} for file, matches in answers]
        )
    else:
        rows = [
            (file.path, rank, match.distance, match.id, match.person, match.camera, match.source)
            for file, matches in answers
            for rank, match in enumerate(matches, 1)
        ]
        print_table(("query", "rank", "distance", "id", "person", "camera", "source"), rows)
    for text in pooled:
        note(text)
    if not any(results):
        note("No entry passes these filters." if len(opened) else f"{gallery} is empty.")
