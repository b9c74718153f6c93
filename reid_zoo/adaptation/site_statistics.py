"""What a site's outputs say about its cameras, and about what changes while a person stays the same."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from reid_zoo.codes import normalize
from reid_zoo.data.cameras import camera_name
from reid_zoo.zoo.site import SiteCorrection

Cameras = Sequence[str | None]

MIN_PER_CAMERA = 8
_PRIOR_IMAGES = 16  # a camera with this many images gets half of its measured offset
_NEIGHBOURS, _NEIGHBOURS_WITHOUT_CAMERAS = 3, 10
_HIDDEN_CAMERAS = 2  # directions
_ONE_CAMERA = 0.9  # where more of all pairs share a camera, too few cross to learn from
_DIRECTIONS = 64
_HALVED = 0.02  # a direction with this share of the differences within people is halved


@dataclass(frozen=True)
class NuisanceProjection:
    """Takes `centre` off an output, and then the share `removed` of each of the unit `directions`."""

    centre: NDArray[Any]
    directions: NDArray[Any]
    removed: NDArray[Any]

    def apply(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """Centre outputs [N, bits], and turn down their nuisance directions."""
        centred = outputs - self.centre
        return centred - (centred @ self.directions.T * self.removed) @ self.directions


def fit_offsets(outputs: NDArray[Any], cameras: Cameras) -> SiteCorrection:
    """Each camera's mean. Scales stay 1, since no positive scale can change a sign."""
    cameras = [camera and camera_name(camera) for camera in cameras]  # as they will be looked up
    counts, average = Counter(cameras), outputs.mean(axis=0)
    names = sorted(name for name, count in counts.items() if name and count >= MIN_PER_CAMERA)
    offsets = [average]
    for name in names:
        own = outputs[[camera == name for camera in cameras]]
        offsets.append(average + (own - average).sum(axis=0) / (len(own) + _PRIOR_IMAGES))
    return SiteCorrection(
        tuple(names), np.stack(offsets), np.ones((len(offsets), len(average)), outputs.dtype)
    )


def fit_projection(outputs: NDArray[Any], cameras: Cameras) -> NuisanceProjection:
    """Turn down the directions in which images of one person differ most: camera, light and pose."""
    pairs = guess_pairs(outputs, cameras)
    # Summed over pairs, (a - b)(a - b)' is X'LX, with L the Laplacian. No image counts for more than one.
    degrees = np.maximum(pairs.sum(axis=1), 1)
    weights = (pairs / np.maximum.outer(degrees, degrees)).astype(outputs.dtype)
    centre, width = outputs.mean(axis=0), outputs.shape[1]
    centred = outputs - centre
    scatter = centred.T @ ((np.diag(weights.sum(axis=1)) - weights) @ centred)
    shares, directions = _main_directions(scatter, min(_DIRECTIONS, width // 2))
    return NuisanceProjection(centre, directions, shares / (shares + _HALVED))


def guess_pairs(outputs: NDArray[Any], cameras: Cameras) -> NDArray[np.bool_]:
    """Pseudo-identities [N, N]: images that are among each other's nearest, under another camera if any."""
    centred = np.stack(list(map(fit_offsets(outputs, cameras).apply, outputs, cameras)))
    excluded, count = _same_camera(cameras), _NEIGHBOURS
    if excluded.mean() > _ONE_CAMERA:
        # Unnamed cameras hide in the main directions, and a person's nearest images are from the same one.
        main = _main_directions(centred.T @ centred, _HIDDEN_CAMERAS)[1]
        centred -= centred @ main.T @ main
        excluded, count = np.eye(len(outputs), dtype=bool), _NEIGHBOURS_WITHOUT_CAMERAS
    similarity = np.where(excluded, -np.inf, _cosines(centred))
    near = ~excluded & (similarity >= np.partition(similarity, -count)[:, [-count]])
    return near & near.T


def camera_bias(outputs: NDArray[Any], cameras: Cameras) -> float:
    """The median cosine of two images under one camera, mostly strangers. Near 0 where a model fits."""
    pairs = np.triu(_same_camera(cameras), 1)
    return float(np.median(_cosines(outputs)[pairs])) if pairs.any() else 0.0


def _same_camera(cameras: Cameras) -> NDArray[np.bool_]:
    numbers = np.unique([camera or "" for camera in cameras], return_inverse=True)[1]
    return numbers[:, None] == numbers


def _cosines(outputs: NDArray[Any]) -> NDArray[Any]:
    unit = normalize(outputs)
    return unit @ unit.T


def _main_directions(scatter: NDArray[Any], count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The largest variances' shares of the whole, and their directions as rows."""
    variances, directions = eigh(scatter, subset_by_index=(len(scatter) - count, len(scatter) - 1))
    return np.maximum(variances, 0) / max(np.trace(scatter), 1e-12), directions.T
