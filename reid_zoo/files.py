"""Writing results so that a reader never sees half of one, and finding the cache."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reid_zoo.errors import ReidError

StrPath = str | os.PathLike[str]


def cache_dir(kind: str) -> Path:
    """A private folder for derived files, all of which are safe to delete."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reid_zoo"
    folder = Path(os.environ.get("REID_ZOO_CACHE") or default) / kind
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def require_unused(folder: Path) -> None:
    """Refuse an output folder that already holds something."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ReidError(f"{folder} already exists; choose another name or delete it first")


@contextmanager
def staged(target: StrPath) -> Iterator[Path]:
    """Yield a path to write a file or folder at; on success one rename makes it `target`."""
    target = Path(target).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    staging = target.parent / f".partial-{uuid.uuid4().hex}"
    staging.mkdir(mode=0o700)
    try:
        yield staging / target.name
        (staging / target.name).replace(target)
    finally:
        shutil.rmtree(staging)


@contextmanager
def staged_private(target: StrPath) -> Iterator[Path]:
    """`staged`, for a file of codes or pictures that only its owner may read."""
    with staged(target) as path:
        path.touch(mode=0o600)
        yield path
