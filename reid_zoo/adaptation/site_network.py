"""The linear step that adapting puts after a network's output."""

from typing import Any

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray

from reid_zoo.adaptation.site_statistics import Cameras, NuisanceProjection, fit_offsets, fit_projection
from reid_zoo.models.features import feature_names, name_features
from reid_zoo.zoo.encoder import Encoder

_MEASURE, _REMOVE, _CORRECTED = "site_measure", "site_remove", "site_corrected"


def corrected(network: keras.Model, outputs: NDArray[Any], cameras: Cameras, card: dict[str, Any]) -> Encoder:
    """The network with a nuisance projection and camera offsets, both fitted to its outputs on a site."""
    projection = fit_projection(outputs, cameras)
    offsets = fit_offsets(projection.apply(outputs), cameras)
    return Encoder.from_keras(with_projection(network, projection), card, site=offsets)


def with_projection(network: keras.Model, projection: NuisanceProjection) -> keras.Model:
    """The network followed by `projection.apply`.

    Two thin layers cost next to nothing, and leave each bit in its place, so prefixes stay good codes.
    """
    output, there = network.outputs[0], projection.directions.T
    measure = layers.Dense(there.shape[1], use_bias=False, name=_MEASURE)
    remove = layers.Dense(output.shape[-1], name=_REMOVE)
    result = layers.Subtract(name=_CORRECTED)([output, remove(measure(output))])
    measure.set_weights([there])
    remove.set_weights([(there * projection.removed).T, -projection.apply(np.zeros_like(projection.centre))])
    return _ending_at(result, network)


def without_projection(network: keras.Model) -> keras.Model:
    """Undo `with_projection`, so that adapting again replaces the step instead of adding another."""
    if network.layers[-1].name != _CORRECTED:
        return network
    return _ending_at(network.get_layer(_MEASURE).input, network)


def _ending_at(output: keras.KerasTensor, network: keras.Model) -> keras.Model:
    return name_features(keras.Model(network.inputs[0], output, name=network.name), **feature_names(network))
