"""What each layer and operation of a saved model computes outside training, in primitive operations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reid_zoo.zoo import primitives as p
from reid_zoo.zoo.primitives import Node, UntranslatableError
from reid_zoo.zoo.storage import INPUT_SCALE

_HEAD_WIDTH = 64  # of the Attention layer


@dataclass(frozen=True)
class Layer:
    """A stored layer. Indexing it gives a setting."""

    settings: dict[str, Any]
    weights: dict[str, NDArray[Any]]  # by Keras's names
    path: str  # what its weights' stored names start with

    def __getitem__(self, setting: str) -> Any:
        return self.settings[setting]

    def weight(self, name: str, default: float | None = None) -> Any:
        return self.weights[name] if default is None else self.weights.get(name, np.float32(default))


Rule = Callable[..., Node | list[Node]]  # takes the Layer, then the arguments of its call
RULES: dict[str, Rule] = {}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


# Activations


def _relu(x: Node, limit: float | None = None, slope: Any = 0) -> Node:
    positive = p.unary("relu", x) if limit is None else p.binary("minimum", p.unary("relu", x), limit)
    return positive + p.binary("minimum", x, 0) * slope if np.any(slope) else positive


def _hard_sigmoid(x: Node) -> Node:
    return _relu(x + 3, 6) * (1 / 6)


_ACTIVATIONS: dict[str, Callable[[Node], Node]] = {
    **{name: partial(p.unary, name) for name in ("gelu", "relu", "sigmoid", "softmax", "tanh")},
    "hard_sigmoid": _hard_sigmoid,
    "hard_silu": lambda x: x * _hard_sigmoid(x),
    "leaky_relu": lambda x: _relu(x, slope=0.2),
    "linear": lambda x: x,
    "relu6": lambda x: _relu(x, 6),
    "silu": lambda x: x * p.unary("sigmoid", x),
}


@_rule("keras.layers.Activation")
def _activate(layer: Layer, x: Node) -> Node:
    if layer["activation"] not in _ACTIVATIONS:
        raise UntranslatableError(f"it uses the activation {layer['activation']}")
    return _ACTIVATIONS[layer["activation"]](x)


@_rule("keras.layers.Softmax", "keras.ops.Softmax")
def _softmax(layer: Layer, x: Node) -> Node:
    if p.axes_of(x, layer["axis"]) != p.axes_of(x, -1):
        raise UntranslatableError("it has a softmax that is not over the last axis")
    return p.unary("softmax", x)


# Layers with kernels


def _biased(layer: Layer, x: Node) -> Any:
    return _activate(layer, x + layer.weight("bias", 0))


@_rule("keras.layers.Dense")
def _dense(layer: Layer, x: Node) -> Node:
    kernel = layer.weight("kernel")
    if (scale := layer.weights.get("kernel" + INPUT_SCALE)) is not None:
        x, kernel = x * (1 / scale), kernel * scale[:, None]
    return _biased(layer, p.dense(x, kernel, f"{layer.path}/0.kernel"))


def _convolve(layer: Layer, x: Node, kernel: NDArray[Any]) -> Node:
    return p.conv(x, kernel, layer["strides"], layer["padding"], layer["dilation_rate"])


def _depthwise(layer: Layer, x: Node, kernel: NDArray[Any]) -> Node:
    return _convolve(layer, x, kernel.reshape(*kernel.shape[:2], 1, -1))


@_rule("keras.layers.SeparableConv2D")
def _separable(layer: Layer, x: Node) -> Node:
    spread = _depthwise(layer, x, layer.weight("depthwise_kernel"))
    return _biased(layer, p.conv(spread, layer.weight("pointwise_kernel"), (1, 1), "valid"))


# Normalisation


def _along(x: Node, axes: Any, values: Any) -> Any:
    """Values for these axes, shaped to broadcast over the others."""
    chosen = p.axes_of(x, axes)
    shape = [length if axis in chosen else 1 for axis, length in enumerate(x.shape)][chosen[0] :]
    return np.reshape(values, shape) if np.size(values) > 1 else values


def _affine(layer: Layer, x: Node, axes: Any) -> Node:
    return x * _along(x, axes, layer.weight("gamma", 1)) + _along(x, axes, layer.weight("beta", 0))


@_rule("keras.layers.BatchNormalization")
def _batch_norm(layer: Layer, x: Node) -> Node:
    scale = layer.weight("gamma", 1) / np.sqrt(layer.weight("moving_variance") + layer["epsilon"])
    shift = layer.weight("beta", 0) - layer.weight("moving_mean") * scale
    return x * _along(x, layer["axis"], scale) + _along(x, layer["axis"], shift)


@_rule("keras.layers.LayerNormalization")
def _layer_norm(layer: Layer, x: Node) -> Node:
    axes, epsilon = p.axes_of(x, layer["axis"]), layer["epsilon"]
    last = axes == p.axes_of(x, -1)
    return _affine(layer, p.layer_norm(x, epsilon) if last else p.standardize(x, axes, epsilon), axes)


@_rule("keras.layers.GroupNormalization")
def _group_norm(layer: Layer, x: Node) -> Node:
    if p.axes_of(x, layer["axis"]) != p.axes_of(x, -1):
        raise UntranslatableError("it has a group norm that is not over the last axis")
    groups = x.shape[-1] if layer["groups"] == -1 else layer["groups"]
    grouped = p.reshape(x, (x.shape[0], -1, groups, x.shape[-1] // groups))
    return _affine(layer, p.reshape(p.standardize(grouped, (1, 3), layer["epsilon"]), x.shape), -1)


@_rule("keras.layers.Normalization")
def _normalization(layer: Layer, x: Node) -> Node:
    mean, variance = (
        layer.weight(name) if layer[name] is None else np.asarray(layer[name], np.float32)
        for name in ("mean", "variance")
    )
    scale, axes = 1 / np.maximum(np.sqrt(variance), 1e-7), layer["axis"] or -1
    return x * _along(x, axes, scale) + _along(x, axes, -mean * scale)


# Shapes


def _trim(x: Node, sides: Sequence[Sequence[int]]) -> Node:
    for axis, (before, after) in enumerate(sides, 1):
        x = p.crop(x, axis, before, x.shape[axis] - after)
    return x


@_rule("keras.layers.CenterCrop")
def _centre(layer: Layer, x: Node) -> Node:
    spare = x.shape[1] - layer["height"], x.shape[2] - layer["width"]
    if min(spare) < 0:
        raise UntranslatableError("it crops to more than the image's size")
    return _trim(x, [(total // 2, total - total // 2) for total in spare])


@_rule("keras.ops.Split")
def _split(layer: Layer, x: Node) -> list[Node]:
    axis, cuts = layer["axis"], layer["indices_or_sections"]
    length = x.shape[axis]
    if isinstance(cuts, int):
        cuts = range(length // cuts, length, length // cuts)
    else:
        p.axes_of(x, axis)
    return [p.crop(x, axis, start, stop) for start, stop in pairwise([0, *cuts, length])]


@_rule("keras.ops.GetItem")
def _get_item(layer: Layer, x: Node, key: Any) -> Node:
    keys = key if isinstance(key, list) else [key]
    if ... in keys:
        at = keys.index(...)
        keys = [*keys[:at], *[slice(None)] * (len(x.shape) + 1 - len(keys)), *keys[at + 1 :]]
    if keys[0] != slice(None) or not all(isinstance(k, int) or (k and k.step in (None, 1)) for k in keys):
        raise UntranslatableError(f"it indexes a tensor with {key}")
    for axis, item in enumerate(keys):
        chosen = range(x.shape[axis])[item]
        x = p.crop(x, axis, *((chosen, chosen + 1) if isinstance(item, int) else (chosen.start, chosen.stop)))
    dropped = [axis for axis, item in enumerate(keys) if isinstance(item, int)]
    return p.reshape(x, [length for axis, length in enumerate(x.shape) if axis not in dropped])


@_rule("keras.ops.Cast")
def _cast(layer: Layer, x: Node) -> Node:
    if "float" not in layer["dtype"]:
        raise UntranslatableError(f"it casts to {layer['dtype']}")
    return x


# Merging, arithmetic and pooling


def _merge(op: str, inputs: Sequence[Node]) -> Node:
    """Keras's merging layers give a shorter shape its missing axes right after the batch."""
    rank = max(len(x.shape) for x in inputs)
    aligned = [p.reshape(x, (x.shape[0], *[1] * (rank - len(x.shape)), *x.shape[1:])) for x in inputs]
    return reduce(partial(p.binary, op), aligned)


