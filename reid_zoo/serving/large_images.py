"""A small file can hold a huge picture, so the server decodes large ones one at a time."""

import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from PIL import Image

from reid_zoo.data.images import FORMATS, MAX_PIXELS, ImageSource
from reid_zoo.errors import ImageError

Result = TypeVar("Result")

LARGE_PIXELS = 4_000_000
MAX_DEEP_PIXELS = 16_000_000  # scaling 16 or 32 bits down to 8 takes several copies of the picture

# One thread and not a lock, because each thread keeps some of the memory that it has freed.
_thread = ThreadPoolExecutor(1, "reid-zoo-large")


def is_large(source: ImageSource) -> bool:
    """Judged by a file's header.

    Raises:
        ImageError: If it has over 8 bits a channel and over `MAX_DEEP_PIXELS`.
    """
    if isinstance(source, np.ndarray | Image.Image):
        return False
    try:
        with Image.open(
            io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS
        ) as image:
            pixels = image.width * image.height
            is_deep = image.mode.startswith(("I", "F")) or any(";16" in str(tile.args) for tile in image.tile)
    except Exception:  # whatever is wrong with it, decoding will fail as early, and explain
        return False
    if is_deep and MAX_DEEP_PIXELS < pixels <= MAX_PIXELS:
        raise ImageError(
            f"an image of {image.width} x {image.height} is over the server's limit of {MAX_DEEP_PIXELS:,} "
            "pixels for more than 8 bits a channel; crop it to the person"
        )
    return pixels > LARGE_PIXELS


def in_turn(job: Callable[[], Result]) -> Result:
    """Run a job that decodes a large image, once those before it are done."""
    return _thread.submit(job).result()
