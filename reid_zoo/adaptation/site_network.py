"""The linear step that adapting puts after a network's output."""

import keras
import numpy as np
from keras import layers

from reid_zoo.adaptation.site_statistics import NuisanceProjection
from reid_zoo.models.features import feature_names, name_features

_MEASURE, _REMOVE, _CORRECTED = "site_measure", "site_remove", "site_corrected"


def with_projection(network: keras.Model, projection: NuisanceProjection) -> keras.Model:
    """The network followed by `projection.apply`.

    Two thin layers cost next to nothing, and leave each bit in its place, so prefixes stay good codes.
    """
    output, there = network.outputs[0], projection.directions.T
    measure = layers.Dense(there.shape[1], use_bias=False, name=_MEASURE)
    remove = layers.Dense(output.shape[-1], name=_REMOVE)
    corrected = layers.Subtract(name=_CORRECTED)([output, remove(measure(output))])
    measure.set_weights([there])
    remove.set_weights([(there * projection.removed).T, -projection.apply(np.zeros_like(projection.centre))])
    return _ending_at(corrected, network)


def without_projection(network: keras.Model) -> keras.Model:
    """Undo `with_projection`, so that adapting again replaces the step instead of adding another."""
    if network.layers[-1].name != _CORRECTED:
        return network
    return _ending_at(network.get_layer(_MEASURE).input, network)


def _ending_at(output: keras.KerasTensor, network: keras.Model) -> keras.Model:
    return name_features(keras.Model(network.inputs[0], output, name=network.name), **feature_names(network))
