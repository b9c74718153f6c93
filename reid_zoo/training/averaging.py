"""Means of weights, which are often more accurate than the last step's at no cost in speed."""

import keras
import numpy as np

from reid_zoo.models.backbones import backbone_stages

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
            mean.assign(mean + weight / len(self.steps))

    def apply(self) -> None:
        for mean, weight in zip(self.state, self._weights, strict=True):
            weight.assign(mean.numpy())


class Blend:
    """Moves the backbones `share` of the way back to their present weights, once they have been trained.

    Fine-tuning costs accuracy on cameras that it never saw, and this wins much of it back (WiSE-FT).
    """

    def __init__(self, network: keras.Model, share: float) -> None:
        layers = [layer for stages in backbone_stages(network) for layer in stages] if share else []
        self._starts = [(weight, weight.numpy()) for layer in layers for weight in layer.trainable_weights]
        self._share = share

    def apply(self) -> None:
        for weight, start in self._starts:
            weight.assign((1 - self._share) * weight.numpy() + self._share * start)
