"""Refitting hash layers after training, so that bits go to the directions in which images differ most.

A layer's weak directions are mostly what is left of its random start, and only add noise to the signs.
"""

import keras
import numpy as np
from numpy.typing import NDArray

from reid_zoo.errors import ReidError

HashLayer = tuple[keras.layers.Dense, keras.layers.BatchNormalization]


def hash_layers(network: keras.Model) -> list[HashLayer]:
    """In the order in which their bits alternate."""
    named = {layer.name: layer for layer in network.layers}
    if {"hash", "code"} <= named.keys():
        return [(named["hash"], named["code"])]
    parts = [k for k in range(1, len(named)) if f"branch{k}" in named]
    if not parts:
        raise ReidError(f"sharpen needs fusion or a PDH with unshared weights, not {network.name}")
    return [(named[f"branch{k}"].layers[-1], named[f"part{k}_code"]) for k in parts]


def sharpen(layers: list[HashLayer], outputs: NDArray[np.float32], power: float) -> None:
    """Multiply each layer's output by a power of its covariance, given the network's outputs on a sample."""
    for k, (dense, norm) in enumerate(layers):
        x = outputs[:, k :: len(layers)].astype(np.float64)
        variances, directions = np.linalg.eigh(np.cov(x.T))
        mixing = directions * (1 + variances / variances.mean()) ** power @ directions.T
        gain = (norm.gamma.numpy() if norm.scale else 1) / np.sqrt(
            norm.moving_variance.numpy() + norm.epsilon
        )
        kernel = dense.kernel.numpy() * gain @ mixing
        size = np.linalg.norm(dense.kernel.numpy()) / np.linalg.norm(kernel)  # kept, for further training
        mixed = (x + norm.moving_mean.numpy() * gain) @ mixing * size
        dense.kernel.assign(kernel * size)
        norm.moving_mean.assign(mixed.mean(axis=0))
        norm.moving_variance.assign(mixed.var(axis=0))
