"""Reading a camera from a file's name or folder: `c1`, `camera_12`, `cam_a`, or a known layout's way."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from reid_zoo.data.images import Images, ImageSource, list_images, list_items
from reid_zoo.data.known_layouts import PersonAndCamera, read_known
from reid_zoo.data.labels import clean
from reid_zoo.files import StrPath

CAMERA = re.compile(r"(?<![^\W_])(?:c|cam(?:era)?[ _-]?)0*(\d{1,4})(?:s\d+)?(?![^\W_])", re.IGNORECASE)
_LETTERED = re.compile(r"(?<![^\W_])(?:(?i:cam(?:era)?[ _-][a-z])|[cC]am(?:era)?[A-Z])(?![^\W_])")

# One random UUID in 65 has a group such as `c123`.
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def camera_name(label: str | int) -> str:
    """One spelling for one camera: 1, "01", "C1" and "cam_1" are all "c1". Other names stay as they are."""
    text = str(label).strip()
    match = CAMERA.fullmatch(f"c{text}" if text.isdecimal() else text)
    return f"c{match[1]}" if match else text


def is_camera(name: str) -> bool:
    """Whether a name is a camera's and nothing more, such as `cam1` or `cam_a`."""
    return bool(CAMERA.fullmatch(name) or _LETTERED.fullmatch(name))


def search_camera(name: str) -> re.Match[str] | None:
    """The part of a file's or folder's name that speaks of a camera."""
    name = _UUID.sub(lambda uuid: "x" * len(uuid[0]), name) if "-" in name else name
    return CAMERA.search(name) or _LETTERED.search(name)


def camera_in(parts: Sequence[str]) -> str | None:
    """The camera of a path, given as its folders' names and then its file's. The innermost name wins."""
    for part in reversed(parts):
        if match := search_camera(part):
            return f"c{match[1]}" if match.re is CAMERA else match[0]
    known = read_known(parts) if parts else None
    return known[1] if known else None


def person_before_camera(name: str) -> PersonAndCamera | None:
    """Read a file's name in Market's way, of any width: the person is whatever stands before the camera."""
    match = search_camera(name)
    person = match and clean(name[: match.start()].rstrip("_-. "))
    return (person, camera_name(match[0])) if match and person else None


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
        start = min(len(top) - 1, len(parts) - 2) if top and parts[: len(top)] == top else -2
        cameras.append(camera_in(parts[start:]))
    return cameras


def list_with_cameras(images: Images, bgr: bool = False) -> tuple[list[ImageSource], list[str | None]]:
    """`list_images`, and each image's camera as `find_cameras` reads it below the folder it came from."""
    sources: list[ImageSource] = []
    cameras: list[str | None] = []
    for item in list_items(images):
        sources += (found := list_images(item, bgr))
        is_folder = isinstance(item, str | os.PathLike) and Path(item).is_dir()
        cameras += find_cameras(found, item if is_folder else None)
    return sources, cameras


def _parts(path: StrPath) -> list[str]:
    return os.path.abspath(path).split(os.sep)  # noqa: PTH100, PTH206 (a link keeps its name)
