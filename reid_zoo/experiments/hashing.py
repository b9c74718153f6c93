"""Classic ways to hash float features. Each fits without labels, and returns the hash function."""

from collections.abc import Callable

import numpy as np

from reid_zoo.codes import Codes, Embeddings, binarize

Hasher = Callable[[Embeddings], Codes]


def lsh(features: Embeddings, bits: int) -> Hasher:
    """Random hyperplanes through the mean (Charikar, 2002)."""
    mean, planes = features.mean(axis=0), _gaussian(features.shape[1], bits)
    return lambda x: binarize((x - mean) @ planes)


def itq(features: Embeddings, bits: int, iterations: int = 30) -> Hasher:
    """Iterative quantisation (Gong and Lazebnik, 2011). Bits may outnumber dimensions."""
    mean, axes = _principal_axes(features, bits)
    reduced = (features - mean) @ axes
    rotation = _nearest_orthonormal(_gaussian(axes.shape[1], bits))
    for _ in range(iterations):
        rotation = _nearest_orthonormal(reduced.T @ np.sign(reduced @ rotation))
    return lambda x: binarize((x - mean) @ axes @ rotation)


def spectral(features: Embeddings, bits: int) -> Hasher:
    """Spectral hashing (Weiss, Torralba and Fergus, 2008): the slowest cosines along the principal axes."""
    mean, axes = _principal_axes(features, bits)
    reduced = (features - mean) @ axes
    low, span = reduced.min(axis=0), np.maximum(np.ptp(reduced, axis=0), 1e-12)
    frequencies = np.pi * np.arange(1, bits + 1, dtype=np.float32)[:, None] / span
    mode, axis = np.unravel_index(np.argsort(frequencies, axis=None)[:bits], frequencies.shape)
    return lambda x: binarize(np.cos(((x - mean) @ axes - low)[:, axis] * frequencies[mode, axis]))


def _gaussian(rows: int, columns: int) -> Embeddings:
    return np.random.default_rng(0).standard_normal((rows, columns), np.float32)


def _principal_axes(features: Embeddings, most: int) -> tuple[Embeddings, Embeddings]:
    axes = np.linalg.eigh(np.cov(features, rowvar=False))[1][:, ::-1][:, :most]
    return features.mean(axis=0), axes.astype(np.float32)


def _nearest_orthonormal(matrix: Embeddings) -> Embeddings:
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right
