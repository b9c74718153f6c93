"""A network as a graph of primitive operations, which is all that the LiteRT and ONNX writers need to know.

Shapes are those for one image, with channels last. The first axis is the batch. It is longer than 1 only
where a network stacks several crops of the image.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Shape = tuple[int, ...]


class UntranslatableError(Exception):
    """The network uses something that the primitives cannot express. The message names it."""


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One operation and its result. Arithmetic on nodes makes new nodes."""

    op: str
    inputs: tuple["Node", ...]
    shape: Shape
    attributes: dict[str, Any] = field(default_factory=dict)
    dtype: str = "float32"

    __array_ufunc__ = None  # so that `array * node` comes here too

    def __add__(self, other: "Operand") -> "Node":
        return binary("add", self, other)

    def __sub__(self, other: "Operand") -> "Node":
        return binary("subtract", self, other)

    def __mul__(self, other: "Operand") -> "Node":
        return binary("multiply", self, other)

    def __truediv__(self, other: "Operand") -> "Node":
        return binary("divide", self, other)


Operand = Node | ArrayLike


def pixels(size: Sequence[int]) -> Node:
    return Node("input", (), (1, *size, 3), dtype="uint8")


def constant(value: Operand) -> Node:
    if isinstance(value, Node):
        return value
    array = np.asarray(value, np.float32)
    return Node("constant", (), array.shape, {"value": array})


def cast(x: Node, dtype: str) -> Node:
    return Node("cast", (x,), x.shape, dtype=dtype)


def unary(op: str, x: Node, **attributes: Any) -> Node:
    """One of: abs, exp, gelu, relu, rsqrt, sigmoid, sqrt, square, tanh; softmax over the last axis."""
    return Node(op, (x,), x.shape, attributes)


def binary(op: str, first: Operand, second: Operand) -> Node:
    """One of: add, subtract, multiply, divide, maximum, minimum, greater. Shapes broadcast."""
    x, y = constant(first), constant(second)
    if x.op == "constant" and op in ("add", "multiply"):
        x, y = y, x
    shape = np.broadcast_shapes(x.shape, y.shape)
    if y.op == "constant" and shape == x.shape and (folded := _fold(op, x, y.attributes["value"])):
        return folded
    return Node(op, (x, y), shape, dtype="bool" if op == "greater" else "float32")


def _fold(op: str, x: Node, value: NDArray[Any]) -> Node | None:
    """Put a factor or a shift for each channel into the layer before it. No int8 value changes by that."""
    if op in ("add", "multiply") and (value == (op == "multiply")).all():
        return x
    if not _is_per_channel(value):
        return None
    if op == "multiply" and x.op in ("add", "multiply") and x.inputs[1].op == "constant":
        inner, earlier = x.inputs[0], x.inputs[1].attributes["value"]
        return inner * (earlier * value) if x.op == "multiply" else inner * value + earlier * value
    if x.op not in ("dense", "conv"):
        return None
    kernel, bias, value = x.attributes["kernel"], x.attributes["bias"], value.ravel()
    if op == "add":
        return replace(x, attributes={**x.attributes, "bias": bias + value})
    if op == "multiply":
        return replace(x, attributes={**x.attributes, "kernel": kernel * value, "bias": bias * value})
    return None


def _is_per_channel(value: NDArray[Any]) -> bool:
    return all(length == 1 for length in value.shape[:-1])


def dense(x: Node, kernel: NDArray[Any], name: str = "") -> Node:
    """The last axis times `kernel` [inputs, outputs], plus a bias, which starts at 0."""
    attributes = {**_weights(kernel), "name": name}
    if x.op == "add" and (shift := x.inputs[1].attributes.get("value")) is not None:
        # A layer norm's shift joins the bias. A batch norm's must stay: it centres what is to be quantised.
        scaled = x.inputs[0]
        if scaled.op == "multiply" and scaled.inputs[0].op == "layer_norm" and shift.shape == x.shape[-1:]:
            x, attributes["bias"] = scaled, shift @ attributes["kernel"]
    return Node("dense", (x,), (*x.shape[:-1], kernel.shape[-1]), attributes)


def conv(
    x: Node, kernel: NDArray[Any], strides: Sequence[int], padding: str, dilation: Sequence[int] = (1, 1)
) -> Node:
    """`kernel` is [height, width, inputs of one group, outputs]."""
    batch, height, width, channels = x.shape
    rows, columns = kernel.shape[:2]
    tiles = (rows, columns) == tuple(strides) and not (height % rows or width % columns)
    if tiles and rows * columns > 1 and kernel.shape[2] == channels and tuple(dilation) == (1, 1):
        # A patch embedding. As a matrix product it is several times faster than on three channels at a time.
        grid = batch, height // rows, width // columns
        patches = transpose(reshape(x, (batch * grid[1], rows, grid[2], -1)), (0, 2, 1, 3))
        return dense(reshape(patches, (*grid, -1)), kernel.reshape(-1, kernel.shape[-1]))
    reach = [(size - 1) * step + 1 for size, step in zip((rows, columns), dilation, strict=True)]
    size, window = _window(x, reach, strides, padding)
    attributes = {**_weights(kernel), **window, "dilation": tuple(dilation)}
    return Node("conv", (x,), (batch, *size, kernel.shape[-1]), attributes)


