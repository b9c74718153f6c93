"""A DFBP model's features before they are fused, to try other weights without encoding again."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import keras
import numpy as np

from reid_zoo.codes import Embeddings, normalize
from reid_zoo.data.images import Images
from reid_zoo.models.dfbp import fusion_weights, unfused_features
from reid_zoo.zoo.encoder import Encoder


@dataclass(frozen=True)
class DfbpFeatures:
    body: Embeddings  # [N, width]
    subregions: Embeddings  # [N, subregions, width]
    alpha: Sequence[float]  # the model's own

    @classmethod
    def of_each(cls, network: keras.Model, image_sets: Iterable[Images]) -> list["DfbpFeatures"]:
        alpha, _, _ = fusion_weights(network)
        subregions, body = unfused_features(network)
        joined = keras.layers.Concatenate(name="unfused")([body, *subregions])
        unfused = Encoder.from_keras(keras.Model(network.inputs[0], joined, name=network.name))
        halves = (np.split(unfused.embed(images), [body.shape[-1]], axis=1) for images in image_sets)
        return [cls(bodies, parts.reshape(len(parts), len(alpha), -1), alpha) for bodies, parts in halves]

    def fuse(self, alpha: Sequence[float] | None = None, *, eta: float, phi: float) -> Embeddings:
        """Embeddings with the same cosines as the model would give under these weights."""
        parts = np.asarray(self.alpha if alpha is None else alpha, np.float32) @ self.subregions
        return normalize(np.hstack([eta * normalize(parts), phi * normalize(self.body)]))
