"""Recognising an entry's picture file, and getting the picture back for a page or a new model."""

import hashlib
import os
import re
import socket
from collections.abc import Callable
from functools import cache
from pathlib import Path

from reid_zoo.data.images import ImageSource
from reid_zoo.errors import ImageError
from reid_zoo.files import StrPath
from reid_zoo.gallery.entries import EntryRecord
from reid_zoo.retrieval.frames import crop_boxes

_VIDEO_FRAME = re.compile(r"#\d+$")  # how `link` ends a source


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
    """Hash a file's content to 16 bytes. A file that cannot be read raises `ImageError`."""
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


def recover(record: EntryRecord) -> ImageSource:
    """The picture that was encoded: the kept crop, else its file if that has not changed since."""
    if record.crop is not None:
        return record.crop
    if record.source is None or record.digest is None or _VIDEO_FRAME.search(record.source):
        raise ImageError("it came from no file, and no crop was kept")
    if digest_of(record.source) != record.digest:
        raise ImageError(f"{record.source} has changed since it was added")
    crop = crop_boxes(record.source, [record.box])[0] if record.framed and record.box else None
    return record.source if crop is None else crop
