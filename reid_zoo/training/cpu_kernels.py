"""Faster ways to compute the same layers when TensorFlow trains on a CPU. A layer's config is untouched."""

from functools import partial

import keras
import tensorflow as tf

from reid_zoo.training import winograd

_WINOGRAD_CHANNELS = 128  # with fewer, its transforms cost what it saves


def use_cpu_kernels(model: keras.Model) -> None:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            use_cpu_kernels(layer)
        elif isinstance(layer, keras.layers.Conv2D) and _suits_winograd(layer):
            layer.convolution_op = winograd.convolve
        elif isinstance(layer, keras.layers.BatchNormalization) and _suits_fusing(layer):
            layer.call = partial(_fused_batch_norm, layer)


def _suits_winograd(layer: keras.layers.Conv2D) -> bool:
    plain = (layer.strides, layer.dilation_rate, layer.padding, layer.groups) == ((1, 1), (1, 1), "same", 1)
    wide = layer.kernel.shape[:2] == (3, 3) and min(layer.kernel.shape[2:]) >= _WINOGRAD_CHANNELS
    return plain and wide and layer.compute_dtype == "float32"  # 16 bits are too coarse for its transforms


def _suits_fusing(layer: keras.layers.BatchNormalization) -> bool:
    on_maps = layer.input_spec.ndim == 4 and layer.axis in (-1, 3)
    return bool(on_maps and layer.center and layer.scale and not layer.synchronized)


def _fused_batch_norm(
    layer: keras.layers.BatchNormalization, x: tf.Tensor, training: bool | None = None, mask: None = None
) -> tf.Tensor:
    """One kernel each way, where Keras makes some twenty passes over the feature map."""
    if not (training and layer.trainable):  # oneDNN would fuse it with a following tanh, and then fail
        return type(layer).call(layer, x, training)
    y, mean, variance = tf.compat.v1.nn.fused_batch_norm(
        tf.cast(x, layer.compute_dtype), layer.gamma.value, layer.beta.value, epsilon=layer.epsilon
    )
    count = tf.cast(tf.size(x) // x.shape[-1], tf.float32)
    for moving, value in ((layer.moving_mean, mean), (layer.moving_variance, variance * (count - 1) / count)):
        moving.assign(moving.value * layer.momentum + value * (1 - layer.momentum))
    return y
