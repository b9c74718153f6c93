"""The names by which a saved model's graph refers to classes. None says in which file a class lies."""

from collections.abc import Callable
from typing import Any

from reid_zoo.errors import ReidError

Config = dict[str, Any]

# Only arithmetic. Lambda, TFSMLayer, lookups and their like can run code or read files.
_KERAS_LAYERS = """
    Activation Add Average AveragePooling2D BatchNormalization CenterCrop Concatenate Conv2D Cropping1D
    Cropping2D Dense DepthwiseConv2D Dropout EinsumDense Flatten GlobalAveragePooling1D GlobalAveragePooling2D
    GlobalMaxPooling1D GlobalMaxPooling2D GroupNormalization Identity InputLayer LayerNormalization LeakyReLU
    MaxPooling2D Maximum MultiHeadAttention Multiply Normalization PReLU Permute RandomCrop RandomFlip ReLU
    Rescaling Reshape Resizing SeparableConv2D Softmax SpatialDropout2D Subtract UnitNormalization
    UpSampling2D ZeroPadding2D
"""
_ZOO_LAYERS = """
    Attention InstanceNorm Interleave LayerScale PartPooling Square TokenGrid Tokens WeightedConcatenate
    WeightedSum
"""
_ALLOWED = {
    *("keras.Model", "keras.Sequential"),
    *(f"keras.layers.{name}" for name in _KERAS_LAYERS.split()),
    *(f"reid_zoo>{name}" for name in _ZOO_LAYERS.split()),
    *("__keras_tensor__", "__tuple__", "__slice__", "__ellipsis__", "__numpy__"),
}
_ALLOWED_GROUPS = ("keras.ops", "keras.initializers", "keras.regularizers", "keras.constraints")


def with_stable_names(serialized: Config) -> Config:
    """A graph as Keras serialises it, with one stable `class_name` in place of each class's three fields."""

    def rename(entry: Config) -> Config:
        module, name = entry.get("module") or "", entry["class_name"]
        if module.startswith("reid_zoo."):
            name = f"reid_zoo>{name}"
        elif module.startswith("keras.") and name == "Functional":
            name = "keras.Model"
        elif module.startswith("keras.") and "ops" in module.split("."):
            name = f"keras.ops.{name}"
        elif module:
            name = f"{module}.{name}"
        kept = {key: value for key, value in entry.items() if key not in ("module", "registered_name")}
        return {**kept, "class_name": name}

    return map_classes(serialized, rename)


def map_classes(graph: Any, change: Callable[[Config], Config]) -> Any:
    """A copy of a graph, with `change` applied to every entry that names a class."""
    if isinstance(graph, list):
        return [map_classes(item, change) for item in graph]
    if not isinstance(graph, dict):
        return graph
    entry = {key: map_classes(value, change) for key, value in graph.items()}
    return change(entry) if "class_name" in entry else entry


def require_allowed(name: str) -> None:
    """Refuse a class that does more than arithmetic."""
    group, _, member = name.rpartition(".")
    if name not in _ALLOWED and not (group in _ALLOWED_GROUPS and member[:1].isupper()):
        raise foreign_class(name)


def foreign_class(name: str) -> ReidError:
    """Make the error for a class that a saved model may not hold."""
    return ReidError(
        f"the model uses {name}, which saved models may not hold, because loading one must never run "
        "foreign code; build it from Keras's standard layers and keras.ops"
    )
