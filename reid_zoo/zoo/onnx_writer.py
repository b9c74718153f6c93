"""Primitive operations as an ONNX file in float32, for any number of images."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from reid_zoo.zoo.primitives import Node, in_order, unary

OPSET, _IR_VERSION = 17, 8  # of 2022, so that older runtimes read it too

# Primitives that are one operator with nothing to set.
_PLAIN = {
    **{name: name.title() for name in ("abs", "add", "exp", "greater", "relu", "sigmoid", "softmax", "sqrt")},
    "divide": "Div",
    "erf": "Erf",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "subtract": "Sub",
    "tanh": "Tanh",
}
_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def write_onnx(image: Node, outputs: Mapping[str, Node], metadata: Mapping[str, str]) -> bytes:
    """A file that takes a batch as `image` and gives the named outputs."""
    writer = _Writer(image)
    for name, node in outputs.items():
        writer.operators.append(helper.make_node("Identity", [writer.emit(node)], [name]))
    results = [_declared(name, node) for name, node in outputs.items()]
    graph = helper.make_graph(
        writer.operators, "main", [_declared("image", image)], results, writer.constants
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="reid_zoo",
    )
    helper.set_model_props(model, dict(metadata))
    return bytes(model.SerializeToString())


def _declared(name: str, node: Node) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _element_type(node), ["N", *node.shape[1:]])


def _element_type(node: Node) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(node.dtype))


class _Writer:
    def __init__(self, image: Node) -> None:
        self.operators: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._emitted = {image: "image"}

    def emit(self, output: Node) -> str:
        """The name of a node's tensor, after writing whatever it still needs."""
        for node in in_order(output, self._emitted):
            self._emitted[node] = self._write(node, *(self._emitted[x] for x in node.inputs))
        return self._emitted[output]

    def _write(self, node: Node, *inputs: str) -> str:
        given = node.attributes
        match node.op:
            case "constant":
                return self._constant(given["value"])
            case "cast":
                return self._operator("Cast", *inputs, to=_element_type(node))
            case "square":
                return self._operator("Mul", *inputs, *inputs)
            case "rsqrt":
                return self._operator("Div", self._floats(1), self._operator("Sqrt", *inputs))
            case "gelu":
                (x,) = node.inputs
                return self.emit(x * (unary("erf", x / 2**0.5) + 1) * 0.5)
            case "layer_norm":
                ones, zeros = (self._floats([value] * node.shape[-1]) for value in (1, 0))
                return self._operator("LayerNormalization", *inputs, ones, zeros, epsilon=given["epsilon"])
            case "attend":
                return self._operator("MatMul", self._operator("Softmax", inputs[0]), inputs[1])
            case "dense":
                product = self._operator("MatMul", *inputs, self._constant(given["kernel"]))
                return self._operator("Add", product, self._constant(given["bias"]))
            case "conv" | "max_pool" | "average_pool" | "resize":
                result = self._on_planes(node, self._operator("Transpose", *inputs, perm=_CHANNELS_FIRST))
                return self._operator("Transpose", result, perm=_CHANNELS_LAST)
            case "mean" | "max":
                return self._operator(f"Reduce{node.op.title()}", *inputs, axes=given["axes"], keepdims=1)
            case "sum":
                return self._operator("ReduceSum", *inputs, self._integers(given["axes"]), keepdims=1)
            case "matmul" if given["transposed"]:
                *outer, rows, columns = range(len(node.inputs[1].shape))
                swapped = self._operator("Transpose", inputs[1], perm=[*outer, columns, rows])
                return self._operator("MatMul", inputs[0], swapped)
            case "matmul":
                return self._operator("MatMul", *inputs)
            case "reshape":
                return self._operator("Reshape", *inputs, self._integers([-1, *node.shape[1:]]))
            case "transpose":
                return self._operator("Transpose", *inputs, perm=given["order"])
            case "pad":
                return self._operator("Pad", *inputs, self._integers(np.transpose(given["pads"]).ravel()))
            case "crop":
                return self._crop(node, *inputs)
            case "concatenate":
                return self._operator("Concat", *inputs, axis=given["axis"])
        return self._operator(_PLAIN[node.op], *inputs)

    def _on_planes(self, node: Node, planes: str) -> str:
        """ONNX has these only with channels first. Runtimes cancel the transposes between them."""
        given = node.attributes
        if node.op == "resize":
            size = self._operator(
                "Concat", self._operator("Shape", planes, end=2), self._integers(node.shape[1:3]), axis=0
            )
            return self._operator("Resize", planes, "", "", size, mode="linear")
        window = {"strides": given["strides"], "pads": np.transpose(given["pads"]).ravel().tolist()}
        if node.op != "conv":
            return self._operator(
                node.op.title().replace("_", ""), planes, kernel_shape=given["size"], **window
            )
        kernel = given["kernel"]
        weights = self._constant(kernel.transpose(3, 2, 0, 1)), self._constant(given["bias"])
        window |= {"kernel_shape": kernel.shape[:2], "dilations": given["dilation"]}
        return self._operator(
            "Conv", planes, *weights, group=node.inputs[0].shape[3] // kernel.shape[2], **window
        )

    def _crop(self, node: Node, x: str) -> str:
        axis, start = node.attributes["axis"], node.attributes["start"]
        if axis:
            return self._operator(
                "Slice", x, *(self._integers([n]) for n in (start, start + node.shape[axis], axis))
            )
        pieces = [f"t{len(self.operators)}_{k}" for k in range(node.inputs[0].shape[0] // node.shape[0])]
        self.operators.append(helper.make_node("Split", [x], pieces, axis=0))
        return pieces[start // node.shape[0]]

    def _operator(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self.operators)}"
        self.operators.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def _floats(self, values: Any) -> str:
        return self._constant(np.array(values, np.float32))

    def _integers(self, values: Any) -> str:
        return self._constant(np.array(values, np.int64))

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name
