"""Checks that the embeddings of an encoder that the user wrote make useful codes."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from reid_zoo.codes import Embeddings
from reid_zoo.errors import ImageError, ReidError

IMAGES = 8
_MIN_VARYING = 0.02  # of the bits; in a working model nearly all vary


def require_distinct_codes(encoder: Any) -> None:
    """Show an encoder a few unlike, made-up pictures, and check that it gives them different codes.

    `ImageEncoder.encode` does this by itself if the first real images give cause for doubt.

    Args:
        encoder: An `ImageEncoder`. One that cannot read the pictures passes, as it may know only some files.

    Raises:
        ReidError: If the signs hardly vary, or an embedding is not a finite vector of `bits` values.
    """
    results = list(encoder.embed_each(_pictures(), [None] * IMAGES))
    if any(isinstance(result, ImageError) for result in results):
        return
    for result in results:
        require_vector(encoder, result)
    if not signs_vary(results):
        raise ReidError(
            f"{encoder.name} gives all images nearly the same code, because a code is the signs of the "
            "features; take their mean off them, or let reid-zoo import do so for an ONNX file"
        )


def require_vector(encoder: Any, embedding: Embeddings) -> None:
    """Refuse an embedding of the wrong length, or with a NaN, whose sign would pass for a bit."""
    if np.shape(embedding) != (encoder.bits,) or not np.isfinite(embedding).all():
        raise ReidError(
            f"{encoder.name}'s embed_each must yield a finite vector of {encoder.bits} values per image"
        )


def signs_vary(embeddings: Sequence[Embeddings]) -> bool:
    """Whether more than a few bits differ among the codes of these embeddings."""
    signs = np.array(embeddings) > 0
    return bool((signs != signs[0]).any(axis=0).mean() >= _MIN_VARYING)


def _pictures() -> list[bytes]:
    """JPEG files of coloured blocks."""
    files = []
    for blocks in np.random.default_rng(0).integers(256, size=(IMAGES, 4, 2, 3), dtype=np.uint8):
        Image.fromarray(blocks).resize((64, 128)).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    return files
