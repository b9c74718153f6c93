"""Means of weights, which often beat each of their terms at no cost in speed."""

from collections.abc import Sequence

import keras
import numpy as np

from reid_zoo.errors import ReidError
from reid_zoo.zoo.encoder import Encoder

_SNAPSHOTS = 50


class RunMean:
    """The mean of a network's weights at evenly spaced steps in the last `share` of a run."""

    def __init__(self, network: keras.Model, share: float, total: int) -> None:
        self._weights = network.trainable_weights if share else []
        spaced = np.linspace(total * (1 - share), total, _SNAPSHOTS).round()
        self.steps = sorted({max(int(step), 1) for step in spaced}) if share else []
        self.state = [keras.Variable("zeros", weight.shape, trainable=False) for weight in self._weights]

    def add(self) -> None:
        for mean, weight in zip(self.state, self._weights, strict=True):
            mean.assign(mean.numpy() + weight.numpy() / len(self.steps))

    def apply(self) -> None:
        for mean, weight in zip(self.state, self._weights, strict=True):
            weight.assign(mean.numpy())


def average(models: Sequence[Encoder]) -> Encoder:
    """For stages of one run. Train it for a few steps before use, so that its batch norms fit again."""
    if len(models) == 1:
        return models[0]
    networks = [model.to_keras() for model in models]
    shapes = [[weight.shape for weight in network.weights] for network in networks]
    for model, own in zip(models, shapes, strict=True):
        if own != shapes[0]:
            raise ReidError(f"cannot average {model.name} with {models[0].name}: their architectures differ")
    for weights in zip(*(network.weights for network in networks), strict=True):
        weights[0].assign(np.mean([weight.numpy() for weight in weights], axis=0))
    card = {
        "name": " + ".join(model.name for model in models),
        "trained_on": [entry for model in models for entry in model.card.get("trained_on", ())],
    }
    return Encoder.from_keras(networks[0], card)
