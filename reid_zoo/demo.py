"""The demo: a search among some crops, and the linking of drawn tracks. Each writes a page."""

import logging
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from reid_zoo.data.drawn import draw_people
from reid_zoo.data.drawn_videos import draw_videos
from reid_zoo.data.sequences import LinkedTrack
from reid_zoo.errors import ImageError, ReidError
from reid_zoo.files import StrPath
from reid_zoo.gallery.entries import Match
from reid_zoo.gallery.gallery import Gallery
from reid_zoo.grouping.link import link
from reid_zoo.pages.results import check_page_name, write_results
from reid_zoo.retrieval.labelling import File, list_files
from reid_zoo.zoo.interface import ImageEncoder

logger = logging.getLogger(__name__)

QUERIES = 8
MAX_IMAGES = 2000
DRAWN = "These pedestrians are drawn, not photographed. For real ones, run: reid-zoo demo FOLDER"


@dataclass(frozen=True)
class Demo:
    entries: int
    queries: list[File]
    results: list[list[Match]]


def run_demo(model: ImageEncoder, page: StrPath, folder: StrPath | None = None) -> Demo:
    """Search `folder`, or drawn pedestrians, with a few of its own images. Only the page is kept."""
    check_page_name(page)
    with TemporaryDirectory() as scratch:
        notes = []
        if folder is None:
            folder = Path(scratch) / "drawn"
            draw_people(folder, people=20, images=15)
            notes.append(DRAWN)
        files = sorted(list_files([folder]), key=lambda file: file.person is None)
        if len(files) > MAX_IMAGES:
            notes.append(
                f"The demo took {MAX_IMAGES:,} of the {len(files):,} images; `reid-zoo index` takes all."
            )
        if len(files) < 2:
            raise ReidError(
                f"{folder} holds one image; the demo needs one to look for and others to look among"
            )
        for text in notes:
            logger.info(text)
        queries, others = _split(files[:MAX_IMAGES])
        gallery = Gallery(Path(scratch) / "demo.gallery", model)
        for failure in gallery.index_files(others).failed:
            logger.warning(failure)
        asked, results = [], []
        for query in queries:
            try:
                results += gallery.search(query.path, camera=query.camera)
                asked.append(query)
            except ImageError as error:
                logger.warning(error)
        if not asked or not len(gallery):
            raise ReidError(f"too few of the images in {folder} can be read")
        write_results(page, gallery, asked, results, notes)
        return Demo(len(gallery), asked, results)


def link_drawn_tracks(model: ImageEncoder, page: StrPath) -> list[tuple[LinkedTrack, int]]:
    """Draw two cameras' videos and link their tracks. Only the page is kept.

    Args:
        model: The encoder that compares the tracks.
        page: Where to write the page of each person's tracks.

    Returns:
        Each track, in order of person, with the number of the drawn person whom it really shows.
    """
    with TemporaryDirectory() as scratch:
        truth = draw_videos(scratch)
        tracks = link(list(truth), model=model, html=page)
    drawn = {video.stem: people for video, people in truth.items()}
    return [(track, drawn[track.sequence][track.track]) for track in tracks]


def _split(files: list[File]) -> tuple[list[File], list[File]]:
    """Queries and the rest. Where labels allow, each query's person is left only under other cameras."""
    by_person: dict[str, list[File]] = {}
    for file in files:
        if file.person is not None:
            by_person.setdefault(file.person, []).append(file)
    seen_again = [group for group in by_person.values() if len(group) > 1]
    queries = [group[0] for group in seen_again] or files[: len(files) // 2 * 2 : 2]
    queries = queries[:: max(1, len(queries) // QUERIES)][:QUERIES]
    held = set(queries)
    for query in queries:
        group = by_person.get(query.person or "", [])
        if any(file.camera != query.camera for file in group):
            held |= {file for file in group if file.camera == query.camera}
    return queries, [file for file in files if file not in held]
