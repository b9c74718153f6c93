"""Refitting hash layers after training, so that their signs lose less of what their outputs know."""

import keras
import numpy as np
from numpy.typing import NDArray

from reid_zoo.errors import ReidError
from reid_zoo.training.material import sum_by_person

HashLayer = tuple[keras.layers.Dense, keras.layers.BatchNormalization]

_UNDAMPED = 20  # times the mean; a variance within people far below this is left alone


def hash_layers(network: keras.Model) -> list[HashLayer]:
    """In the order in which their bits alternate."""
    named = {layer.name: layer for layer in network.layers}
    if {"hash", "code"} <= named.keys():
        return [(named["hash"], named["code"])]
    parts = [k for k in range(1, len(named)) if f"branch{k}" in named]
    if not parts:
        raise ReidError(
            f"sharpen and scatter_from need fusion or a PDH with unshared weights, not {network.name}"
        )
    return [(named[f"branch{k}"].layers[-1], named[f"part{k}_code"]) for k in parts]


def sharpen(layers: list[HashLayer], outputs: NDArray[np.float32], power: float) -> None:
    """Multiply each layer's output by a power of its covariance, given the network's outputs on a sample.

    A layer's weak directions are mostly what is left of its random start, and only add noise to the signs.
    """
    for k, layer in enumerate(layers):
        x = outputs[:, k :: len(layers)].astype(np.float64)
        _mix(layer, x, _covariance_power(x, 1, power))


def scatter(
    layers: list[HashLayer], outputs: NDArray[np.float32], people: NDArray[np.intp], first: int
) -> None:
    """Replace the bits from `first` on by random mixtures of all, less what differs within a person.

    Bits that were learnt together repeat each other, which suits a short code but wastes a long one.
    """
    for k, layer in enumerate(layers):
        x, kept = outputs[:, k :: len(layers)].astype(np.float64), first // len(layers)
        within = x - sum_by_person(x, people)[people] / np.bincount(people)[people, None]
        rotation = np.linalg.qr(np.random.default_rng(k).normal(size=(x.shape[1],) * 2))[0]
        mixtures = _covariance_power(within, _UNDAMPED, -0.5) @ rotation
        _mix(layer, x, np.hstack([np.eye(len(mixtures))[:, :kept], mixtures[:, kept:]]))


def _covariance_power(x: NDArray[np.float64], floor: float, power: float) -> NDArray[np.float64]:
    variances, directions = np.linalg.eigh(np.cov(x.T))
    return directions * (1 + variances / (floor * variances.mean() + 1e-12)) ** power @ directions.T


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