def _unary(op: str, layer: Layer, x: Node) -> Node:
    return p.unary(op, x)


def _binary(op: str, layer: Layer, x: p.Operand, y: p.Operand) -> Node:
    return p.binary(op, x, y)


def _reduce(op: str, layer: Layer, x: Node) -> Node:
    return p.reduce(op, x, layer["axis"], layer["keepdims"])


def _global_pool(op: str, layer: Layer, x: Node) -> Node:
    return p.reduce(op, x, range(1, len(x.shape) - 1), layer["keepdims"])


def _pool(op: str, layer: Layer, x: Node) -> Node:
    return p.pool(op, x, layer["pool_size"], layer["strides"], layer["padding"])


# The zoo's own layers


@_rule("reid_zoo>Tokens")
def _tokens(layer: Layer, grid: Node) -> Node:
    batch, width = grid.shape[0], grid.shape[-1]
    position = layer.weight("position")
    if position.shape != grid.shape[1:]:
        raise UntranslatableError("its position table is for another grid of patches")
    table = np.vstack([layer.weight("token"), position.reshape(-1, width)])
    return p.pad(p.reshape(grid, (batch, -1, width)), [(0, 0), (1, 0), (0, 0)]) + table


@_rule("reid_zoo>TokenGrid")
def _token_grid(layer: Layer, inputs: list[Node]) -> Node:
    tokens, grid = inputs
    return p.reshape(_trim(tokens, [(1, 0)]), (*grid.shape[:3], -1))


