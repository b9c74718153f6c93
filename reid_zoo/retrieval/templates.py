"""A template is one person's codes pooled into one vector, less what their cameras add to everybody's."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reid_zoo.codes import Codes, Embeddings, normalize, signs
from reid_zoo.data.cameras import camera_name

POOLED = 8  # the most images of a person under one camera that a template holds
SITE = ""  # stands for a camera that is not stated, or that has no mean of its own

Means = Mapping[str, Embeddings]
"""Each camera's mean code, with bits as -1 and 1."""


class Template(NamedTuple):
    """One person's pooled vector, with the cameras and the number of images that went into it."""

    vector: Embeddings  # of unit length
    cameras: frozenset[str]
    images: int

    @property
    def kind(self) -> str:
        """Pooling removes noise, which brings look-alikes nearer too, so each kind has its thresholds."""
        return "image" if self.images == 1 else "track" if len(self.cameras) == 1 else "cameras"


def pool_template(
    sightings: Iterable[tuple[str | None, Codes]], means: Means, per_camera: int = POOLED
) -> Template:
    """Add up a person's codes, at most `per_camera` from each camera, each less its camera's mean."""
    by_camera = defaultdict(list)
    for camera, codes in sightings:
        name = camera_name(camera or SITE)
        by_camera[name if name in means else SITE].append(codes)
    rows = [
        signs(spread(np.concatenate(groups), per_camera)) - means.get(camera, 0)
        for camera, groups in by_camera.items()
    ]
    return Template(normalize(np.concatenate(rows).sum(axis=0)), frozenset(by_camera), sum(map(len, rows)))


def template_distances(first: Embeddings, second: Embeddings) -> NDArray[np.int32]:
    """Cosine distances, scaled to equal the Hamming distance of two single codes with no mean taken off."""
    return np.rint((1 - first @ second.T) * (first.shape[-1] / 2)).astype(np.int32)


def condition_of(query: Template, person: Template) -> str:
    """What is compared with what, such as "image/track/other". Strangers look more alike under one camera."""
    cameras = query.cameras | person.cameras
    if SITE in cameras:
        view = "unknown"
    else:
        view = "other" if len(cameras) == 2 and "cameras" not in (query.kind, person.kind) else "same"
    return f"{query.kind}/{person.kind}/{view}"


def spread(items: NDArray[Any], count: int) -> NDArray[Any]:
    """At most `count` of the items, evenly spaced from the first to the last."""
    return items[_spread_places(len(items), count)]


@lru_cache(1024)
def _spread_places(size: int, count: int) -> NDArray[np.intp]:
    return np.linspace(0, size - 1, min(count, size)).round().astype(np.intp)
