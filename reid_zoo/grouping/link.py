"""`link`: videos and a tracker's output in, one id for each person out."""

import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import astuple, fields
from itertools import filterfalse
from pathlib import Path

import numpy as np

from reid_zoo.data.mot import NO_TRACK
from reid_zoo.data.records import counted
from reid_zoo.data.sequences import LinkedTrack, TrackedSequence, open_sequences
from reid_zoo.data.spreadsheets import write_csv
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath, require_unused, staged
from reid_zoo.gallery.gallery import Gallery
from reid_zoo.gallery.times import Times, seconds_per_image
from reid_zoo.grouping.roster import Roster
from reid_zoo.grouping.tracks import Track, encode_tracks, find_tracks, simultaneous_tracks
from reid_zoo.pages.linked import write_linked
from reid_zoo.pages.results import check_page_name
from reid_zoo.retrieval.linking import link_tracks
from reid_zoo.zoo.interface import ImageEncoder, Model
from reid_zoo.zoo.registry import DEFAULT_MODEL, as_encoder

logger = logging.getLogger(__name__)

TABLE = "people.csv"


def link(
    sequences: StrPath | Iterable[StrPath],
    out: StrPath | None = None,
    *,
    model: Model | None = None,
    gallery: Gallery | StrPath | None = None,
    html: StrPath | None = None,
    time: Times = None,
    keep_crops: bool = False,
    restore: bool = False,
) -> list[LinkedTrack]:
    """Give each person one id across all tracks and cameras. It needs no labels and no threshold.

    Args:
        sequences: Videos, each with a MOT file of the same stem beside it, or MOTChallenge folders.
        out: A new folder, for each sequence's MOT file with the new ids, and for the table `people.csv`.
        model: A zoo name, a saved folder or an encoder. The default is the gallery's model, or "fusion".
        gallery: A gallery, or its path, in which people keep their ids from run to run. New people are added.
        html: Where to write a page that shows each person's tracks.
        time: When the sequences begin, one time for all or one for each. The gallery's entries get theirs
            from it.
        keep_crops: Whether the gallery stores the crops too, as one opened with `keep_crops` always does.
        restore: Whether to link and store tracks again that were erased from the gallery.

    Returns:
        Every track, in order of person, sequence and time, apart from those erased from the gallery.

    Raises:
        ReidError: If a sequence or a time is bad, or `out` is not empty. Nothing is written then.

    Example:
        >>> for found in reid_zoo.link(["door.mp4", "hall.mp4"], out="linked"):
        ...     print(found.person, found.sequence, found.start, found.end)
    """
    if gallery is None and (time is not None or keep_crops or restore):
        raise ReidError(
            "--time, --keep-crops and --restore are about a gallery's entries; give --gallery too"
        )
    if html is not None:
        check_page_name(html)
    if out is not None:
        require_unused(Path(out))
    opened = open_sequences([sequences] if isinstance(sequences, str | os.PathLike) else sequences)
    found = [(sequence, find_tracks(sequence)) for sequence in opened]
    starts = _starts(opened, time)
    with ExitStack() as stack:
        folder = None if out is None else stack.enter_context(staged(out))
        encoder, store = _open(model, gallery, stack)
        keep_crops |= isinstance(gallery, Gallery) and gallery.keep_crops
        for sequence, own in found:
            encode_tracks(sequence, own, encoder, html is not None, keep_crops)
        roster = None if store is None else Roster(store, _tracks(found), restore)
        if roster is not None and (erased := sum(map(roster.was_erased, _tracks(found)))):
            logger.warning("Left out %s; --restore brings them back.", counted(erased, "erased track"))
            found = [(sequence, list(filterfalse(roster.was_erased, own))) for sequence, own in found]
        tracks = _tracks(found)
        people = _identify(tracks, _simultaneous(found), roster, starts)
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


def _starts(sequences: list[TrackedSequence], time: Times) -> dict[str, float]:
    """When each sequence begins, in Unix seconds or as NaN."""
    times = [time] * len(sequences) if isinstance(time, str) or not isinstance(time, Iterable) else list(time)
    if len(times) != len(sequences):
        raise ReidError(f"there are {len(times)} times for {len(sequences)} sequences; give one, or one each")
    for sequence, start in zip(sequences, times, strict=True):
        if start is not None and not sequence.footage.rate:
            raise ReidError(
                f"{sequence.footage.path} has no frame rate, so its frames have no times; leave --time out, "
                "or give a folder a seqinfo.ini with frameRate"
            )
    return dict(zip((own.name for own in sequences), seconds_per_image(times, len(times)), strict=True))


def _tracks(found: list[tuple[TrackedSequence, list[Track]]]) -> list[Track]:
    return [track for _, own in found for track in own]


def _simultaneous(found: list[tuple[TrackedSequence, list[Track]]]) -> np.ndarray:
    starts = np.cumsum([0, *(len(tracks) for _, tracks in found)])
    return np.concatenate(
        [simultaneous_tracks(*own) + start for own, start in zip(found, starts, strict=False)]
    )


def _identify(
    tracks: list[Track], apart: np.ndarray, roster: Roster | None, starts: dict[str, float]
) -> list[tuple[int, str | None]]:
    """Each track's id and name."""
    codes = [np.array(track.codes) for track in tracks]
    cameras: list[str | None] = [track.sequence.camera for track in tracks]
    if roster is None:
        return [(group + 1, None) for group in link_tracks(codes, cameras, apart).tolist()]
    known = [*map(roster.person_of, tracks), *(sighting.person for sighting in roster.sightings)]
    codes += [sighting.codes for sighting in roster.sightings]
    cameras += [sighting.camera for sighting in roster.sightings]
    groups = link_tracks(codes, cameras, apart, known).tolist()
    names = {group: name for group, name in zip(groups, known, strict=True) if name is not None}
    return [*roster.enrol(tracks, groups[: len(tracks)], names, starts)]


def _describe(track: Track, person: int, name: str | None) -> LinkedTrack:
    first, last, rate = int(track.frames[0]), int(track.frames[-1]), track.sequence.footage.rate
    start, end = (round(max(frame - 1, 0) / rate, 2) if rate else None for frame in (first, last))
    return LinkedTrack(person, name, track.sequence.name, track.id, first, last, start, end)


def _write(folder: Path, sequences: list[TrackedSequence], linked: list[LinkedTrack]) -> None:
    folder.mkdir()
    # The rows of an erased track stay, but belong to nobody.
    ids = {own.name: dict.fromkeys(own.rows.tracks.tolist(), NO_TRACK) for own in sequences}
    for found in linked:
        ids[found.sequence][found.track] = found.person
    for sequence in sequences:
        with (folder / f"{sequence.name}.txt").open("w", encoding="utf-8") as file:
            file.writelines(sequence.rows.with_ids(ids[sequence.name]))
    write_csv(folder / TABLE, [[column.name for column in fields(LinkedTrack)], *map(astuple, linked)])
