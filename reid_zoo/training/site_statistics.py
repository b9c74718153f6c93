"""What a site's outputs say about its cameras, and about what changes while a person stays the same."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from reid_zoo.codes import normalize
from reid_zoo.zoo.site import SiteCorrection

Cameras = Sequence[str | None]

MIN_PER_CAMERA = 8
_PRIOR_IMAGES = 16  # a camera with this many images gets half of its measured offset
_NEIGHBOURS = 10
_DIRECTIONS = 128
_TOLERATED = 0.01  # a direction with this share of the unwanted variance keeps half of its own


@dataclass(frozen=True)
class Damping:
    """Takes `centre` off an output, and then the share `removed` of each of the unit `directions`."""

    centre: NDArray[Any]
    directions: NDArray[Any]
    removed: NDArray[Any]

    def apply(self, outputs: NDArray[Any]) -> NDArray[Any]:
        centred = outputs - self.centre
        return centred - (centred @ self.directions.T * self.removed) @ self.directions


def fit_offsets(outputs: NDArray[Any], cameras: Cameras) -> SiteCorrection:
    """Each camera's mean. Scales stay 1, since no positive scale can change a sign."""
    counts, average = Counter(cameras), outputs.mean(axis=0)
    names = sorted(name for name, count in counts.items() if name and count >= MIN_PER_CAMERA)
    offsets = [average]
    for name in names:
        own = outputs[[camera == name for camera in cameras]]
        offsets.append(average + (own - average).sum(axis=0) / (len(own) + _PRIOR_IMAGES))
    return SiteCorrection(tuple(names), np.stack(offsets), np.ones((len(offsets), len(average))))


def fit_damping(outputs: NDArray[Any], cameras: Cameras, people: Sequence[str] | None) -> Damping:
    """Whiten, gently, the differences between images of one person: pose, light and camera."""
    same = guess_same(outputs, cameras) if people is None else np.equal.outer(people, people)
    residuals = outputs - same.astype(outputs.dtype) @ outputs / same.sum(axis=1, keepdims=True, dtype="f4")
    count = min(_DIRECTIONS, outputs.shape[1] // 2, len(outputs) - 1)
    gram = residuals @ residuals.T
    variances, mixes = eigh(gram, subset_by_index=(len(gram) - count, len(gram) - 1))
    shares = np.maximum(variances, 0) / max(np.trace(gram), 1e-12)
    removed = 1 - (1 + shares / _TOLERATED) ** -0.5
    return Damping(outputs.mean(axis=0), normalize(mixes.T @ residuals), removed)


def guess_same(outputs: NDArray[Any], cameras: Cameras) -> NDArray[np.bool_]:
    """Pseudo-identities [N, N]: images that are among each other's nearest, under another camera if any."""
    unit = normalize(np.stack(list(map(fit_offsets(outputs, cameras).apply, outputs, cameras))))
    similarity, names = unit @ unit.T, np.array([camera or "" for camera in cameras])
    excluded = np.equal.outer(names, names) if len(set(names)) > 1 else np.eye(len(unit), dtype=bool)
    similarity[excluded] = -np.inf
    near = ~excluded & (similarity >= np.partition(similarity, -_NEIGHBOURS)[:, [-_NEIGHBOURS]])
    return (near & near.T) | np.eye(len(unit), dtype=bool)
