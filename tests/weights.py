"""A saved model's weights, for comparing two models."""

import safetensors.numpy

from reid_zoo.zoo.storage import INPUT_SCALE, WEIGHTS, dequantize


def read_arrays(files):
    """All weights, with int8 kernels back in float32."""
    arrays = dequantize(safetensors.numpy.load(files[WEIGHTS]))
    return {name: array for name, array in arrays.items() if not name.endswith(INPUT_SCALE)}
