"""The page of a gallery's ranked results."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import PurePath

from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath
from reid_zoo.gallery.entries import Match, order_notes
from reid_zoo.gallery.gallery import Gallery
from reid_zoo.pages.ranking import Ranking, Tile
from reid_zoo.pages.render import thumbnail, write_page
from reid_zoo.retrieval.labelling import File

MAX_TILES = 3000  # about 12 MB


def check_page_name(path: StrPath) -> None:
    """Keeps a slip of the hand from overwriting an image or a gallery."""
    if PurePath(path).suffix.lower() not in (".html", ".htm"):
        raise ReidError(f"{path} is no name for a page; end it in .html")


def match_tile(rank: int, match: Match, picture: str | None) -> Tile:
    time = f"{match.time.astimezone():%y-%m-%d %H:%M}" if match.time else None
    details = (*_caption(match.person, match.camera, match.source), time)
    return Tile(picture, f"{rank}: {match.distance} bits", details, match.source)


def write_results(
    path: StrPath,
    gallery: Gallery,
    queries: Sequence[File],
    results: Sequence[Sequence[Match]],
    notes: Sequence[str] = (),
) -> None:
    """Draw each query beside its matches, marked right or wrong where the labels of both tell."""
    people, room = set(gallery.people()), MAX_TILES
    rankings: list[Ranking] = []

    @cache
    def picture(id: int) -> str | None:
        return thumbnail(gallery.picture(id))

    def tile(rank: int, match: Match, person: str | None) -> Tile:
        plain = match_tile(rank, match, picture(match.id))
        if person not in people or match.person is None:
            return plain
        return replace(plain, verdict="right" if match.person == person else "wrong")

    for query, matches in zip(queries, results, strict=True):
        if room <= 0:
            notes = [*notes, f"This page is full after {len(rankings):,} of the {len(queries):,} queries."]
            break
        asked = Tile(
            thumbnail(query.path), "query", _caption(query.person, query.camera, query.path), query.path
        )
        rankings.append(Ranking(asked, [tile(n, m, query.person) for n, m in enumerate(matches[:room], 1)]))
        room -= 1 + len(matches)
    summary = (
        f"The nearest of {len(gallery):,} entries, by how many of {gallery.model.name}'s "
        f"{gallery.model.bits:,} bits differ. Near does not prove the same person."
    )
    if any(found.verdict for ranking in rankings for found in ranking.results):
        summary += " Green and red marks compare the labels."
    write_page(path, "search.html", summary=summary, notes=[*notes, *order_notes(results)], rankings=rankings)


def _caption(person: str | None, camera: str | None, source: str | None) -> tuple[str | None, ...]:
    return person or (source and PurePath(source).name), camera
