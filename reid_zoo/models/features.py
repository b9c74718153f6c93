"""How a network tells the trainer which of its layers give which features."""

import keras

from reid_zoo.models.layers import Tensor


def name_features(network: keras.Model, **features: list[str]) -> keras.Model:
    """Record which layers give each feature. A saved model keeps the record.

    Args:
        network: A functional model.
        **features: For each feature, the names of its layers. The built-in losses know `branches` (one
            vector for each branch), `fused` (the vector that is hashed), `hash` (the Dense layer that hashes
            it), and DFBP's `subregions` and `part`.

    Returns:
        The same network.
    """
    network.feature_names = features
    return network


def feature_names(network: keras.Model) -> dict[str, list[str]]:
    """What `name_features` recorded; nothing for a network that named no features."""
    return {name: list(layers) for name, layers in getattr(network, "feature_names", {}).items()}


def feature_layers(network: keras.Model, name: str) -> list[keras.Layer]:
    """The layers that give a feature; none if the network has no such feature."""
    return [network.get_layer(layer) for layer in feature_names(network).get(name, ())]


def feature_tensors(network: keras.Model) -> dict[str, list[Tensor]]:
    """Every feature by name. The `output` stands in for `branches` and `fused` where those are not named."""
    named = {name: [x.output for x in feature_layers(network, name)] for name in feature_names(network)}
    return {name: list(network.outputs) for name in ("output", "branches", "fused")} | named
