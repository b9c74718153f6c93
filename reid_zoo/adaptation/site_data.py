"""Choosing and reading a site's images. Nothing here imports TensorFlow, so mistakes are told quickly."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

from reid_zoo.data.images import Pixels, read_image
from reid_zoo.data.records import Record, Records, by_person, cameras_of, sources_of
from reid_zoo.data.splits import stable_hash
from reid_zoo.errors import ImageError
from reid_zoo.progress import track
from reid_zoo.zoo.encoder import Encoder

logger = logging.getLogger(__name__)
_COMPARED_SIZE = (128, 64)
_MAX_PER_PERSON = 24


def usable(records: Iterable[Record]) -> Records:
    """Without unreadable images and copies, which would answer their own originals."""
    copies: dict[bytes, list[Record]] = {}
    failures = []
    for record in track(records, "checking", unit="image"):
        try:
            pixels = read_image(record.source, _COMPARED_SIZE, record.name)
        except ImageError as error:
            failures.append(error)
        else:
            copies.setdefault(hashlib.sha256(pixels.tobytes()).digest(), []).append(record)
    if failures:
        logger.warning("Left out %d unreadable images; %r", len(failures), str(failures[0]))
    kept = [group for group in copies.values() if len(by_person(group)) == 1]
    if disputed := [group for group in copies.values() if len(by_person(group)) > 1]:
        names = [group[0].name for group in by_person(disputed[0]).values()]
        message = "Left out %d images that are filed under two people, such as %r and %r."
        logger.warning(message, len(disputed), *names[:2])
    if repeated := [record for group in kept for record in group[1:]]:
        logger.warning("Left out %d copies of other images, such as %r.", len(repeated), repeated[0].name)
    return tuple(group[0] for group in kept)


def spread(records: Iterable[Record], count: int, group: Callable[[Record], Hashable], seed: int) -> Records:
    """Up to `count` records, shuffled, with as many from each group as from any other where it has them."""
    taken: Counter[Hashable] = Counter()

    def turn(record: Record) -> int:
        taken[group(record)] += 1
        return taken[group(record)]

    shuffled = sorted(records, key=lambda record: stable_hash(record.name, seed))
    turns = np.array([turn(record) for record in shuffled])
    return tuple(shuffled[place] for place in sorted(np.argsort(turns, kind="stable")[:count]))


def whole_people(records: Iterable[Record], images: int, seed: int) -> Records:
    """People in random order, until there are so many images. Long tracks are thinned out."""
    groups = by_person(records)
    taken: list[Record] = []
    for person in sorted(groups, key=lambda person: stable_hash(f"whole/{person}", seed)):
        if len(taken) < images:
            taken += spread(groups[person], _MAX_PER_PERSON, lambda record: record.camera, seed)
    return tuple(taken)


def findable(records: Iterable[Record], at_least: int) -> set[str]:
    """Who can be scored: those seen under two cameras, or if nobody or too few are, all with two images."""
    groups = by_person(records)
    across = {person for person, group in groups.items() if len(set(cameras_of(group)) - {None}) > 1}
    if len(across) >= at_least:
        return across
    # Scoring one of those few would turn on the same-camera rule, and leave the others with no answer.
    return max(across, {person for person, group in groups.items() if len(group) > 1} - across, key=len)


def outputs_on(model: Encoder, records: Records) -> NDArray[np.float32]:
    """The model's outputs before any camera's correction, for records that are known to be readable."""
    return np.array(list(model.outputs(sources_of(records))))


def pixels_of(records: Records, size: tuple[int, int]) -> Pixels:
    """Read all the records' images into one array [N, height, width, 3]."""
    return np.stack([read_image(record.source, size, record.name) for record in records])
