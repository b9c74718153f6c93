"""`cluster`: crops that nobody has labelled in, people out."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reid_zoo.data import table
from reid_zoo.data.images import Images
from reid_zoo.data.records import counted
from reid_zoo.data.spreadsheets import write_csv
from reid_zoo.errors import ImageError, ReidError
from reid_zoo.files import StrPath
from reid_zoo.pages.groups import write_groups
from reid_zoo.pages.results import MAX_TILES, check_page_name
from reid_zoo.retrieval.clustering import NO_GROUP, cluster_codes, order_by_likeness
from reid_zoo.retrieval.labelling import File, list_unlabelled
from reid_zoo.zoo.interface import Labels, Model, per_image, readable_results
from reid_zoo.zoo.registry import DEFAULT_MODEL, as_encoder

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClusteredImage:
    """One image and its group.

    Attributes:
        path: The image's file, if it has one.
        person: The group's name, such as "p001", or None if the image fits no group or cannot be read.
        camera: What took it, if that is known.
        error: Why it cannot be read, if so.
    """

    path: str | None
    person: str | None
    camera: str | None
    error: str | None = None


def cluster(
    images: Images,
    out: StrPath | None = None,
    *,
    model: Model = DEFAULT_MODEL,
    camera: Labels = None,
    pattern: str | None = None,
    html: StrPath | None = None,
    bgr: bool = False,
) -> list[ClusteredImage]:
    """Group crops into people. It needs no threshold and no number of people.

    Args:
        images: A folder, a CSV of path and camera, or a list of: path, encoded bytes, PIL image, uint8 array.
        out: A new CSV file, for each image's path, person and camera. `finetune` reads it.
        model: A zoo name, a saved folder or an encoder.
        camera: One camera for all images or one for each. Without it, a file's camera is read from its name.
        pattern: How to read cameras from the paths below a folder, such as "{camera}/*".
        html: Where to write a page on which the groups can be corrected.
        bgr: Whether arrays have OpenCV's channel order.

    Returns:
        Every image, in order. One that cannot be read has an `error` and no person.

    Raises:
        ReidError: If no image can be read, `out` exists, or `out` or `html` is given for images in memory.

    Example:
        >>> [image.person for image in reid_zoo.cluster("crops", out="people.csv", html="people.html")]
        ['p001', 'p002', 'p001', None, 'p002']
    """
    _check_outputs(out, html)
    listed = list_unlabelled(images, pattern, bgr)
    sources = [source for source, _ in listed]
    cameras = [name for _, name in listed] if camera is None else per_image(camera, len(sources), "camera")
    paths = [os.fspath(source) if isinstance(source, str | os.PathLike) else None for source in sources]
    if None in paths and (out is not None or html is not None):
        raise ReidError("a table or a page points to files, and these images are in memory; save them first")
    if not sources:
        raise ImageError("there are no images to group")
    errors: dict[int, str] = {}
    results = as_encoder(model).encode_each(sources, cameras)
    found = readable_results(results, len(sources), lambda row, error: errors.update({row: str(error)}))
    if errors:
        logger.warning("Left out %s.", counted(len(errors), "unreadable image"))
    readable, codes = list(found), np.array(list(found.values()))
    seen_by = [cameras[row] for row in readable]
    groups = np.full(len(sources), NO_GROUP)
    groups[readable] = cluster_codes(codes, seen_by)
    digits = max(3, len(str(groups.max() + 1)))
    people = [None if group == NO_GROUP else f"p{group + 1:0{digits}}" for group in groups.tolist()]
    if out is not None:
        rows = [(table.path_cell(str(paths[row]), out), people[row], cameras[row]) for row in readable]
        write_csv(out, [("path", "person", "camera"), *rows])
    if html is not None:
        files: dict[int, list[File]] = {}
        for row in readable:
            files.setdefault(int(groups[row]), []).append(File(str(paths[row]), people[row], cameras[row]))
        order = order_by_likeness(codes, seen_by, groups[readable], MAX_TILES - 1)
        order.insert(MAX_TILES - 1, NO_GROUP)
        name = "people" if out is None else Path(out).stem
        write_groups(html, [files[group] for group in order if group in files], f"{name}-corrected.csv")
    return [
        ClusteredImage(paths[row], people[row], cameras[row], errors.get(row)) for row in range(len(paths))
    ]


def _check_outputs(out: StrPath | None, html: StrPath | None) -> None:
    if html is not None:
        check_page_name(html)
    if out is not None and Path(out).suffix.lower() != ".csv":
        raise ReidError(f"{out} is no name for a table; end it in .csv")
    if out is not None and Path(out).exists():  # it may hold somebody's corrections
        raise ReidError(f"{out} already exists; choose another name or delete it first")