def _weights(kernel: NDArray[Any]) -> dict[str, Any]:
    return {"kernel": np.asarray(kernel, np.float32), "bias": np.zeros(kernel.shape[-1], np.float32)}


def pool(op: str, x: Node, size: Sequence[int], strides: Sequence[int], padding: str) -> Node:
    """Either max_pool or average_pool. Padding counts in neither."""
    result, window = _window(x, size, strides, padding)
    return Node(op, (x,), (x.shape[0], *result, x.shape[3]), {**window, "size": tuple(size)})


def _window(
    x: Node, reach: Sequence[int], strides: Sequence[int], padding: str
) -> tuple[list[int], dict[str, Any]]:
    """The output's height and width, and the (before, after) padding that Keras's "same" stands for."""
    size, pads = [], []
    for length, span, stride in zip(x.shape[1:3], reach, strides, strict=True):
        total = max((length - 1) // stride * stride + span - length, 0) if padding == "same" else 0
        size.append((length + total - span) // stride + 1)
        pads.append((total // 2, total - total // 2))
    return size, {"strides": tuple(strides), "padding": padding, "pads": pads}


def resize(x: Node, size: Sequence[int]) -> Node:
    """Bilinear, with pixel centres at half steps and no antialiasing."""
    return Node("resize", (x,), (x.shape[0], *size, x.shape[3]))


def matmul(x: Node, y: Node, transposed: bool = False) -> Node:
    """Over the last two axes. `transposed` swaps those of `y`."""
    shape = (*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-2 if transposed else -1])
    return Node("matmul", (x, y), shape, {"transposed": transposed})


def attend(scores: Node, values: Node) -> Node:
    """softmax(scores) times values."""
    return Node("attend", (scores, values), matmul(scores, values).shape)


def reduce(op: str, x: Node, axes: int | Iterable[int], keepdims: bool = True) -> Node:
    """One of: mean, sum, max."""
    chosen = axes_of(x, axes)
    shape = tuple(1 if axis in chosen else length for axis, length in enumerate(x.shape))
    kept = Node(op, (x,), shape, {"axes": chosen})
    return kept if keepdims else reshape(kept, [n for axis, n in enumerate(shape) if axis not in chosen])


def axes_of(x: Node, axes: int | Iterable[int]) -> tuple[int, ...]:
    """Sorted and counted from the front."""
    chosen = tuple(sorted(axis % len(x.shape) for axis in ([axes] if isinstance(axes, int) else axes)))
    if 0 in chosen:
        raise UntranslatableError("it mixes the images of a batch")
    return chosen


def layer_norm(x: Node, epsilon: float) -> Node:
    """`standardize` over the last axis, for which some runtimes have a kernel of their own."""
    return unary("layer_norm", x, epsilon=epsilon)


def standardize(x: Node, axes: int | Iterable[int], epsilon: float) -> Node:
    centred = x - reduce("mean", x, axes)
    return centred * unary("rsqrt", reduce("mean", unary("square", centred), axes) + epsilon)


def unit_length(x: Node, axes: int | Iterable[int] = -1, epsilon: float = 1e-12) -> Node:
    return x * unary("rsqrt", binary("maximum", reduce("sum", unary("square", x), axes), epsilon**2))


def reshape(x: Node, shape: Sequence[int]) -> Node:
    known = math.prod(length for length in shape if length != -1)
    result = tuple(math.prod(x.shape) // known if length == -1 else length for length in shape)
    source = x.inputs[0] if x.op == "reshape" else x
    return source if result == source.shape else Node("reshape", (source,), result, dtype=x.dtype)


def transpose(x: Node, order: Sequence[int]) -> Node:
    axes_of(x, order[1:])
    return Node("transpose", (x,), tuple(x.shape[axis] for axis in order), {"order": tuple(order)})


def crop(x: Node, axis: int, start: int, stop: int) -> Node:
    """Along the batch, the piece must be one of several of equal length."""
    axis %= len(x.shape)
    shape = (*x.shape[:axis], stop - start, *x.shape[axis + 1 :])
    return x if shape == x.shape else Node("crop", (x,), shape, {"axis": axis, "start": start})


def pad(x: Node, pads: Sequence[Sequence[int]]) -> Node:
    """With zeros, by (before, after) for every axis."""
    shape = tuple(length + sum(sides) for length, sides in zip(x.shape, pads, strict=True))
    return Node("pad", (x,), shape, {"pads": pads})


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    first, axis = parts[0], axis % len(parts[0].shape)
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    return first if len(parts) == 1 else Node("concatenate", tuple(parts), shape, {"axis": axis})


def in_order(output: Node, known: Iterable[Node] = ()) -> Iterator[Node]:
    """The nodes that `output` needs besides the `known` ones, each after its inputs."""
    seen, pending = set(known), [output]
    while pending:
        if waiting := [x for x in pending[-1].inputs if x not in seen]:
            pending.append(waiting[0])
        elif (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
