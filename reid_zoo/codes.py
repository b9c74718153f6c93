"""From embeddings to bit-packed codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.errors import ReidError

Codes = NDArray[np.uint8]
Embeddings = NDArray[np.float32]


def prefix_length(bits: int | None, full: int) -> int:
    """Check a requested code length against the model's; None means all of it."""
    if bits is None:
        return full
    if not isinstance(bits, int | np.integer) or bits % 8 or not 0 < bits <= full:
        raise ReidError(f"bits must be a multiple of 8 from 8 to {full}, not {bits!r}")
    return int(bits)


def binarize(embeddings: NDArray[Any], bits: int | None = None) -> Codes:
    """Turn embeddings into codes. By PDH's equation 8, a bit is sigmoid(x) > 0.5, which is x > 0.

    Args:
        embeddings: Floats [..., D].
        bits: The length of the code. By default it is D, and fewer give a prefix.

    Returns:
        Uint8 [..., bits / 8], in the order of `numpy.packbits`.

    Raises:
        ReidError: If `bits` is above D or no multiple of 8.
    """
    return np.packbits(embeddings[..., : prefix_length(bits, embeddings.shape[-1])] > 0, axis=-1)


def signs(codes: Codes) -> Embeddings:
    """The bits of packed codes, as -1 and 1."""
    return np.unpackbits(codes, axis=-1) * np.float32(2) - np.float32(1)


def normalize(vectors: NDArray[Any]) -> Embeddings:
    """Scale vectors to unit length, as an encoder's embeddings must be.

    Args:
        vectors: An array whose last axis holds the vectors.

    Returns:
        Float32 of the same shape. A vector of zeros stays as it is.
    """
    length = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return (vectors / np.maximum(length, 1e-12)).astype(np.float32, copy=False)


def pool(embeddings: NDArray[Any], how: str = "mean") -> Embeddings:
    """Merge several embeddings of one person into one.

    Args:
        embeddings: Floats [N, D].
        how: "mean", or "max" for the largest value in each dimension.

    Returns:
        Float32 [D] of unit length.

    Raises:
        ReidError: If there are no embeddings, or `how` is neither of these.
    """
    if how not in ("mean", "max"):
        raise ReidError(f"pooling must be 'mean' or 'max', not {how!r}")
    if not len(embeddings):
        raise ReidError("there are no images to pool")
    return normalize(embeddings.mean(axis=0) if how == "mean" else embeddings.max(axis=0))
