"""Reading a camera from a file's name or folder: `c1`, `cam1`, `camera_12` or Market's `c1s1`."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePath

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


def find_cameras(paths: Iterable[StrPath], folder: StrPath | None = None) -> list[str | None]:
    """Each image's camera or None, from its name, else from its folders up to and including `folder`.

    Without `folder`, only the image's own folder counts.
    """
    top = None if folder is None else Path(os.path.abspath(folder)).parent  # noqa: PTH100 (keeps links)
    cameras = []
    for path in paths:
        full = PurePath(os.path.abspath(path))  # noqa: PTH100
        parts = full.relative_to(top).parts if top and full.is_relative_to(top) else full.parts[-2:]
        cameras.append(camera_in(reversed(parts)))
    return cameras
