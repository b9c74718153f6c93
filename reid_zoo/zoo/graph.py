"""A Keras network as a JSON graph and named arrays, and back, without running anybody's code."""

import json
import re
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from reid_zoo.errors import ReidError
from reid_zoo.models import dinov2, layers

# Only arithmetic. Lambda, TFSMLayer, lookups and their like can run code or read files.
_KERAS_LAYERS = """
    Activation Add Average AveragePooling2D BatchNormalization CenterCrop Concatenate Conv2D Cropping1D
    Cropping2D Dense DepthwiseConv2D Dropout EinsumDense Flatten GlobalAveragePooling1D GlobalAveragePooling2D
    GlobalMaxPooling1D GlobalMaxPooling2D GroupNormalization Identity InputLayer LayerNormalization LeakyReLU
    MaxPooling2D Maximum MultiHeadAttention Multiply Normalization PReLU Permute RandomCrop RandomFlip ReLU
    Rescaling Reshape Resizing SeparableConv2D Softmax SpatialDropout2D Subtract UnitNormalization
    UpSampling2D ZeroPadding2D
"""
_CLASSES = {
    "keras": {"Sequential", "Model"},
    "keras.src.models.functional": {"Functional"},
    "keras.layers": set(_KERAS_LAYERS.split()),
    "keras.src.ops.core": {"Cast"},
    layers.__name__: {
        "InstanceNorm",
        "Interleave",
        "PartPooling",
        "Square",
        "WeightedConcatenate",
        "WeightedSum",
    },
    dinov2.__name__: {"Attention", "LayerScale", "TokenGrid", "Tokens"},
    None: {"__keras_tensor__", "__tuple__", "__slice__", "__ellipsis__", "__numpy__"},
}
_ARITHMETIC_MODULES = (
    *("keras.initializers", "keras.regularizers", "keras.constraints"),
    *("keras.src.ops.numpy", "keras.src.ops.nn", "keras.src.ops.math"),
)


def describe_network(network: keras.Model) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """The graph and the weights, free of how the network was trained: precision, freezing, replicas."""
    graph = json.loads(json.dumps(keras.saving.serialize_keras_object(network)), object_hook=_neutral)
    _check(graph)
    return graph, {name: np.asarray(weight.numpy()) for name, weight in _named_weights(network)}


def build_network(graph: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> keras.Model:
    """The network under Keras's current precision policy. Every weight must be there and fit."""
    _check(graph)
    try:
        network = keras.saving.deserialize_keras_object(json.loads(json.dumps(graph)), safe_mode=True)
        weights = dict(_named_weights(network))
        if odd := weights.keys() ^ arrays.keys():
            raise ValueError(f"{min(odd)} is in only one of them")
        for name, weight in weights.items():
            weight.assign(arrays[name])
    except (TypeError, ValueError, KeyError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise ReidError(f"the model's config and weights are damaged or do not fit: {cause}") from error
    return network


def format1_features(network: keras.Model) -> dict[str, list[str]]:
    """Format 1 did not record a network's features, but its builders always gave those layers these names."""
    patterns = {
        "branches": r"part\d+_code|body_feature|\w+_neck",
        "subregions": r"subregion\d+_feature",
        "part": "part_feature",
    }
    names = sorted((layer.name for layer in network.layers), key=lambda name: (len(name), name))
    found = {
        key: [name for name in names if re.fullmatch(pattern, name)] for key, pattern in patterns.items()
    }
    return {key: names for key, names in found.items() if names}


def _neutral(node: dict[str, Any]) -> dict[str, Any]:
    node.pop("shared_object_id", None)
    node.pop("compile_config", None)
    if isinstance(node.get("dtype"), dict):
        del node["dtype"]
    if "synchronized" in node:
        node["synchronized"] = False
    return node


def _check(node: Any) -> None:
    if isinstance(node, dict):
        if "class_name" in node or "module" in node:
            module, name = node.get("module"), node.get("class_name")
            arithmetic = module in _ARITHMETIC_MODULES and name != "function"
            if not (arithmetic or name in _CLASSES.get(module, ())):
                raise ReidError(
                    f"the model uses {name}, which saved models may not hold, because loading one must never "
                    "run foreign code; build it from Keras's standard layers and keras.ops"
                )
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            _check(child)


def _named_weights(model: keras.Model, prefix: str = "") -> Iterator[tuple[str, keras.Variable]]:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from _named_weights(layer, f"{prefix}{layer.name}/")
        else:
            for index, weight in enumerate(layer.weights):
                yield f"{prefix}{layer.name}/{index}.{weight.name}", weight