@_rule("reid_zoo>Attention")
def _attention(layer: Layer, projected: Node) -> Node:
    batch, length, width = *projected.shape[:2], projected.shape[2] // 3
    heads = width // _HEAD_WIDTH
    scaled = projected * np.repeat([_HEAD_WIDTH**-0.5, 1, 1], width)  # which folds into the projection
    stacked = p.transpose(p.reshape(scaled, (batch, length, 3 * heads, -1)), (0, 2, 1, 3))
    query, key, value = (p.crop(stacked, 1, k * heads, (k + 1) * heads) for k in range(3))
    attended = p.attend(p.matmul(query, key, transposed=True), value)
    return p.reshape(p.transpose(attended, (0, 2, 1, 3)), (batch, length, width))


@_rule("reid_zoo>PartPooling")
def _part_pooling(layer: Layer, x: Node) -> Node:
    edges = np.linspace(0, 1, x.shape[1] + 1)
    shares = np.stack([np.diff(edges.clip(top, bottom)) / (bottom - top) for top, bottom in layer["stripes"]])
    rows = p.transpose(p.reduce("mean", x, 2, keepdims=False), (0, 2, 1))
    return p.reshape(p.transpose(p.dense(rows, shares.T), (0, 2, 1)), (x.shape[0], -1))


@_rule("reid_zoo>Interleave")
def _interleave(layer: Layer, parts: list[Node]) -> Node:
    stacked = p.concatenate([p.reshape(part, (*part.shape, 1)) for part in parts], -1)
    return p.reshape(stacked, (stacked.shape[0], -1))


def _weigh(layer: Layer, inputs: Sequence[Node]) -> list[Node]:
    return [x * value for value, x in zip(layer["coefficients"], inputs, strict=True)]


def _unchanged(layer: Layer, x: Node) -> Node:
    return x


