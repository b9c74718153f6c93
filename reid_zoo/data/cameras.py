"""Reading a camera from a file's name or folder: `c1`, `cam1`, `camera_12` or Market's `c1s1`."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from reid_zoo.data.images import Images, ImageSource, list_images
from reid_zoo.files import StrPath

CAMERA = re.compile(r"(?<![^\W_])(?:c|cam(?:era)?[ _-]?)0*(\d{1,4})(?:s\d+)?(?![^\W_])", re.IGNORECASE)

# One random UUID in 65 has a group such as `c123`.
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def camera_name(label: str | int) -> str:
    """One spelling for one camera: 1, "01", "C1" and "cam_1" are all "c1". Other names stay as they are."""
    text = str(label).strip()
    match = CAMERA.fullmatch(f"c{text}" if text.isdecimal() else text)
    return f"c{match[1]}" if match else text


def camera_in(parts: Iterable[str]) -> str | None:
    """The camera that the first of these file or folder names to have one speaks of."""
    for part in parts:
        if match := CAMERA.search(_UUID.sub("", part)):
            return f"c{match[1]}"
    return None


def find_cameras(sources: Iterable[ImageSource], folder: StrPath | None = None) -> list[str | None]:
    """Each image's camera, from its file's name or else from its folders.

    Args:
        sources: The images. One that is no path has no camera.
        folder: The outermost folder whose name counts. Without it, only the image's own folder does.

    Returns:
        A camera or None for each image.
    """
    top = None if folder is None else _parts(folder)
    cameras = []
    for source in sources:
        parts = _parts(source) if isinstance(source, str | os.PathLike) else []
        start = len(top) - 1 if top and parts[: len(top)] == top else -2
        cameras.append(camera_in(reversed(parts[start:])))
    return cameras


def list_with_cameras(images: Images, bgr: bool = False) -> tuple[list[ImageSource], list[str | None]]:
    """`list_images`, and each image's camera as `find_cameras` reads it below the folder it came from."""
    sources: list[ImageSource] = []
    cameras: list[str | None] = []
    many = isinstance(images, list | tuple | Iterator)
    for item in images if many else [images]:  # type: ignore[union-attr]
        sources += (found := list_images(item, bgr))
        is_folder = isinstance(item, str | os.PathLike) and Path(item).is_dir()
        cameras += find_cameras(found, item if is_folder else None)
    return sources, cameras


def _parts(path: StrPath) -> list[str]:
    return os.path.abspath(path).split(os.sep)  # noqa: PTH100, PTH206 (a link keeps its name)
