"""The page of each person's tracks."""

from collections.abc import Sequence
from itertools import groupby

from reid_zoo.data.records import counted
from reid_zoo.data.sequences import LinkedTrack
from reid_zoo.files import StrPath
from reid_zoo.pages.render import Tile, write_page
from reid_zoo.pages.results import MAX_TILES


def describe_linking(tracks: Sequence[LinkedTrack]) -> str:
    """Say in a sentence how many tracks became how many people."""
    people = counted(len({track.person for track in tracks}), "person", "people")
    return f"Linked {counted(len(tracks), 'track')} into {people}."


def when(track: LinkedTrack) -> str:
    """A track's time in its sequence, such as "0:07-1:12", or its frames if the rate is not known."""
    if track.start is None or track.end is None:
        return f"frames {track.first_frame}-{track.last_frame}"
    return "-".join("{}:{:02}".format(*divmod(int(seconds), 60)) for seconds in (track.start, track.end))


def write_linked(path: StrPath, tracks: Sequence[tuple[LinkedTrack, str | None]]) -> None:
    """Draw a card for each person, from tracks in order of person, each with its `thumbnail`."""
    people = [
        (f"Person {person}", name, [_tile(*track) for track in own])
        for (person, name), own in groupby(tracks[:MAX_TILES], lambda pair: (pair[0].person, pair[0].name))
    ]
    summary = describe_linking([track for track, _ in tracks])
    if len(tracks) > MAX_TILES:
        summary += f" This page shows the first {MAX_TILES:,} tracks."
    write_page(path, "linked.html", summary=summary, people=people)


def _tile(track: LinkedTrack, picture: str | None) -> Tile:
    place = f"{track.sequence}, track {track.track}, frames {track.first_frame} to {track.last_frame}"
    return Tile(picture, track.sequence, (f"track {track.track}", when(track)), place)
