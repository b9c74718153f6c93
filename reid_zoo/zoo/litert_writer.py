"""Primitive operations as a LiteRT file.

Large kernels are int8. Their inputs are quantised as they arise, for each image or token by its own range,
so no sample pictures are needed and one token's outliers cost the others nothing.
"""

from collections.abc import Mapping
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from reid_zoo.zoo.primitives import Node, in_order, matmul, reduce, standardize, unary
from reid_zoo.zoo.storage import SMALLEST_QUANTIZED, to_int8

# Primitives that are one operator with nothing to set.
_PLAIN = {
    **{name: name.upper() for name in ("abs", "add", "cast", "exp", "gelu", "greater", "maximum", "minimum")},
    **{name: name.upper() for name in ("relu", "rsqrt", "sqrt", "square", "tanh")},
    "divide": "DIV",
    "multiply": "MUL",
    "sigmoid": "LOGISTIC",
    "subtract": "SUB",
}
_REDUCTIONS = {"mean": "MEAN", "sum": "SUM", "max": "REDUCE_MAX"}
_POOLS = {"max_pool": "MAX_POOL_2D", "average_pool": "AVERAGE_POOL_2D"}
# Options that a runtime expects to find, even where all are at their defaults.
_EMPTY_OPTIONS = {"ADD": "Add", "DIV": "Div", "GELU": "Gelu", "MUL": "Mul", "SUB": "Sub"}
# The first versions of these operators that take int8 kernels with a scale for each channel.
_INT8_VERSIONS = {"CONV_2D": 6, "FULLY_CONNECTED": 12}


def write_litert(image: Node, outputs: Mapping[str, Node], description: str = "") -> bytes:
    """A file that takes one `image` and gives the named outputs.

    It can be resized to take several, unless the network itself uses the batch to stack crops.
    """
    writer = _Writer()
    inputs, results = {"image": writer.emit(image)}, {name: writer.emit(x) for name, x in outputs.items()}
    for name, index in (inputs | results).items():
        writer.tensors[index].name = name
    if not any(node.op == "crop" and node.attributes["axis"] == 0 for node in writer.emitted):
        writer.tensors[inputs["image"]].shapeSignature = [-1, *image.shape[1:]]
    graph = schema.SubGraphT(
        writer.tensors, [*inputs.values()], [*results.values()], writer.operators, "main"
    )
    signature = schema.SignatureDefT(
        inputs=[schema.TensorMapT(*item) for item in inputs.items()],
        outputs=[schema.TensorMapT(*item) for item in results.items()],
        signatureKey="serving_default",
    )
    model = schema.ModelT(
        version=3,
        operatorCodes=[
            schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code, version=version)
            for code, version in writer.codes
        ],
        subgraphs=[graph],
        description=description,
        buffers=[schema.BufferT(), *(_AlignedBuffer(np.frombuffer(x, np.uint8)) for x in writer.buffers)],
        signatureDefs=[signature],
    )
    builder = flatbuffers.Builder(sum(map(len, writer.buffers)) + (4 << 20))
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class _AlignedBuffer(schema.BufferT):
    data: Any

    def Pack(self, builder: flatbuffers.Builder) -> Any:
        builder.Prep(16, len(self.data))  # the schema asks for it, and its generated code leaves it out
        return super().Pack(builder)


