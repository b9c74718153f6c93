"""Tries an encoder that the user wrote, before its codes are stored or scored."""

import io
from typing import Any

import numpy as np
from PIL import Image

from reid_zoo.errors import ImageError, ReidError
from reid_zoo.zoo.interface import ImageEncoder

_IMAGES = 8
_MIN_VARYING = 0.02  # of the bits; in a working model nearly all vary


def require_distinct_codes(encoder: ImageEncoder) -> None:
    """Show an encoder a few unlike pictures.

    Raises:
        ReidError: If their signs hardly vary, or one is not a finite vector of `bits` values.
    """
    results: list[Any] = list(encoder.embed_each(_pictures(), [None] * _IMAGES))
    if any(isinstance(result, ImageError) for result in results):
        return  # it may know only certain files, as with features that were computed beforehand
    if [np.shape(result) for result in results] != [(encoder.bits,)] * _IMAGES or not np.isfinite(
        results
    ).all():
        raise ReidError(
            f"{encoder.name}'s embed_each must yield a finite vector of {encoder.bits} values per image"
        )
    signs = np.array(results) > 0
    if (signs != signs[0]).any(axis=0).mean() < _MIN_VARYING:
        raise ReidError(
            f"{encoder.name} gives all images nearly the same code, because a code is the signs of the "
            "features; take their mean off them, or let reid-zoo import do so for an ONNX file"
        )


def _pictures() -> list[bytes]:
    """JPEG files of coloured blocks."""
    files = []
    for blocks in np.random.default_rng(0).integers(256, size=(_IMAGES, 4, 2, 3), dtype=np.uint8):
        Image.fromarray(blocks).resize((64, 128)).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    return files
