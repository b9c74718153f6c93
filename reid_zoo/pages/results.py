"""The page of a gallery's ranked results."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePath

from reid_zoo.data.cameras import person_before_camera
from reid_zoo.data.labels import clean
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.gallery.entries import Match, order_notes
from reid_zoo.gallery.gallery import Gallery
from reid_zoo.gallery.pictures import locate
from reid_zoo.pages.render import Ranking, Tile, thumbnail, write_page
from reid_zoo.retrieval.labelling import File

MAX_TILES = 3000  # about 12 MB


def check_page_name(path: StrPath) -> None:
    """Keeps a slip of the hand from overwriting an image or a gallery."""
    if PurePath(path).suffix.lower() not in (".html", ".htm"):
        raise ReidError(f"{path} is no name for a page; end it in .html")


def _match_tile(rank: int, match: Match, picture: str | None) -> Tile:
    time = f"{match.time.astimezone():%Y-%m-%d %H:%M:%S}" if match.time else None
    details = (*_caption(match.person, match.camera, match.source), time)
    return Tile(picture, f"{rank}: {match.distance} bits", details, match.source)


def describe_filters(
    cameras: Sequence[str] | None = None,
    people: Sequence[str] | None = None,
    since: str | None = None,
    until: str | None = None,
    per_person: bool = False,
    exact: bool = True,
    fair: bool = True,
) -> str:
    """The options of a search, in sentences."""
    filters = [
        f"from camera {' or '.join(cameras)}" if cameras else None,
        f"of {' or '.join(people)}" if people else None,
        since and f"taken at or after {since}",
        until and f"taken before {until}",
    ]
    chosen = ", ".join(text for text in filters if text)
    sentences = [
        f"Only entries {chosen} were searched." if chosen else "All entries were searched, with no filter.",
        per_person and "Each person's best entry is shown.",
        not exact and "The fast search was used, which can miss a near entry.",
        not fair and "The order is by distance alone, whatever the camera.",
    ]
    return " ".join(text for text in sentences if text)


def write_results(
    path: StrPath,
    gallery: Gallery,
    queries: Sequence[File],
    results: Sequence[Sequence[Match]],
    notes: Sequence[str] = (),
    pooled: bool = False,
) -> None:
    """Draw each query beside its matches, marked right or wrong where the labels of both tell.

    With `pooled`, all the `queries` made one query, and the first stands for them.
    """
    people, room = set(gallery.people()), MAX_TILES
    groups = [queries] if pooled else [[query] for query in queries]
    rankings: list[Ranking] = []

    @cache
    def picture(id: int) -> str | None:
        return thumbnail(gallery.picture(id))

    def ranking(files: Sequence[File], matches: Sequence[Match]) -> Ranking:
        query, paths = files[0], {locate(file.path) for file in files}
        # A copy of the query is recognised by its code.
        own = [match for match in matches if match.source in paths or not match.distance]
        person = _person_of(query, [match for match in own if match.source in paths] or own, people)
        tiles = []
        for rank, match in enumerate(matches, 1):
            tile = _match_tile(rank, match, picture(match.id))
            if match in own:
                tile = replace(tile, details=(*tile.details, "same as the query"))
            elif person in people and match.person is not None:
                tile = replace(tile, verdict="right" if match.person == person else "wrong")
            tiles.append(tile)
        caption = _caption(person, query.camera, query.path)
        return Ranking(Tile(thumbnail(query.path), "query", caption, query.path), tiles)

    for files, matches in zip(groups, results, strict=True):
        if room <= 0:
            notes = [*notes, f"This page is full after {len(rankings):,} of the {len(groups):,} queries."]
            break
        rankings.append(ranking(files, matches[:room]))
        room -= 1 + len(matches)
    summary = (
        f"The nearest of {len(gallery):,} entries, by how many of {gallery.model.name}'s "
        f"{gallery.model.bits:,} bits differ. Near does not prove the same person."
    )
    if any(found.verdict for ranking in rankings for found in ranking.results):
        summary += " A tick means that an entry has the name shown under the query, and a cross another name."
    write_page(path, "search.html", summary=summary, notes=[*notes, *order_notes(results)], rankings=rankings)


def _person_of(query: File, own: Sequence[Match], people: Collection[str]) -> str | None:
    """The name that the query came with, or else that of its own entry or in its path."""
    if query.person in people or query.person_given:
        return query.person
    names = [*(match.person for match in own), *(() if query.person else _names_in(query.path))]
    return next((name for name in names if name in people), query.person)


def _names_in(path: str) -> Iterator[str]:
    """One file shows no layout, so these count only where the gallery has a person of that name."""
    file = Path(path).absolute()
    if labels := person_before_camera(file.stem):
        yield labels[0]
    yield from (clean(folder.name) for folder in file.parents[:2])


def _caption(person: str | None, camera: str | None, source: str | None) -> tuple[str | None, ...]:
    return person or (source and PurePath(source).name), camera
