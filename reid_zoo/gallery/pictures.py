"""Pictures on their way into a gallery, and getting them back for a page or a new model."""

import hashlib
import logging
import math
import os
import socket
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from reid_zoo.codes import Embeddings
from reid_zoo.data.images import ImageSource, as_file
from reid_zoo.errors import ImageError, ReidError
from reid_zoo.files import StrPath
from reid_zoo.gallery.entries import Record
from reid_zoo.gallery.times import Times, seconds_per_image
from reid_zoo.progress import track
from reid_zoo.retrieval.frames import as_boxes, check_corners, crop_boxes
from reid_zoo.zoo.interface import ImageEncoder, Labels, per_image

logger = logging.getLogger(__name__)

OnError = Callable[[int, ImageError], None]
"""Takes an unreadable query's position and the reason."""


def locate(path: StrPath, resolve: Callable[[Path], Path] = Path.resolve) -> str:
    """One name for a file, however its folder was reached. A linked file keeps its own name."""
    return str(resolve((file := Path(path)).parent) / file.name)


@cache
def this_host() -> bytes:
    """Tells this machine's files from those that other machines have under the same paths."""
    machine_id = Path("/etc/machine-id")  # for cameras' computers, which often keep one default name
    name = os.fsencode(socket.gethostname()) + (machine_id.read_bytes() if machine_id.is_file() else b"")
    return hashlib.sha256(name).digest()[:8]


def digest_of(path: StrPath) -> bytes:
    try:
        with Path(path).open("rb", buffering=0) as file:
            digest = hashlib.sha256()
            while block := file.read(1 << 16):
                digest.update(block)
            return digest.digest()[:16]
    except OSError as error:
        raise ImageError(f"cannot read {path}: {error.strerror}") from error


def is_intact(path: StrPath | None, digest: bytes | None) -> bool:
    """Whether the file is there, with this content."""
    try:
        return path is not None and digest_of(path) == digest
    except ImageError:
        return False


def new_records(
    count: int,
    person: Labels,
    camera: Labels,
    time: Times,
    box: ArrayLike | None = None,
    source: Labels = None,
    xywh: bool = False,
    check_boxes: bool = True,
) -> list[Record]:
    """The labels of new entries. They are checked first, so that a mistake costs no encoding."""
    boxes: list[Any] = [None] * count
    if box is not None:
        corners = as_boxes(box, xywh)
        if check_boxes:
            check_corners(corners)
        boxes = [tuple(row) if all(map(math.isfinite, row)) else None for row in corners.tolist()]
    if len(boxes) != count:
        raise ReidError(f"there are {len(boxes)} boxes for {count} images; give one per image")
    people, cameras = per_image(person, count, "person"), per_image(camera, count, "camera")
    times, sources = seconds_per_image(time, count), per_image(source, count, "source")
    return list(map(Record, people, cameras, times, boxes, sources))


def with_pictures(
    records: Sequence[Record], crops: Sequence[ImageSource], keep: bool, frame: ImageSource | None = None
) -> list[Record]:
    """Add the files that these crops, or else their `frame`, came from, and with `keep` the crops too."""

    def file_of(image: ImageSource) -> tuple[str | None, bytes | None]:
        return (locate(image), digest_of(image)) if isinstance(image, str | os.PathLike) else (None, None)

    files = map(file_of, crops) if frame is None else [file_of(frame)] * len(crops)
    return [
        record._replace(
            source=path or record.source,
            digest=digest,
            framed=frame is not None,
            crop=as_file(crop) if keep else None,
        )
        for record, (path, digest), crop in zip(records, files, crops, strict=True)
    ]


def embed_queries(
    model: ImageEncoder,
    crops: Sequence[ImageSource],
    cameras: Sequence[str | None],
    on_error: OnError | None,
    convert: Callable[[Embeddings], NDArray[Any]],
) -> dict[int, NDArray[Any]]:
    """The converted embeddings of the readable images, by position. It raises only if there are none."""
    embeddings, errors = {}, {}
    results = track(model.embed_each(crops, cameras), "encoding", total=len(crops), unit="image")
    for position, result in enumerate(results):
        if isinstance(result, ImageError):
            errors[position] = result
        else:
            embeddings[position] = convert(result)
    if errors and not embeddings:
        raise errors[0]
    for position, error in errors.items():
        if on_error is None:
            logger.warning("%s; that query has no results", error)
        else:
            on_error(position, error)
    return embeddings


def recover(record: Record) -> ImageSource:
    """The picture that was encoded: the kept crop, else its file if that has not changed since."""
    if record.crop is not None:
        return record.crop
    if record.source is None or record.digest is None:
        raise ImageError("it came from no file, and no crop was kept")
    if digest_of(record.source) != record.digest:
        raise ImageError(f"{record.source} has changed since it was added; index it again")
    crop = crop_boxes(record.source, [record.box])[0] if record.framed and record.box else None
    return record.source if crop is None else crop
