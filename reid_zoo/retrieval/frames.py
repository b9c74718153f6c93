"""From video frames and a detector's boxes to crops, and from a track of crops to one code."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reid_zoo.codes import Codes, binarize, pool
from reid_zoo.data.images import Images, ImageSource, Pixels, read_image
from reid_zoo.errors import ImageError, ReidError
from reid_zoo.zoo.interface import ImageEncoder, Labels


def as_boxes(boxes: ArrayLike) -> NDArray[Any]:
    """Check boxes [N, 4] of left, top, right, bottom in pixels. A single box becomes a batch of one."""
    form = "boxes must be [N, 4] finite numbers: left, top, right, bottom"
    try:
        array = np.asarray(boxes, np.float64)
    except (TypeError, ValueError) as error:
        raise ReidError(form) from error
    if array.size and (array.ndim not in (1, 2) or array.shape[-1] != 4 or not np.isfinite(array).all()):
        raise ReidError(f"{form}; these have the shape {array.shape}")
    array = array.reshape(-1, 4)
    for box in array[(array[:, 2:] <= array[:, :2]).any(axis=1)]:
        raise ReidError(
            f"the box {box.tolist()} is empty; give left, top, right, bottom, not width and height"
        )
    return array


def crop_boxes(frame: ImageSource, boxes: ArrayLike, bgr: bool = False) -> list[Pixels]:
    """An RGB crop per box, cut off at the frame's edges. `bgr` is for an array from OpenCV."""
    if bgr and not isinstance(frame, np.ndarray):
        raise ReidError("bgr=True is for arrays from OpenCV; files and PIL images know their own order")
    pixels = read_image(frame)
    height, width = pixels.shape[:2]
    crops = []
    for box in as_boxes(boxes):
        if (box[2:] - box[:2] <= 1).all() and box.max() < 2:
            raise ReidError(f"the box {box.tolist()} looks like fractions of the frame; give pixels")
        left, top, right, bottom = box.round().clip(0, (width, height, width, height)).astype(int)
        if left == right or top == bottom:
            raise ImageError(f"the box {box.tolist()} covers no pixel of the {width} x {height} frame")
        crops.append(pixels[top:bottom, left:right, :: -1 if bgr else 1].copy())
    return crops


def encode_frame(
    model: ImageEncoder, frame: ImageSource, boxes: ArrayLike, bgr: bool = False, camera: Labels = None
) -> Codes:
    """A code per box."""
    return model.encode(crop_boxes(frame, boxes, bgr), camera=camera)


def encode_track(model: ImageEncoder, crops: Images, how: str = "mean", camera: Labels = None) -> Codes:
    """One code [1, bits / 8] for several crops of one person, pooled by "mean" or "max" before the sign."""
    return binarize(pool(model.embed(crops, camera), how))[None]
