"""From a saved model's graph and arrays to primitive operations, without Keras."""

from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from reid_zoo.zoo.layer_rules import RULES, Layer
from reid_zoo.zoo.primitives import Node, UntranslatableError, cast

Config = dict[str, Any]
Weights = Mapping[str, dict[str, NDArray[Any]]]  # for each layer

# A rule knows only these values of these settings, besides None.
_USUAL = {
    "antialias": False,
    "approximate": False,
    "crop_to_aspect_ratio": False,
    "data_format": "channels_last",
    "interpolation": "bilinear",
    "invert": False,
    "lora_rank": None,
    "pad_to_aspect_ratio": False,
    "quantization_config": None,
    "rms_scaling": False,
    "threshold": 0,
}
# Only these do to integers what they do to floats.
_MOVES = {f"keras.layers.{name}" for name in ("InputLayer", "Cropping2D", "ZeroPadding2D", "Identity")}


def translate(network: Config, arrays: Mapping[str, NDArray[Any]], image: Node) -> Node:
    """What a network makes of an image.

    Args:
        network: The graph, as in a config of format 2.
        arrays: Its weights as floats and any input scales, by their stored names.
        image: A node of uint8 pixels.

    Returns:
        The node of the network's output.

    Raises:
        UntranslatableError: If a layer or one of its settings has no rule.
    """
    weights: defaultdict[str, dict[str, NDArray[Any]]] = defaultdict(dict)
    for key, array in arrays.items():
        layer, _, name = key.rpartition("/")
        weights[layer][name.partition(".")[2]] = array
    try:
        return _flat(_model(network, weights, "", [cast(image, "float32")]))[0]
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise UntranslatableError(f"its graph is unusual ({type(error).__name__}: {error})") from error


def _apply(entry: Config, weights: Weights, prefix: str, arguments: list[Any]) -> Any:
    kind, config = entry["class_name"], entry["config"]
    path = prefix + entry.get("name", config.get("name"))
    if kind in ("keras.Model", "keras.Sequential"):
        return _model(entry, weights, f"{path}/", arguments)
    if kind not in RULES:
        raise UntranslatableError(f"it uses {kind}")
    settings = {key: _value(value, {}) for key, value in config.items()}
    for key, usual in _USUAL.items():
        if settings.get(key) not in (None, usual):
            raise UntranslatableError(f"its layer {path} has {key}={settings[key]!r}")
    return RULES[kind](Layer(settings, weights.get(path, {}), path), *arguments)


def _model(entry: Config, weights: Weights, prefix: str, arguments: list[Any]) -> Any:
    config = entry["config"]
    if entry["class_name"] == "keras.Sequential":
        for layer in config["layers"]:
            arguments = [_apply(layer, weights, prefix, arguments)]
        return arguments[0]

    kinds = {layer["name"]: layer["class_name"] for layer in config["layers"]}
    inputs = zip(_references(config["input_layers"]), _flat(arguments), strict=True)
    results = {(name, 0): [x] for (name, _, _), x in inputs}
    calls = deque((x, *call) for x in config["layers"] for call in enumerate(x["inbound_nodes"]))
    postponed = 0
    while calls:
        layer, number, call = calls.popleft()
        tensors = _tensors(call["args"])
        if not all(tuple(tensor["keras_history"][:2]) in results for tensor in tensors):
            # A shared layer's later calls may wait for layers further down the list.
            calls.append((layer, number, call))
            if (postponed := postponed + 1) > len(calls):
                raise UntranslatableError("its graph has a loop")
            continue
        postponed = 0
        for tensor in tensors:
            name = tensor["keras_history"][0]
            if "float" not in tensor["dtype"] and kinds[name] not in _MOVES:
                raise UntranslatableError(f"its layer {prefix}{name} computes in {tensor['dtype']}")
        if given := [key for key, value in call["kwargs"].items() if any(_flat(_value(value, results)))]:
            raise UntranslatableError(f"its layer {prefix}{layer['name']} is called with {given[0]}")
        results[layer["name"], number] = _flat(_apply(layer, weights, prefix, _value(call["args"], results)))
    # Here alone, Keras counts an inner model's calls from 1.
    outputs = [
        results[name, number - (kinds[name] == "keras.Model")][place]
        for name, number, place in _references(config["output_layers"])
    ]
    return outputs[0] if len(outputs) == 1 else outputs


def _value(stored: Any, results: Mapping[tuple[str, int], list[Node]]) -> Any:
    """What a piece of Keras's JSON stands for. Tuples become lists."""
    if isinstance(stored, list):
        return [_value(item, results) for item in stored]
    if not isinstance(stored, dict):
        return stored
    kind, config = stored.get("class_name"), stored.get("config", {})
    if kind == "__keras_tensor__":
        name, number, place = config["keras_history"]
        return results[name, number][place]
    if kind in ("__tuple__", "__numpy__"):
        return _value(config["value"], results)
    if kind == "__slice__":
        return slice(config["start"], config["stop"], config["step"])
    return ... if kind == "__ellipsis__" else stored


def _tensors(stored: Any) -> list[Config]:
    if isinstance(stored, dict):
        is_tensor = stored.get("class_name") == "__keras_tensor__"
        return [stored["config"]] if is_tensor else _tensors(list(stored.values()))
    return [tensor for item in stored for tensor in _tensors(item)] if isinstance(stored, list) else []


def _references(stored: Any) -> list[list[Any]]:
    """A model's inputs or outputs, each as [layer, call, place among the call's outputs]."""
    flat = _flat(_value(stored, {}))
    return [flat[start : start + 3] for start in range(0, len(flat), 3)]


def _flat(nested: Any) -> list[Any]:
    return [leaf for item in nested for leaf in _flat(item)] if isinstance(nested, list) else [nested]
