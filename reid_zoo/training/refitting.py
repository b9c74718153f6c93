"""Refitting hash layers after training, so that their signs lose less of what their outputs know."""

import keras
import numpy as np
from numpy.typing import NDArray

from reid_zoo.errors import ReidError
from reid_zoo.models.features import feature_layers

HashLayer = tuple[keras.layers.Dense, keras.layers.BatchNormalization]


def hash_layers(network: keras.Model) -> list[HashLayer]:
    """In the order in which their bits alternate."""
    norms = feature_layers(network, "branches")
    inner = [layer.layers[-1] for layer in network.layers if isinstance(layer, keras.Model)]
    if not norms or [type(layer) for layer in inner] != [keras.layers.Dense] * len(norms):
        raise ReidError(f"sharpen needs a PDH with unshared weights, not {network.name}")
    return list(zip(inner, norms, strict=True))


def sharpen(layers: list[HashLayer], outputs: NDArray[np.float32], power: float) -> None:
    """Multiply each layer's output by a power of its covariance, given the network's outputs on a sample.

    A layer's weak directions are mostly what is left of its random start, and only add noise to the signs.
    """
    for k, layer in enumerate(layers):
        x = outputs[:, k :: len(layers)].astype(np.float64)
        _mix(layer, x, _covariance_power(x, power))


def _covariance_power(x: NDArray[np.float64], power: float) -> NDArray[np.float64]:
    variances, directions = np.linalg.eigh(np.cov(x.T))
    return directions * (1 + variances / (variances.mean() + 1e-12)) ** power @ directions.T


def _mix(layer: HashLayer, x: NDArray[np.float64], mixing: NDArray[np.float64]) -> None:
    """Make a layer that gave `x` give `x @ mixing`, standardised."""
    dense, norm = layer
    gain = (norm.gamma.numpy() if norm.scale else 1) / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
    kernel = dense.kernel.numpy() * gain @ mixing
    size = np.linalg.norm(dense.kernel.numpy()) / np.linalg.norm(kernel)  # kept, for further training
    mixed = (x + norm.moving_mean.numpy() * gain) @ mixing * size
    dense.kernel.assign(kernel * size)
    norm.moving_mean.assign(mixed.mean(axis=0))
    norm.moving_variance.assign(mixed.var(axis=0))
