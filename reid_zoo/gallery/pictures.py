"""Where an entry's picture came from, and getting it back for a page or a new model."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from reid_zoo.data.images import ImageSource
from reid_zoo.errors import ImageError
from reid_zoo.files import StrPath
from reid_zoo.gallery.entries import Box
from reid_zoo.retrieval.frames import crop_boxes


class Origin(NamedTuple):
    source: str | None = None
    digest: bytes | None = None  # only where `source` is a file that was read; any other is mere text
    box: Box | None = None
    framed: bool = False  # the file is a whole frame, and `box` is the part that was encoded
    crop: bytes | None = None
    named_by_index: bool = False  # only then may indexing the file again change its person


def locate(path: StrPath) -> str:
    """One name for a file, however its folder was reached. A linked file keeps its own name."""
    return str(Path(path).parent.resolve() / Path(path).name)


def digest_of(path: StrPath) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()[:16]
    except OSError as error:
        raise ImageError(f"cannot read {path}: {error.strerror}") from error


def origin_of(image: ImageSource) -> Origin:
    return Origin(locate(image), digest_of(image)) if isinstance(image, str | os.PathLike) else Origin()


def recover(origin: Origin) -> ImageSource:
    """The picture that was encoded: the kept crop, else its file if that has not changed since."""
    if origin.crop is not None:
        return origin.crop
    if origin.source is None or origin.digest is None:
        raise ImageError("it came from no file, and no crop was kept")
    if digest_of(origin.source) != origin.digest:
        raise ImageError(f"{origin.source} has changed since it was added; index it again")
    return crop_boxes(origin.source, [origin.box])[0] if origin.framed and origin.box else origin.source
