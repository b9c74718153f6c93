"""`link`: videos and a tracker's output in, one id for each person out."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import astuple, fields
from pathlib import Path

import numpy as np

from reid_zoo.data.sequences import LinkedTrack, TrackedSequence, open_sequences
from reid_zoo.data.spreadsheets import write_csv
from reid_zoo.files import StrPath, require_unused, staged
from reid_zoo.gallery.gallery import Gallery
from reid_zoo.grouping.roster import Roster
from reid_zoo.grouping.tracks import Track, encode_tracks, find_tracks, simultaneous_tracks
from reid_zoo.pages.linked import write_linked
from reid_zoo.pages.results import check_page_name
from reid_zoo.retrieval.linking import link_tracks
from reid_zoo.zoo.interface import ImageEncoder, Model
from reid_zoo.zoo.registry import DEFAULT_MODEL, as_encoder

TABLE = "people.csv"


def link(
    sequences: StrPath | Iterable[StrPath],
    out: StrPath | None = None,
    *,
    model: Model | None = None,
    gallery: Gallery | StrPath | None = None,
    html: StrPath | None = None,
) -> list[LinkedTrack]:
    """Give each person one id across all tracks and cameras. It needs no labels and no threshold.

    Args:
        sequences: Videos, each with a MOT file of the same stem beside it, or MOTChallenge folders.
        out: A new folder, for each sequence's MOT file with the new ids, and for the table `people.csv`.
        model: A zoo name, a saved folder or an encoder. The default is the gallery's model, or "fusion".
        gallery: A gallery, or its path, in which people keep their ids from run to run. New people are added.
        html: Where to write a page that shows each person's tracks.

    Returns:
        Every track, in order of person, sequence and time.

    Raises:
        ReidError: If a sequence is bad or `out` is not empty. Nothing is written then.

    Example:
        >>> for found in reid_zoo.link(["door.mp4", "hall.mp4"], out="linked"):
        ...     print(found.person, found.sequence, found.start, found.end)
    """
    if html is not None:
        check_page_name(html)
    if out is not None:
        require_unused(Path(out))
    opened = open_sequences([sequences] if isinstance(sequences, str | os.PathLike) else sequences)
    found = [(sequence, find_tracks(sequence)) for sequence in opened]
    tracks = [track for _, own in found for track in own]
    with ExitStack() as stack:
        folder = None if out is None else stack.enter_context(staged(out))
        encoder, store = _open(model, gallery, stack)
        for sequence, own in found:
            encode_tracks(sequence, own, encoder, pictures=html is not None)
        people = _identify(tracks, _simultaneous(found), store)
        linked = [_describe(track, *person) for track, person in zip(tracks, people, strict=True)]
        order = sorted(range(len(linked)), key=lambda position: linked[position].person)
        if folder is not None:
            _write(folder, opened, [linked[position] for position in order])
    if html is not None:
        write_linked(html, [(linked[position], tracks[position].pictures[0]) for position in order])
    return [linked[position] for position in order]


def _open(
    model: Model | None, gallery: Gallery | StrPath | None, stack: ExitStack
) -> tuple[ImageEncoder, Gallery | None]:
    if gallery is None:
        return as_encoder(DEFAULT_MODEL if model is None else model), None
    if not isinstance(gallery, Gallery):
        gallery = Gallery(gallery, model)
        stack.callback(gallery.discard_if_new)
    elif model is not None:
        gallery = Gallery(gallery.path, model)  # which refuses another model than its own
    return gallery.model, gallery


def _simultaneous(found: list[tuple[TrackedSequence, list[Track]]]) -> np.ndarray:
    starts = np.cumsum([0, *(len(tracks) for _, tracks in found)])
    return np.concatenate(
        [simultaneous_tracks(*own) + start for own, start in zip(found, starts, strict=False)]
    )


def _identify(
    tracks: list[Track], apart: np.ndarray, gallery: Gallery | None
) -> list[tuple[int, str | None]]:
    """Each track's id and name."""
    codes = [np.array(track.codes) for track in tracks]
    cameras: list[str | None] = [track.sequence.camera for track in tracks]
    if gallery is None:
        return [(group + 1, None) for group in link_tracks(codes, cameras, apart).tolist()]
    roster = Roster(gallery)
    known = [*map(roster.person_of, tracks), *(sighting.person for sighting in roster.sightings)]
    codes += [sighting.codes for sighting in roster.sightings]
    cameras += [sighting.camera for sighting in roster.sightings]
    groups = link_tracks(codes, cameras, apart, known).tolist()
    names = {group: name for group, name in zip(groups, known, strict=True) if name is not None}
    return [*roster.enrol(tracks, groups[: len(tracks)], names)]


def _describe(track: Track, person: int, name: str | None) -> LinkedTrack:
    first, last, rate = int(track.frames[0]), int(track.frames[-1]), track.sequence.footage.rate
    start, end = (round(max(frame - 1, 0) / rate, 2) if rate else None for frame in (first, last))
    return LinkedTrack(person, name, track.sequence.name, track.id, first, last, start, end)


def _write(folder: Path, sequences: list[TrackedSequence], linked: list[LinkedTrack]) -> None:
    folder.mkdir()
    ids: dict[str, dict[int, int]] = {sequence.name: {} for sequence in sequences}
    for found in linked:
        ids[found.sequence][found.track] = found.person
    for sequence in sequences:
        with (folder / f"{sequence.name}.txt").open("w", encoding="utf-8") as file:
            file.writelines(sequence.rows.with_ids(ids[sequence.name]))
    write_csv(folder / TABLE, [[column.name for column in fields(LinkedTrack)], *map(astuple, linked)])
