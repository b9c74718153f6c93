"""Writing results so that a reader never sees half of one, and finding the cache."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from reid_zoo.errors import ReidError

StrPath = str | os.PathLike[str]

_PARTIAL = ".partial-"


def cache_dir(kind: str) -> Path:
    """A private folder for derived files, all of which are safe to delete."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reid_zoo"
    folder = Path(os.environ.get("REID_ZOO_CACHE") or default) / kind
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def require_unused(folder: Path) -> None:
    """Refuse an output folder that already holds something."""
    if folder.exists() and (not folder.is_dir() or any(map(_is_content, folder.iterdir()))):
        raise ReidError(f"{folder} already exists; choose another name or delete it first")


@contextmanager
def staged(target: StrPath) -> Iterator[Path]:
    """Yield a path to write a file or folder at; on success it is renamed to `target`.

    An empty folder that already exists may be a mount point, which cannot be replaced. So it is filled.
    """
    target = Path(target).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    fill = target.is_dir()
    staging = (target if fill else target.parent) / f"{_PARTIAL}{uuid.uuid4().hex}"
    staging.mkdir(mode=0o700)
    try:
        yield (result := staging / target.name)
        if fill and result.is_dir():
            require_unused(target)
            for child in sorted(result.iterdir()):
                child.rename(target / child.name)
        else:
            result.replace(target)
    finally:
        shutil.rmtree(staging)


@contextmanager
def staged_private(target: StrPath) -> Iterator[Path]:
    """Yield a path to write a file of codes or pictures at, which only its owner may read.

    Where the system allows, the file has no name until it is whole, so a killed process leaves nothing.
    Elsewhere its name ends in `.partial`, in plain sight.
    """
    target = Path(target).resolve()
    if target.is_dir():
        raise ReidError(f"{target} is a folder; give the name of a file")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name[:50]}.{uuid.uuid4().hex[:8]}.partial")
    with ExitStack() as cleanup:
        cleanup.callback(partial.unlink, missing_ok=True)
        try:
            unnamed = os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, 0o600)
        except (AttributeError, OSError):  # not Linux, or not its file system
            unnamed = None
        if unnamed is None:
            partial.touch(mode=0o600)
            yield partial
        else:
            cleanup.callback(os.close, unnamed)
            yield (path := Path(f"/proc/self/fd/{unnamed}"))
            os.link(path, partial, src_dir_fd=unnamed)  # with a descriptor, Python follows /proc's link
        partial.replace(target)


def _is_content(path: Path) -> bool:
    """A new disk has `lost+found`, and a killed run may have left its staging folder."""
    return path.name != "lost+found" and not path.name.startswith(_PARTIAL)