class _Writer:
    def __init__(self) -> None:
        self.tensors: list[schema.TensorT] = []
        self.operators: list[schema.OperatorT] = []
        self.codes: dict[tuple[int, int], int] = {}
        self.buffers: dict[bytes, int] = {}  # by content, so that a shared layer is stored once
        self.emitted: dict[Node, int] = {}

    def emit(self, output: Node) -> int:
        """The index of a node's tensor, after writing whatever it still needs."""
        for node in in_order(output, self.emitted):
            self.emitted[node] = self._write(node)
        return self.emitted[output]

    def _write(self, node: Node) -> int:
        given = node.attributes
        options: Any
        match node.op:
            case "input":
                return self._tensor(node.shape, node.dtype)
            case "constant":
                return self._constant(given["value"])
            case "layer_norm":
                return self.emit(standardize(node.inputs[0], -1, given["epsilon"]))
            case "attend":
                # In whole-tensor steps, dividing last. LiteRT's own softmax goes row by row, slowly.
                scores, values = node.inputs
                weights = unary("exp", scores - reduce("max", scores, -1))
                return self.emit(matmul(weights, values) / reduce("sum", weights, -1))
            case "dense":
                options = schema.FullyConnectedOptionsT(keepNumDims=True, asymmetricQuantizeInputs=True)
                return self._weighted("FULLY_CONNECTED", node, options)
            case "conv":
                return self._conv(node)
            case "max_pool" | "average_pool":
                height, width = given["size"]
                options = schema.Pool2DOptionsT(**_window(node), filterHeight=height, filterWidth=width)
                return self._operator(_POOLS[node.op], node, options)
            case "mean" | "sum" | "max":
                options = schema.ReducerOptionsT(keepDims=True)
                return self._operator(_REDUCTIONS[node.op], node, options, self._integers(given["axes"]))
            case "matmul":
                return self._operator(
                    "BATCH_MATMUL", node, schema.BatchMatMulOptionsT(adjY=given["transposed"])
                )
            case "softmax":
                return self._operator("SOFTMAX", node, schema.SoftmaxOptionsT(beta=1.0))
            case "resize":
                options = schema.ResizeBilinearOptionsT(halfPixelCenters=True)
                return self._operator("RESIZE_BILINEAR", node, options, self._integers(node.shape[1:3]))
            case "reshape":
                return self._operator("RESHAPE", node, None, self._integers([-1, *node.shape[1:]]))
            case "transpose":
                return self._operator("TRANSPOSE", node, None, self._integers(given["order"]))
            case "pad":
                return self._operator("PAD", node, None, self._integers(given["pads"]))
            case "crop":
                start = [given["start"] * (axis == given["axis"]) for axis in range(len(node.shape))]
                size = [-1, *node.shape[1:]] if given["axis"] else node.shape
                return self._operator("SLICE", node, None, self._integers(start), self._integers(size))
            case "concatenate":
                return self._operator("CONCATENATION", node, schema.ConcatenationOptionsT(axis=given["axis"]))
        name = _PLAIN[node.op]
        options = getattr(schema, f"{_EMPTY_OPTIONS[name]}OptionsT")() if name in _EMPTY_OPTIONS else None
        return self._operator(name, node, options)

    def _conv(self, node: Node) -> int:
        kernel, channels = node.attributes["kernel"], node.inputs[0].shape[3]
        down, across = node.attributes["dilation"]
        window = {**_window(node), "dilationHFactor": down, "dilationWFactor": across}
        if kernel.shape[2] > 1 or channels == 1:
            return self._weighted("CONV_2D", node, schema.Conv2DOptionsT(**window))
        options = schema.DepthwiseConv2DOptionsT(**window, depthMultiplier=kernel.shape[3] // channels)
        weights = self._constant(kernel.transpose(2, 0, 1, 3)), self._constant(node.attributes["bias"])
        return self._operator("DEPTHWISE_CONV_2D", node, options, *weights)

    def _weighted(self, name: str, node: Node, options: Any) -> int:
        kernel, bias = node.attributes["kernel"], self._constant(node.attributes["bias"])
        if kernel.size < SMALLEST_QUANTIZED:
            return self._operator(name, node, options, self._constant(np.moveaxis(kernel, -1, 0)), bias)
        values, scale = to_int8(kernel)
        index = self._constant(np.moveaxis(values, -1, 0))
        self.tensors[index].quantization = schema.QuantizationParametersT(
            scale=scale, zeroPoint=np.zeros(len(scale), np.int64)
        )
        return self._operator(name, node, options, index, bias, version=_INT8_VERSIONS[name])

    def _operator(self, name: str, node: Node, options: Any, *constants: int, version: int = 1) -> int:
        code = self.codes.setdefault((getattr(schema.BuiltinOperator, name), version), len(self.codes))
        result = self._tensor(node.shape, node.dtype)
        operator = schema.OperatorT(code, [*(self.emitted[x] for x in node.inputs), *constants], [result])
        if options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        self.operators.append(operator)
        return result

    def _integers(self, values: Any) -> int:
        return self._constant(np.array(values, np.int32))

    def _constant(self, array: NDArray[Any]) -> int:
        buffer = self.buffers.setdefault(array.tobytes(), len(self.buffers) + 1)  # 0 stands for none
        return self._tensor(array.shape, array.dtype.name, buffer)

    def _tensor(self, shape: tuple[int, ...], dtype: str, buffer: int = 0) -> int:
        kind = getattr(schema.TensorType, dtype.upper())
        self.tensors.append(schema.TensorT(shape=list(shape), type=kind, buffer=buffer, hasRank=True))
        return len(self.tensors) - 1


def _window(node: Node) -> dict[str, int]:
    down, across = node.attributes["strides"]
    padding = getattr(schema.Padding, node.attributes["padding"].upper())
    return {"padding": padding, "strideH": down, "strideW": across}
