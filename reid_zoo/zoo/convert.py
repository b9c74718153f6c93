"""Converts a saved model to LiteRT: `python -m reid_zoo.zoo.convert MODEL_FOLDER OUT.tflite`."""

import sys
from pathlib import Path

import keras
import tensorflow as tf

from reid_zoo.errors import ReidError
from reid_zoo.zoo.registry import load


def to_litert(network: keras.Model) -> bytes:
    """Int8 kernels, with activations quantised per image at run time, which needs no sample pictures."""
    image = tf.TensorSpec((1, *network.inputs[0].shape[1:]), tf.uint8)
    infer = tf.function(lambda pixels: network(pixels, training=False), autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([infer.get_concrete_function(image)])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    return bytes(converter.convert())


if __name__ == "__main__":
    try:
        Path(sys.argv[2]).write_bytes(to_litert(load(sys.argv[1]).to_keras()))
    except ReidError as error:
        sys.exit(str(error))
