"""From a sequence to its tracks, each with the codes of a few clear crops."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice

from reid_zoo.codes import Codes
from reid_zoo.data.images import Pixels, as_file
from reid_zoo.data.mot import NO_TRACK
from reid_zoo.data.sequences import TrackedSequence
from reid_zoo.errors import ReidError
from reid_zoo.hamming.distances import hamming_distances
from reid_zoo.pages.render import thumbnail
from reid_zoo.progress import track as with_progress
from reid_zoo.retrieval.frames import crop_boxes
from reid_zoo.retrieval.tracks import choose_crops, clarity, rows_by, simultaneous
from reid_zoo.retrieval.whitening import Numbers
from reid_zoo.zoo.interface import ImageEncoder

_BATCH = 32
_AWAY_SECONDS, _USUAL_RATE = 2, 25


@dataclass
class Track:
    """`rows` are all its rows of the MOT file in order of time, and `chosen` are those that are encoded."""

    sequence: TrackedSequence
    rows: Numbers
    chosen: Numbers
    codes: list[Codes] = field(default_factory=list)
    digests: list[bytes] = field(default_factory=list)  # of the crops' pixels
    crops: list[bytes | None] = field(default_factory=list)  # as files, where a gallery keeps them
    pictures: list[str | None] = field(default_factory=list)

    @property
    def id(self) -> int:
        """The number that the tracker gave it."""
        return int(self.sequence.rows.tracks[self.rows[0]])

    @property
    def frames(self) -> Numbers:
        """The frames in which it has a box, in rising order."""
        return self.sequence.rows.frames[self.rows]

    def add(self, code: Codes, crop: Pixels, picture: bool, keep: bool) -> None:
        """Record the next chosen crop. After the last, only the picture most like the others is kept."""
        self.codes.append(code)
        self.digests.append(hashlib.sha256(crop.tobytes()).digest()[:16])
        self.crops.append(as_file(crop) if keep else None)
        self.pictures.append(thumbnail(crop) if picture else None)
        if len(self.codes) == len(self.chosen):
            self.pictures = [self.pictures[hamming_distances(self.codes, self.codes).sum(axis=1).argmin()]]


def find_tracks(sequence: TrackedSequence) -> list[Track]:
    """The tracks in order of first appearance, not yet encoded.

    Raises:
        ReidError: If a track lies wholly outside the frame.
    """
    mot, size, tracks = sequence.rows, sequence.footage.size, []
    clarities = clarity(mot.frames, mot.boxes, mot.scores, size)
    for rows in rows_by(mot.tracks):
        if mot.tracks[rows[0]] == NO_TRACK:
            continue
        if not clarities[rows].any():
            raise ReidError(
                f"{mot.where(rows[0])}: no box of track {mot.tracks[rows[0]]} covers 2 x 2 pixels of the "
                f"{size[0]} x {size[1]} frame; give left, top, width and height in that frame's pixels"
            )
        rows = rows[mot.frames[rows].argsort()]
        tracks.append(Track(sequence, rows, rows[choose_crops(clarities[rows])]))
    return sorted(tracks, key=lambda track: track.frames[0])


def simultaneous_tracks(sequence: TrackedSequence, tracks: list[Track]) -> Numbers:
    """Pairs of positions in `tracks`."""
    gap = _AWAY_SECONDS * (sequence.footage.rate or _USUAL_RATE)
    return simultaneous([track.frames for track in tracks], gap)


def encode_tracks(
    sequence: TrackedSequence, tracks: list[Track], model: ImageEncoder, pictures: bool, keep_crops: bool
) -> None:
    """Fill in the tracks' codes, and their pictures and crops if asked, in one pass over the frames."""
    crops = _crops(sequence, tracks)
    with ThreadPoolExecutor(1) as decoder:  # decodes the next frames while a batch is encoded
        following = decoder.submit(list, islice(crops, _BATCH))
        while batch := following.result():
            following = decoder.submit(list, islice(crops, _BATCH))
            codes = model.encode([crop for _, crop in batch], camera=sequence.camera)
            for (track, crop), code in zip(batch, codes, strict=True):
                track.add(code, crop, pictures, keep_crops)


def _crops(sequence: TrackedSequence, tracks: list[Track]) -> Iterator[tuple[Track, Pixels]]:
    mot = sequence.rows
    wanted: dict[int, list[tuple[Track, int]]] = {}
    for track in tracks:
        for row in track.chosen.tolist():
            wanted.setdefault(int(mot.frames[row]), []).append((track, row))
    frames = sorted(wanted)
    pictures = with_progress(sequence.footage.read(frames), "linking", total=len(frames), unit="frame")
    for frame, pixels in zip(frames, pictures, strict=True):
        cut = crop_boxes(pixels, mot.boxes[[row for _, row in wanted[frame]]])
        for (track, row), crop in zip(wanted[frame], cut, strict=True):
            if crop is None:
                raise ReidError(f"{mot.where(row)}: frame {frame} is smaller than the first; give one size")
            yield track, crop
