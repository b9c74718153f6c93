"""A Keras network as a JSON graph and named arrays, and back, without running anybody's code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from reid_zoo.errors import ReidError, first_line
from reid_zoo.models import layers  # noqa: F401  (importing it registers its layers)
from reid_zoo.zoo.class_names import Config, foreign_class, map_classes, require_allowed, with_stable_names
from reid_zoo.zoo.keras_internals import functional_class, operation_class
from reid_zoo.zoo.storage import INPUT_SCALE, StoredModel


def describe_network(network: keras.Model) -> tuple[Config, dict[str, NDArray[Any]]]:
    """The graph and the weights, free of how the network was trained: precision, freezing, replicas.

    Layers that came from a saved model bring its input scales, so that their int8 values stay the same.
    """
    serialized = json.loads(json.dumps(keras.saving.serialize_keras_object(network)), object_hook=_neutral)
    graph = with_stable_names(serialized)
    _for_keras(graph)  # what could not be loaded is not saved
    arrays = {}
    for name, layer, weight in _named_weights(network):
        arrays[name] = np.asarray(weight.numpy())
        if weight.name == "kernel" and hasattr(layer, "input_scale"):
            arrays[name + INPUT_SCALE] = layer.input_scale
    return graph, arrays


def build_network(graph: Config, arrays: Mapping[str, NDArray[Any]]) -> keras.Model:
    """The network under Keras's current precision policy. Every weight must be there and fit."""
    serialized = _for_keras(graph)
    try:
        network = keras.saving.deserialize_keras_object(serialized, safe_mode=True)
        weights = {name: (layer, weight) for name, layer, weight in _named_weights(network)}
        if odd := weights.keys() ^ {name for name in arrays if not name.endswith(INPUT_SCALE)}:
            raise ValueError(f"{min(odd)} is in only one of them")
        for name, (layer, weight) in weights.items():
            weight.assign(arrays[name] if len(weight.shape) else arrays[name].reshape(()))
            if name + INPUT_SCALE in arrays:
                layer.input_scale = arrays[name + INPUT_SCALE]
    except (TypeError, ValueError, KeyError) as error:
        cause = first_line(error)[:200]
        raise ReidError(f"the model's config and weights are damaged or do not fit: {cause}") from error
    return network


def float32_network(model: StoredModel, rounded: bool = False) -> keras.Model:
    """The network in full precision, even in a process that trains in mixed."""
    with dtype_policy("float32"):
        return build_network(model.config["network"], model.network_arrays(rounded))


@contextmanager
def dtype_policy(policy: str) -> Iterator[None]:
    """Build layers under this Keras dtype policy, and then restore the one before."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def _neutral(node: Config) -> Config:
    node.pop("shared_object_id", None)
    node.pop("compile_config", None)
    if isinstance(node.get("dtype"), dict):
        del node["dtype"]
    if "synchronized" in node:
        node["synchronized"] = False
    return node


def _for_keras(graph: Config) -> Config:
    """The graph as this version of Keras would have serialised it."""
    return map_classes(graph, partial(_locate, functional=functional_class()))


def _locate(entry: Config, functional: type) -> Config:
    stable = str(entry["class_name"])
    require_allowed(stable)
    module, _, name = stable.rpartition(".")
    if module == "keras.ops" or stable == "keras.Model":
        found = functional if stable == "keras.Model" else operation_class(name)
        if found is None:
            raise foreign_class(stable)
        module, name = found.__module__, found.__name__
    registered = stable if stable.startswith("reid_zoo>") else None
    return {**entry, "module": module or None, "class_name": name, "registered_name": registered}


def _named_weights(model: keras.Model, prefix: str = "") -> Iterator[tuple[str, keras.Layer, keras.Variable]]:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from _named_weights(layer, f"{prefix}{layer.name}/")
        else:
            for index, weight in enumerate(layer.weights):
                yield f"{prefix}{layer.name}/{index}.{weight.name}", layer, weight