_ZOO_LAYERS: dict[str, Rule] = {
    "InstanceNorm": lambda layer, x: _affine(layer, p.standardize(x, (1, 2), 1e-3), -1),
    "LayerScale": lambda layer, x: x * layer.weight("gamma"),
    "Square": lambda _, pair: p.unary("square", pair[0] - pair[1]),
    "WeightedConcatenate": lambda layer, xs: p.concatenate(_weigh(layer, [*map(p.unit_length, xs)]), -1),
    "WeightedSum": lambda layer, xs: _merge("add", _weigh(layer, xs)),
}
_KERAS_LAYERS: dict[str, Rule] = {
    **dict.fromkeys(("Identity", "InputLayer"), _unchanged),
    **dict.fromkeys(("Dropout", "RandomCrop", "RandomFlip", "SpatialDropout2D"), _unchanged),  # training only
    **{f"GlobalAveragePooling{rank}D": partial(_global_pool, "mean") for rank in (1, 2)},
    **{f"GlobalMaxPooling{rank}D": partial(_global_pool, "max") for rank in (1, 2)},
    "Add": lambda _, xs: _merge("add", xs),
    "Average": lambda _, xs: _merge("add", xs) * (1 / len(xs)),
    "AveragePooling2D": partial(_pool, "average_pool"),
    "Concatenate": lambda layer, xs: p.concatenate(xs, layer["axis"]),
    "Conv2D": lambda layer, x: _biased(layer, _convolve(layer, x, layer.weight("kernel"))),
    "Cropping1D": lambda layer, x: _trim(x, [layer["cropping"]]),
    "Cropping2D": lambda layer, x: _trim(x, layer["cropping"]),
    "DepthwiseConv2D": lambda layer, x: _biased(layer, _depthwise(layer, x, layer.weight("kernel"))),
    "Flatten": lambda _, x: p.reshape(x, (x.shape[0], -1)),
    "LeakyReLU": lambda layer, x: _relu(x, slope=layer["negative_slope"]),
    "MaxPooling2D": partial(_pool, "max_pool"),
    "Maximum": lambda _, xs: _merge("maximum", xs),
    "Multiply": lambda _, xs: _merge("multiply", xs),
    "PReLU": lambda layer, x: _relu(x, slope=layer.weight("alpha")),
    "Permute": lambda layer, x: p.transpose(x, (0, *layer["dims"])),
    "ReLU": lambda layer, x: _relu(x, layer["max_value"], layer["negative_slope"]),
    "Rescaling": lambda layer, x: x * layer["scale"] + layer["offset"],
    "Reshape": lambda layer, x: p.reshape(x, (x.shape[0], *layer["target_shape"])),
    "Resizing": lambda layer, x: p.resize(x, (layer["height"], layer["width"])),
    "Subtract": lambda _, xs: _merge("subtract", xs),
    "UnitNormalization": lambda layer, x: p.unit_length(x, layer["axis"]),
    "UpSampling2D": lambda layer, x: p.resize(x, np.multiply(x.shape[1:3], layer["size"]).tolist()),
    "ZeroPadding2D": lambda layer, x: p.pad(x, [(0, 0), *layer["padding"], (0, 0)]),
}
_KERAS_OPERATIONS: dict[str, Rule] = {
    **{
        name: partial(_binary, name.lower())
        for name in ("Add", "Subtract", "Multiply", "Divide", "Maximum", "Minimum")
    },
    **{
        name: partial(_unary, name.lower())
        for name in ("Exp", "Gelu", "Relu", "Rsqrt", "Sigmoid", "Sqrt", "Square", "Tanh")
    },
    **{name: partial(_reduce, name.lower()) for name in ("Max", "Mean", "Sum")},
    "Absolute": partial(_unary, "abs"),
    "Concatenate": _KERAS_LAYERS["Concatenate"],
    "Reshape": lambda layer, x: p.reshape(x, layer["newshape"]),
    "Transpose": lambda layer, x: p.transpose(x, layer["axes"]),
    "TrueDivide": partial(_binary, "divide"),
}
RULES |= {f"reid_zoo>{name}": rule for name, rule in _ZOO_LAYERS.items()}
RULES |= {f"keras.layers.{name}": rule for name, rule in _KERAS_LAYERS.items()}
RULES |= {f"keras.ops.{name}": rule for name, rule in _KERAS_OPERATIONS.items()}
