"""From one site's codes to short vectors whose cosines tell people apart, whatever the camera."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from reid_zoo.codes import Codes, Embeddings, normalize, signs
from reid_zoo.retrieval.distances import blocks

Numbers = NDArray[np.intp]

_DIMENSIONS = 256
_SAMPLE = 1500
_PRIOR_PEOPLE = 1.0  # a camera's mean is shrunk as if so many people more had shown no bias
_DAMPED = 0.003  # directions with more than this share of the variance are turned down
_DAMPED_PER_PERSON = 0.7  # among few people, each person is such a direction, and must stay


def numbered(labels: ArrayLike | Sequence[Any]) -> Numbers:
    """Labels as numbers from 0, in order of first appearance."""
    numbers: dict[Any, int] = {}
    values = labels.tolist() if isinstance(labels, np.ndarray) else labels
    return np.array([numbers.setdefault(label, len(numbers)) for label in values], np.intp)  # type: ignore[union-attr]


def sample_of(count: int, size: int = _SAMPLE) -> Numbers:
    """Up to `size` of the positions below `count`, in order, and the same ones each time."""
    return np.sort(np.random.default_rng(0).permutation(count)[:size])


def group_sums(vectors: NDArray[Any], groups: NDArray[np.integer]) -> NDArray[Any]:
    """The sum of each group's rows."""
    return csr_array((np.ones(len(groups), np.float32), (groups, np.arange(len(groups))))) @ vectors


def group_means(vectors: NDArray[Any], groups: Numbers) -> Embeddings:
    """The mean of each group's rows, and zeros for a group that has none."""
    return group_sums(vectors, groups) / np.bincount(groups).clip(1)[:, None].astype(np.float32)


def principal_components(codes: Codes) -> Embeddings:
    """The codes as unit vectors in the few directions that hold most of their differences."""
    sample = signs(codes[sample_of(len(codes))])
    directions = np.linalg.qr(sample.T @ np.linalg.eigh(sample @ sample.T)[1][:, -_DIMENSIONS:])[0]
    parts = blocks(len(codes), sample.shape[1])
    return np.concatenate([normalize(signs(codes[part]) @ directions) for part in parts])


def camera_offsets(vectors: Embeddings, cameras: Numbers, weights: NDArray[Any]) -> Embeddings:
    """Each camera's bias: its mean, shrunk towards the site's and that towards zero.

    Args:
        vectors: [N, D].
        cameras: Each vector's camera, numbered from 0.
        weights: Each vector's share of a person, so that somebody who is seen often counts once.

    Returns:
        [cameras, D].
    """
    sums = group_sums(vectors * weights[:, None].astype(np.float32), cameras)
    people = np.bincount(cameras, weights)[:, None]
    site = sums.sum(axis=0) / (people.sum() + _PRIOR_PEOPLE)
    own = (sums - people * site) / (people + _PRIOR_PEOPLE) if len(people) > 1 else np.zeros_like(sums)
    return (site + own).astype(np.float32)


def soft_whitening(deviations: Embeddings, share: float) -> Embeddings:
    """A matrix [D, D] that turns down the directions with over this share of the deviations' variance."""
    variances, directions = np.linalg.eigh(deviations.T @ deviations)
    return directions / np.sqrt(1 + variances.clip(0) / max(variances.sum(), 1e-6) / float(share))


@dataclass(frozen=True)
class Whitening:
    """Takes off each camera's bias, and turns down what many people share, such as dark trousers."""

    offsets: Embeddings
    transform: Embeddings

    @classmethod
    def fit(cls, vectors: Embeddings, cameras: Numbers, weights: NDArray[Any], people: int) -> "Whitening":
        """Fit to the vectors of about so many `people`. The other arguments are as for `camera_offsets`."""
        offsets = camera_offsets(vectors, cameras, weights)
        centred = (vectors - offsets[cameras]) * np.sqrt(weights, dtype=np.float32)[:, None]
        return cls(offsets, soft_whitening(centred, _DAMPED + _DAMPED_PER_PERSON / people))

    def apply(self, vectors: Embeddings, cameras: Numbers) -> Embeddings:
        """Correct vectors for their cameras, whiten them, and scale them to unit length."""
        return normalize((vectors - self.offsets[cameras]) @ self.transform)
