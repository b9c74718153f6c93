"""Reading people and cameras from where images lie and what they are called."""

import logging
import os
import unicodedata
from collections.abc import Iterable

import numpy as np

from reid_zoo.data.cameras import CAMERA, camera_in
from reid_zoo.errors import ReidError

logger = logging.getLogger(__name__)

Labels = dict[str, tuple[str, str | None]]
"""From an image's name to its person and camera."""

EXPECTED = (
    "expected a folder per person, names such as 0001_c1_anything.jpg, or a CSV of path, person, camera"
)


def clean(label: str) -> str:
    """One form for names that look the same: macOS stores accents apart, and spreadsheets vary spaces."""
    return " ".join(unicodedata.normalize("NFC", label).split())


def label_text(label: object) -> str | None:
    """A label of any type as text. 7, 7.0 and "7" are one label, and NaN, NaT and pandas' NA are none."""
    if label is None or isinstance(label, str):
        return label and str(label)
    if isinstance(label, bytes):
        return os.fsdecode(label)
    if str(label) in ("nan", "NaN", "NaT", "<NA>", "--"):  # the last is NumPy's masked value
        return None
    # MATLAB files and pandas turn whole numbers into floats.
    return str(int(label) if isinstance(label, float | np.floating) and label.is_integer() else label)


def read_labels(names: list[str], where: str) -> Labels:
    """Label the images of one folder, given their names below it. `where` is that folder, for messages."""
    nested = {name: name.split("/") for name in names if "/" in name}
    loose = [name for name in names if "/" not in name]
    if len(loose) > len(nested):
        labels = _from_file_names(loose, where)
    elif _cameras_come_first(nested.values()):
        labels = _from_camera_folders(nested, where)
    else:
        labels = _from_person_folders(nested, where)
    warn_unlabelled([name for name in names if name not in labels], where)
    return labels


def warn_unlabelled(names: list[str], where: str) -> None:
    if names:
        logger.warning(
            "%s: %d images name no person, such as %r, and get no label", where, len(names), names[0]
        )


def _from_file_names(names: list[str], where: str) -> Labels:
    """Market's way, of any width: the person is whatever stands before the camera."""
    labels: Labels = {}
    for name in names:
        match = CAMERA.search(name)
        if match and (person := clean(name[: match.start()].rstrip("_-. "))):
            labels[name] = person, camera_in([match[0]])
    if 2 * len(labels) <= len(names):
        example = next(name for name in names if name not in labels)
        raise ReidError(f"cannot tell who is in {where}/{example}; {EXPECTED}")
    return labels


def _cameras_come_first(paths: Iterable[list[str]]) -> bool:
    """People may be called C1 and C2 as well, but then the cameras inside their folders differ."""
    return all(
        CAMERA.fullmatch(parts[0]) and camera_in(parts[1:]) in (None, camera_in(parts[:1])) for parts in paths
    )


def _from_camera_folders(paths: dict[str, list[str]], where: str) -> Labels:
    inside: dict[str, list[str]] = {}
    for folder, *rest in paths.values():
        inside.setdefault(folder, []).append("/".join(rest))
    return {
        f"{folder}/{name}": (person, camera_in([folder]))
        for folder, names in inside.items()
        for name, (person, _) in read_labels(names, f"{where}/{folder}").items()
    }


def _from_person_folders(paths: dict[str, list[str]], where: str) -> Labels:
    labels: Labels = {name: (clean(parts[0]), camera_in(parts[:0:-1])) for name, parts in paths.items()}
    pairs = {(parts[0], parts[1]) for parts in paths.values() if len(parts) > 2 and not camera_in(parts[1:2])}
    if not pairs:
        return labels
    outer, inner = ({pair[level] for pair in pairs} for level in (0, 1))
    first, second = min(pairs)
    recurring = len(inner) < len(pairs)
    if recurring and len(inner) > len(outer):
        raise ReidError(
            f"cannot tell whether {first} or {second} is the person in {where}/{first}/{second}; "
            "call the cameras' folders c1, c2, ... or give a CSV of path, person, camera"
        )
    if not recurring or any(camera for _, camera in labels.values()):
        logger.warning(
            "%s: taking %r for a person, and %r for a folder of their images", where, first, second
        )
        return labels
    # Subfolders that recur from person to person, such as `lobby`, are cameras.
    return {name: (labels[name][0], clean(parts[1]) if parts[2:] else None) for name, parts in paths.items()}
