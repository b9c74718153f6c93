"""Converts a saved model to LiteRT: `python -m reid_zoo.zoo.convert MODEL_FOLDER OUT.tflite`."""

import gc
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from reid_zoo.errors import ReidError
from reid_zoo.zoo.registry import load
from reid_zoo.zoo.storage import SMALLEST_QUANTIZED, to_int8

_WEIGHTED = (schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.FULLY_CONNECTED)


def to_litert(network: keras.Model) -> bytes:
    """Int8 kernels, with activations quantised per image at run time, which needs no sample pictures."""
    image = tf.TensorSpec((1, *network.inputs[0].shape[1:]), tf.uint8)
    infer = tf.function(lambda pixels: network(pixels, training=False), autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([infer.get_concrete_function(image)])
    model = flatbuffer_utils.convert_bytearray_to_object(bytearray(converter.convert()))
    _quantize_kernels(model)
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _quantize_kernels(model: schema.ModelT) -> None:
    """The converter's own pass would take the stem too, whose three channels run faster in float."""
    graph, done = model.subgraphs[0], {}
    for operator in graph.operators:
        if model.operatorCodes[operator.opcodeIndex].builtinCode not in _WEIGHTED:
            continue
        kernel = graph.tensors[operator.inputs[1]]
        buffer = model.buffers[kernel.buffer]
        if buffer.data is None or np.prod(kernel.shape) < SMALLEST_QUANTIZED:
            continue
        if kernel.buffer not in done:  # equal kernels share a buffer
            values, done[kernel.buffer] = to_int8(
                np.frombuffer(buffer.data, np.float32).reshape(kernel.shape[0], -1).T
            )
            buffer.data = values.T.ravel().view(np.uint8)
        scale = done[kernel.buffer]
        kernel.type = schema.TensorType.INT8
        kernel.quantization = schema.QuantizationParametersT(
            scale=scale, zeroPoint=np.zeros(len(scale), np.int64)
        )
        if isinstance(operator.builtinOptions, schema.FullyConnectedOptionsT):
            operator.builtinOptions.asymmetricQuantizeInputs = True


if __name__ == "__main__":
    gc.disable()  # tracing makes millions of objects, and this process is about to end
    try:
        Path(sys.argv[2]).write_bytes(to_litert(load(sys.argv[1]).to_keras()))
    except ReidError as error:
        sys.exit(str(error))
