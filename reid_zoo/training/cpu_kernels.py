"""Faster ways to the same results when TensorFlow trains on a CPU. A layer's config is untouched."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from reid_zoo.models.layers import nested_layers
from reid_zoo.training import winograd

_WINOGRAD_CHANNELS = 128  # with fewer, its transforms cost what it saves
_SMALL_MAP = 32  # pixels; oneDNN's own kernel gradient is faster on larger ones


def use_cpu_kernels(model: keras.Model) -> None:
    for layer in nested_layers(model):
        if isinstance(layer, keras.layers.Conv2D) and _suits_winograd(layer):
            layer.convolution_op = winograd.convolve
        elif isinstance(layer, keras.layers.Conv2D) and _suits_swapping(layer):
            layer.convolution_op = partial(_convolve, layer)
        elif isinstance(layer, keras.layers.BatchNormalization) and _suits_fusing(layer):
            layer.call = partial(_fused_batch_norm, layer)


def apply_adamw(optimizer: keras.optimizers.AdamW, gradients: list[tf.Tensor]) -> None:
    """As `optimizer.apply` on one device, in two kernels where Keras runs one for each operator."""
    rate, step = optimizer.learning_rate, tf.cast(optimizer.iterations + 1, tf.float32)
    state = zip(optimizer._trainable_variables, optimizer._momentums, optimizer._velocities, strict=True)
    for (weights, momentum, velocity), share, gradient in zip(
        state, optimizer.shares, gradients, strict=True
    ):
        if optimizer._use_weight_decay(weights):
            weights.assign(weights.value * (1 - rate * optimizer.weight_decay))
        tf.raw_ops.ResourceApplyAdam(
            var=weights.value.handle,
            m=momentum.value.handle,
            v=velocity.value.handle,
            beta1_power=optimizer.beta_1**step,
            beta2_power=optimizer.beta_2**step,
            lr=rate * share,
            beta1=optimizer.beta_1,
            beta2=optimizer.beta_2,
            epsilon=optimizer.epsilon,
            grad=gradient,
        )
    optimizer.iterations.assign_add(1)


def _suits_winograd(layer: keras.layers.Conv2D) -> bool:
    plain = (layer.strides, layer.dilation_rate, layer.padding, layer.groups) == ((1, 1), (1, 1), "same", 1)
    wide = layer.kernel.shape[:2] == (3, 3) and min(layer.kernel.shape[2:]) >= _WINOGRAD_CHANNELS
    return plain and wide and layer.compute_dtype == "float32"  # 16 bits are too coarse for its transforms


def _suits_swapping(layer: keras.layers.Conv2D) -> bool:
    plain = (layer.dilation_rate, layer.groups) == ((1, 1), 1)
    padded_evenly = layer.padding == "valid" or (layer.strides, layer.kernel_size) == ((1, 1), (3, 3))
    return plain and padded_evenly


def _convolve(layer: keras.layers.Conv2D, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """On small maps, takes the kernel's gradient as a convolution with images and channels swapped."""
    if math.prod(layer.compute_output_shape(tuple(x.shape))[1:3]) > _SMALL_MAP:
        return type(layer).convolution_op(layer, x, kernel)
    strides, padding, pad = [1, *layer.strides, 1], layer.padding.upper(), int(layer.padding == "same")

    @tf.custom_gradient
    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], Any]]:
        def gradients(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            dx = tf.compat.v1.nn.conv2d_backprop_input(tf.shape(x), kernel, dy, strides, padding)
            swapped = tf.transpose(x, (3, 1, 2, 0)), tf.transpose(dy, (1, 2, 0, 3))
            dk = tf.nn.conv2d(*swapped, 1, [[0, 0], [pad, pad], [pad, pad], [0, 0]], dilations=strides)
            return dx, tf.transpose(dk[:, : kernel.shape[0], : kernel.shape[1]], (1, 2, 0, 3))

        return tf.nn.conv2d(x, kernel, strides, padding), gradients

    return convolve(x, tf.convert_to_tensor(kernel))


def _suits_fusing(layer: keras.layers.BatchNormalization) -> bool:
    on_maps = layer.input_spec.ndim == 4 and layer.axis in (-1, 3)
    return bool(on_maps and layer.center and layer.scale and not layer.synchronized)


def _fused_batch_norm(
    layer: keras.layers.BatchNormalization, x: tf.Tensor, training: bool | None = None, mask: None = None
) -> tf.Tensor:
    """One kernel each way, where Keras makes some twenty passes over the feature map."""
    if not training:  # oneDNN would fuse it with a following tanh, and then fail
        return type(layer).call(layer, x, training)
    inputs = tf.cast(x, layer.compute_dtype), layer.gamma.value, layer.beta.value
    if not layer.trainable:
        statistics = layer.moving_mean.value, layer.moving_variance.value
        return tf.compat.v1.nn.fused_batch_norm(*inputs, *statistics, layer.epsilon, is_training=False)[0]
    y, mean, variance = tf.compat.v1.nn.fused_batch_norm(*inputs, epsilon=layer.epsilon)
    count = tf.cast(tf.size(x) // x.shape[-1], tf.float32)
    for moving, value in ((layer.moving_mean, mean), (layer.moving_variance, variance * (count - 1) / count)):
        moving.assign(moving.value * layer.momentum + value * (1 - layer.momentum))
    return y
