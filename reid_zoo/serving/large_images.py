"""A small file can hold a huge picture, so the server decodes large ones one at a time."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from reid_zoo.data.images import FORMATS, MAX_PIXELS, ImageSource
from reid_zoo.errors import ImageError

LARGE_PIXELS = 4_000_000
# Decoding these formats, or more than 8 bits a channel, takes several copies of the picture.
_COSTLY_FORMATS = ("WEBP", "AVIF", "HEIF")
MAX_COSTLY_PIXELS = 16_000_000

# One thread and not a lock, because each thread keeps some of the memory that it has freed.
large_image_thread = ThreadPoolExecutor(1, "reid-zoo-large")


def is_large(source: ImageSource) -> bool:
    """Judged by a file's header.

    Raises:
        ImageError: If it is costly to decode, and over `MAX_COSTLY_PIXELS`.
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
    if (is_deep or image.format in _COSTLY_FORMATS) and MAX_COSTLY_PIXELS < pixels <= MAX_PIXELS:
        raise ImageError(
            f"an image of {image.width} x {image.height} is over the server's limit of {MAX_COSTLY_PIXELS:,} "
            "pixels for WebP, AVIF, HEIF and 16-bit images; crop it to the person"
        )
    return pixels > LARGE_PIXELS
