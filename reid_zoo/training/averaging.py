"""The mean of several models' weights, which often beats each of them at no cost in speed."""

from collections.abc import Sequence

import numpy as np

from reid_zoo.errors import ReidError
from reid_zoo.zoo.encoder import Encoder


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
