"""From video frames and a detector's boxes to crops, and from a track of crops to one code."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reid_zoo.codes import Codes, binarize, pool
from reid_zoo.data.cameras import find_cameras
from reid_zoo.data.images import Images, ImageSource, Pixels, read_image
from reid_zoo.errors import ReidError
from reid_zoo.zoo.interface import ImageEncoder, Labels, per_image

logger = logging.getLogger(__name__)


def as_boxes(boxes: ArrayLike, xywh: bool = False) -> NDArray[Any]:
    """Boxes [N, 4] of left, top, right, bottom, from one row or several as `crop_boxes` takes them."""
    form = "boxes must be rows of numbers that begin with left, top, right, bottom"
    try:
        array = np.atleast_2d(np.asarray(boxes, np.float64))
    except (TypeError, ValueError) as error:
        raise ReidError(form) from error
    if array.size and (array.ndim != 2 or array.shape[1] < 4):
        raise ReidError(f"{form}; these have the shape {array.shape}")
    array = array[:, :4].copy() if array.size else np.empty((0, 4))
    if xywh:
        array[:, 2:] += array[:, :2]
    return array


def check_corners(boxes: NDArray[Any]) -> None:
    """Refuse a box that ends before it begins, which is the mark of a width and height."""
    for box in boxes[(boxes[:, 2:] < boxes[:, :2]).any(axis=1)]:
        raise ReidError(
            f"the box {box.tolist()} is inside out; give left, top, right, bottom, "
            "not width and height, or else pass xywh=True"
        )


def _as_pixels(frame: ImageSource) -> Pixels:
    """`read_image`, without copying a whole frame that is an array of pixels already."""
    if isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.shape[2:] == (3,) and frame.size:
        return frame
    return read_image(frame)


def crop_boxes(
    frame: ImageSource, boxes: ArrayLike, bgr: bool = False, xywh: bool = False
) -> list[Pixels | None]:
    """Cut a detector's boxes out of a frame.

    Args:
        frame: A path, encoded bytes, a PIL image or a uint8 array.
        boxes: Rows of left, top, right, bottom in pixels. Further columns, such as a score, are ignored.
        bgr: Whether the frame is an array in OpenCV's channel order.
        xywh: Whether the rows are left, top, width, height, as in MOT and COCO files.

    Returns:
        An RGB crop for each box, cut off at the frame's edges. A box that covers no pixel gets None,
        and a warning is logged.

    Raises:
        ReidError: If the boxes are in another form, such as fractions of the frame.
    """
    if bgr and not isinstance(frame, np.ndarray):
        raise ReidError("bgr=True is for arrays from OpenCV; files and PIL images know their own order")
    pixels, boxes = _as_pixels(frame), as_boxes(boxes, xywh)
    height, width = pixels.shape[:2]
    # A detector that clips only the far corner turns a box beyond the edge inside out.
    beyond = ((boxes[:, :2] >= (width, height)) | (boxes[:, 2:] <= 0)).any(axis=1)
    usable = np.isfinite(boxes).all(axis=1) & ~beyond
    check_corners(boxes[usable])
    if usable.any() and boxes[usable].max() < 2:
        raise ReidError(f"the box {boxes[usable][0].tolist()} looks like fractions of the frame; give pixels")
    corners = np.where(usable[:, None], boxes, 0).round().clip(0, (width, height, width, height)).astype(int)
    crops = [pixels[top:bottom, left:right, :: -1 if bgr else 1] for left, top, right, bottom in corners]
    if empty := [box.tolist() for box, crop in zip(boxes, crops, strict=True) if not crop.size]:
        logger.warning("Skipping boxes that cover no pixel of the %d x %d frame: %s", width, height, empty)
    return [crop.copy() if crop.size else None for crop in crops]


def encode_frame(
    model: ImageEncoder,
    frame: ImageSource,
    boxes: ArrayLike,
    bgr: bool = False,
    camera: Labels = None,
    xywh: bool = False,
) -> Codes:
    """Encode what lies in each box of a frame.

    Args:
        model: The encoder.
        frame: A path, encoded bytes, a PIL image or a uint8 array.
        boxes: Rows of left, top, right, bottom in pixels, as for `crop_boxes`.
        bgr: Whether the frame is an array in OpenCV's channel order.
        camera: What took the frame. Without it, a file's camera is read from its name.
        xywh: Whether the rows are left, top, width, height.

    Returns:
        A code for each box. That of a box which covers no pixel is all zeros, and resembles nobody.

    Raises:
        ReidError: If the frame cannot be read, or the boxes are in another form.

    Example:
        >>> codes = encode_frame(model, frame, [[10, 20, 74, 148]], bgr=True)
    """
    cut = crop_boxes(frame, boxes, bgr, xywh)
    cameras = per_image(find_cameras([frame])[0] if camera is None else camera, len(cut), "camera")
    rows = [row for row, crop in enumerate(cut) if crop is not None]
    codes = np.zeros((len(cut), model.bits // 8), np.uint8)
    codes[rows] = model.encode([crop for crop in cut if crop is not None], camera=[cameras[i] for i in rows])
    return codes


def encode_track(
    model: ImageEncoder,
    crops: Images | Iterable[ImageSource | None],
    how: str = "mean",
    camera: Labels = None,
    bgr: bool = False,
) -> Codes:
    """Make one code of several crops of one person.

    Args:
        model: The encoder.
        crops: The images. In a list, the None that `crop_boxes` gives for an empty box is passed over.
        how: "mean" or "max", which pools the embeddings before their signs are taken.
        camera: The camera of all the crops or of each.
        bgr: Whether arrays have OpenCV's channel order.

    Returns:
        Uint8 [1, bits / 8].

    Raises:
        ReidError: If there is no crop, or one cannot be read.
    """
    images: Any = crops
    if isinstance(crops, list | tuple) and any(crop is None for crop in crops):
        images = [crop for crop in crops if crop is not None]
        if camera is not None:
            cameras = zip(per_image(camera, len(crops), "camera"), crops, strict=True)
            camera = [name for name, crop in cameras if crop is not None]
    return binarize(pool(model.embed(images, camera, bgr), how))[None]
