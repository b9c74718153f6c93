"""The `gallery` group: looking after a gallery."""

import re
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from reid_zoo.cli.common import (
    JsonFlag,
    ModelArgument,
    note,
    open_model,
    print_json,
    print_record,
    print_table,
)
from reid_zoo.cli.gallery_options import (
    GALLERY_HELP,
    CamerasFilter,
    PeopleFilter,
    SinceFilter,
    UntilFilter,
    open_gallery,
)
from reid_zoo.errors import ReidError

if TYPE_CHECKING:
    from reid_zoo.gallery.gallery import Gallery

app = typer.Typer()
group = typer.Typer(help="Inspect, correct, copy, export or re-encode a gallery.", no_args_is_help=True)
app.add_typer(group, name="gallery")

GalleryArgument = Annotated[str, typer.Argument(help=GALLERY_HELP)]
IdsFilter = Annotated[
    list[int] | None, typer.Option("--entry", "--id", help="Only this id; may be repeated.")
]

_HOURS = {"h": 1, "d": 24, "w": 7 * 24}


@group.command()
def info(gallery: GalleryArgument, as_json: JsonFlag = False) -> None:
    """Its model, size, people, cameras and calibration."""
    opened = open_gallery(gallery)
    facts = opened.info()
    if as_json:
        print_json(facts)
        return
    facts["cameras"] = ", ".join(f"{name} ({count:,})" for name, count in facts["cameras"].items()) or None
    if calibration := opened.calibration:
        facts["calibration"] = (
            f"{calibration.false_match_rate * 100:g}% false matches; "
            f"from {calibration.people:,} people in {calibration.source}"
        )
    if calibration and (fitted := calibration.templates):
        for query in fitted.miss_rates:
            missed = fitted.miss_rate(query, facts["people"])
            facts[f"{query}s missed"] = f"about {missed:.0%}, with this many people"
    print_table((), [(name.replace("_", " "), value) for name, value in facts.items()])


@group.command("list")
def list_entries(
    gallery: GalleryArgument,
    entry: IdsFilter = None,
    person: PeopleFilter = None,
    in_camera: CamerasFilter = None,
    since: SinceFilter = None,
    until: UntilFilter = None,
    limit: Annotated[int, typer.Option(min=1, help="Show no more than this many.")] = 1000,
    as_json: JsonFlag = False,
) -> None:
    """Its entries, in the order of adding."""
    entries = open_gallery(gallery).entries(
        entry, limit + 1, people=person, cameras=in_camera, since=since, until=until
    )
    if as_json:
        print_json([entry.to_dict() for entry in entries[:limit]])
    else:
        rows = [(e.id, e.person, e.camera, e.time and e.time.astimezone(), e.source) for e in entries[:limit]]
        print_table(("id", "person", "camera", "time", "source"), rows)
    if len(entries) > limit:
        note(f"There are more than these {limit:,}; raise --limit, or export a CSV.")


@group.command()
def label(
    gallery: GalleryArgument,
    name: Annotated[str, typer.Argument(help="The person whom the entries show.")],
    entry: IdsFilter = None,
    person: PeopleFilter = None,
    as_json: JsonFlag = False,
) -> None:
    """Name some entries, or rename or merge people."""
    opened = open_gallery(gallery)
    _require_all(opened, entry, person)
    print_record(as_json, labelled=opened.label(name, entry, person))


@group.command()
def remove(
    gallery: GalleryArgument,
    entry: IdsFilter = None,
    person: PeopleFilter = None,
    older_than: Annotated[str | None, typer.Option(help="An age such as 12h, 30d or 6w.")] = None,
    before: Annotated[str | None, typer.Option(help="A time such as 2026-05-31T14:30.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the entries.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Erase the entries that meet every condition given."""
    opened, age = open_gallery(gallery), None if older_than is None else _age(older_than)
    _require_all(opened, entry, person)
    count = opened.remove(entry, person, older_than=age, before=before, dry_run=dry_run)
    if entry and person and not count and not (older_than or before):
        raise ReidError(f"nothing was changed: those entries of {opened.path} show other people")
    print_record(as_json, **{"would_remove" if dry_run else "removed": count}, entries=len(opened))


@group.command()
def export(
    gallery: GalleryArgument,
    out: Annotated[str, typer.Option("--out", "-o", help="A name ending in .npz, .npy, .csv or .faiss.")],
    as_json: JsonFlag = False,
) -> None:
    """Write its entries for NumPy, a spreadsheet or FAISS."""
    print_record(as_json, exported=open_gallery(gallery).export(out))


@group.command()
def copy(
    gallery: Annotated[str, typer.Argument(metavar="FROM", help=GALLERY_HELP)],
    to: Annotated[str, typer.Argument(metavar="TO", help="A file or URL that has no gallery yet.")],
    as_json: JsonFlag = False,
) -> None:
    """Copy all of it, from a file to PostgreSQL, back, or within either."""
    copied = open_gallery(gallery).copy(to)
    print_record(as_json, copied=len(copied), to=str(copied.path))


@group.command()
def reencode(
    gallery: GalleryArgument,
    model: ModelArgument,
    drop_missing: Annotated[
        bool, typer.Option("--drop-missing", help="Remove entries with no picture.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Move it to another model, from its files or kept crops, keeping ids and labels."""
    from reid_zoo.gallery.reencoding import Lost, ReencodeError

    def name_each(lost: Lost) -> None:
        for entry, reason in lost:
            note(f"entry {entry.id} ({entry.person or 'no person'}): {reason}")

    opened = open_gallery(gallery)
    was_calibrated = opened.calibration is not None
    try:
        lost = opened.reencode(open_model(model), drop_missing)
    except ReencodeError as error:
        name_each(error.lost)
        raise
    name_each(lost)
    print_record(as_json, reencoded=len(opened), dropped=len(lost))
    if was_calibrated and opened.calibration is None:
        note(f"The old thresholds do not fit the new codes; run: reid-zoo calibrate {opened.path}")


def _require_all(gallery: "Gallery", ids: list[int] | None, people: list[str] | None) -> None:
    """A typo must not pass for a correction or an erasure."""
    from reid_zoo.data.labels import clean
    from reid_zoo.gallery.editing import no_such_person

    if ids and (missing := set(ids) - {entry.id for entry in gallery.entries(ids)}):
        raise ReidError(f"nothing was changed: there is no entry {min(missing)}; see `reid-zoo gallery list`")
    known = gallery.people() if people else []
    if unknown := set(map(clean, people or ())) - set(known):
        raise no_such_person(min(unknown), known)


def _age(text: str) -> timedelta:
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?(h|d|w)(?:ours?|ays?|eeks?)?", text.strip().lower())
    if not match:
        raise ReidError(f"{text!r} is no age; give hours, days or weeks, such as 12h, 30d or 6w")
    return timedelta(hours=float(match[1]) * _HOURS[match[2]])
