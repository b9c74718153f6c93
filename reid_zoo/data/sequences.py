"""A sequence is what one camera saw, together with a tracker's output for it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reid_zoo.data.cameras import camera_in
from reid_zoo.data.labels import clean
from reid_zoo.data.mot import MotFile, read_mot
from reid_zoo.data.video import FrameFolder, Video
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath

_MOT_SUFFIXES = (".txt", ".csv")


@dataclass(frozen=True)
class TrackedSequence:
    """One camera's frames, with the rows of the MOT file that belongs to them."""

    name: str
    footage: Video | FrameFolder
    rows: MotFile

    @property
    def camera(self) -> str:
        """The camera that the name speaks of, as in `cam2_monday`, or else the name itself."""
        return camera_in([self.name]) or clean(self.name)


@dataclass(frozen=True)
class LinkedTrack:
    """Who was where and when.

    Attributes:
        person: The id that means this person in every sequence.
        name: The person's name in the gallery, if one was given.
        sequence: The name of the video or folder.
        track: The tracker's id.
        first_frame: The track's first frame, counted as in the MOT file.
        last_frame: Its last.
        start: The seconds from the beginning of the sequence to the first frame, if the frame rate is known.
        end: Those to the last frame.
    """

    person: int
    name: str | None
    sequence: str
    track: int
    first_frame: int
    last_frame: int
    start: float | None
    end: float | None


def open_sequences(paths: Iterable[StrPath]) -> list[TrackedSequence]:
    """Open videos that have a MOT file of the same stem beside them, and MOTChallenge folders.

    Raises:
        ReidError: If a file is missing or bad, a row lies in a frame that does not exist, or two sequences
            have one name.
    """
    sequences: dict[str, TrackedSequence] = {}
    for path in paths:
        sequence = _open(Path(path))
        if (twin := sequences.setdefault(sequence.name.casefold(), sequence)) is not sequence:
            raise ReidError(
                f"{twin.footage.path} and {sequence.footage.path} would both be written as "
                f"{sequence.name}.txt; give each sequence once, under a name of its own"
            )
    if not sequences:
        raise ReidError("there is nothing to link; give videos or MOTChallenge folders")
    return list(sequences.values())


def _open(path: Path) -> TrackedSequence:
    if path.is_dir():
        if not ((path / "img1").is_dir() and (path / "gt/gt.txt").is_file()):
            raise ReidError(
                f"{path} lacks img1/ or gt/gt.txt; give a MOTChallenge folder, or the video files themselves"
            )
        name = Path(os.path.abspath(path)).name  # noqa: PTH100 (a link keeps its name)
        sequence = TrackedSequence(name, FrameFolder(path / "img1"), read_mot(path / "gt/gt.txt"))
    elif not path.is_file():
        raise ReidError(f"{path} does not exist; give a video file or a MOTChallenge folder")
    elif path.suffix.lower() in _MOT_SUFFIXES:
        raise ReidError(f"{path} is no video; give the video, and keep this file beside it")
    else:
        rows = read_mot(_mot_file_beside(path))
        sequence = TrackedSequence(path.stem, Video(path), rows)
    for frame, row in zip(*np.unique(sequence.rows.frames, return_index=True), strict=True):
        if cause := sequence.footage.lacks(int(frame)):
            raise ReidError(f"{sequence.rows.where(row)}: there is no frame {frame}, because {cause}")
    return sequence


def _mot_file_beside(video: Path) -> Path:
    for suffix in _MOT_SUFFIXES:
        for file in (video.with_suffix(suffix), video.with_suffix(suffix.upper())):
            if file.is_file():
                return file
    raise ReidError(f"{video} has no tracks; put the tracker's MOT file at {video.with_suffix('.txt')}")
