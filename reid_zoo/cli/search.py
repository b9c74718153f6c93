"""`demo`, `index` and `search`."""

from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Annotated, Literal

import typer

from reid_zoo.cli.common import MODEL_HELP, JsonFlag, PatternOption, note, open_model, print_json, print_table
from reid_zoo.cli.gallery_options import (
    CameraOption,
    CamerasFilter,
    GalleryOption,
    KeepCropsFlag,
    ModelOption,
    PeopleFilter,
    SinceFilter,
    UntilFilter,
    exit_if_unreadable,
    gallery_to_fill,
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
    """Search some pedestrians and write a page of the results.

    Without a folder, it also links tracks in two drawn videos. Their page is named after the first, as in
    demo-linked.html.
    """
    from reid_zoo.demo import link_drawn_tracks, run_demo
    from reid_zoo.pages.linked import describe_linking

    encoder = open_model(model)
    result = run_demo(encoder, out, folder)
    rows = [
        (Path(query.path).name, query.person, Path(str(best.source)).name, best.person, best.distance)
        for query, (best, *_) in zip(result.queries, result.results, strict=True)
    ]
    print_table(("query", "person", "nearest", "person", "distance"), rows)
    note(f"Searched {result.entries:,} images. Open {out.resolve()}")
    if folder is not None:
        return
    page = out.with_stem(f"{out.stem}-linked")
    linked = link_drawn_tracks(encoder, page)
    people = []
    for person, group in groupby(linked, lambda pair: pair[0].person):
        tracks, drawn = zip(*group, strict=True)
        names = " ".join(f"{track.sequence}:{track.track}" for track in tracks)
        people.append((person, names, " ".join(f"p{number:03}" for number in sorted(set(drawn)))))
    print()
    print_table(("linked person", "tracks", "really shows"), people)
    truth = f"The two drawn videos show {len({drawn for _, drawn in linked})} people."
    note(f"{describe_linking([track for track, _ in linked])} {truth} Open {page.resolve()}")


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
    pattern: PatternOption = None,
    restore: Annotated[
        bool, typer.Option("--restore", help="Add pictures again that were removed from the gallery.")
    ] = False,
    keep_crops: KeepCropsFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Add new and changed images to a gallery, which is created if need be."""
    with gallery_to_fill(gallery, model, create=True, keep_crops=keep_crops) as opened:
        report = opened.index(
            images, person, camera, time=time, labels=labels, pattern=pattern, restore=restore
        )
        counts = asdict(report) | {"failed": len(report.failed), "entries": len(opened)}
        if as_json:
            print_json(counts | {"errors": report.failed})
        else:
            print_table(list(counts), [list(counts.values())])
        if report.erased:
            note("Pictures that were removed from the gallery are left out; --restore adds them again.")
        exit_if_unreadable(report.failed, "the rest are indexed" if len(opened) else "nothing is indexed")


@app.command()
def search(
    query: Annotated[
        list[Path], typer.Argument(help="Images of the people to look for, or folders of them.")
    ],
    gallery: GalleryOption,
    k: Annotated[int, typer.Option("-k", min=1, help="Results per query.")] = 10,
    html: Annotated[Path | None, typer.Option(help="Also write the results as a page.")] = None,
    camera: CameraOption = None,
    pattern: PatternOption = None,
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
    fair: Annotated[
        bool, typer.Option("--fair/--plain", help="--plain ranks by distance alone, whatever the camera.")
    ] = True,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Rank a gallery's entries for each query, by distance with an allowance for each camera."""
    from reid_zoo.gallery.entries import order_notes
    from reid_zoo.retrieval.labelling import list_files

    if html:
        from reid_zoo.pages.results import check_page_name, describe_filters, write_results

        check_page_name(html)
    opened, files = open_gallery(gallery, model), list_files(query, camera=camera, pattern=pattern)
    errors: dict[int, str] = {}
    results = opened.search(
        [file.path for file in files],
        k,
        [file.camera for file in files],
        pool=pool,
        on_error=lambda position, error: errors.update({position: str(error)}),
        cameras=in_camera,
        people=person,
        since=since,
        until=until,
        per_person=per_person,
        exact=exact,
        fair=fair,
    )
    readable = [file for position, file in enumerate(files) if position not in errors]
    pooled = (
        [f"{len(readable)} images were pooled by {pool} into one query, named after the first."]
        if pool
        else []
    )
    results = results if pool else [found for position, found in enumerate(results) if position not in errors]
    if html:  # before printing, which a closed pipe ends
        filters = describe_filters(in_camera, person, since, until, per_person, exact, fair)
        write_results(html, opened, readable, results, [filters, *pooled, *errors.values()], bool(pool))
        note(f"Open {html.resolve()}")
    answers = list(zip(readable, results, strict=False))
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
    for text in [*pooled, *order_notes(results)]:
        note(text)
    if not any(results):
        note("No entry passes these filters." if len(opened) else f"{opened.path} is empty.")
    exit_if_unreadable(list(errors.values()), "the rest were searched")
