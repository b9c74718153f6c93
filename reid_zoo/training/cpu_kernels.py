"""Faster ways to the same results when TensorFlow trains on a CPU. A layer's config is untouched."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from reid_zoo.models.layers import Attention, nested_layers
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
        elif isinstance(layer, keras.layers.LayerNormalization) and _suits_compiling(layer):
            layer.call = partial(_layer_norm, layer)
        elif isinstance(layer, keras.layers.Activation) and layer.activation is keras.activations.gelu:
            layer.call = _gelu
        elif isinstance(layer, keras.layers.Dense) and layer.use_bias and not layer.lora_enabled:
            layer.call = partial(_dense, layer)
        elif isinstance(layer, Attention):
            layer.weigh = _attention_weights  # type: ignore[method-assign]


def _compiled(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """One XLA kernel each way, where TensorFlow makes a pass over memory for every operator.

    Matrix products stay outside, because oneDNN's are faster than XLA's. The gradient computes the function
    again, which is cheaper than storing its float32 steps.
    """
    forward = tf.function(function, jit_compile=True, autograph=False)
    backward = tf.function(
        lambda dy, *inputs: tf.gradients(function(*inputs), inputs, dy), jit_compile=True, autograph=False
    )
    return tf.custom_gradient(lambda *inputs: (forward(*inputs), lambda dy: backward(dy, *inputs)))


@_compiled
def _gelu(x: tf.Tensor) -> tf.Tensor:
    rounded = x.dtype != tf.float32  # the tanh form is faster, and as exact as 16 bits can show
    return tf.cast(tf.nn.gelu(tf.cast(x, tf.float32), approximate=rounded), x.dtype)


_attention_weights = _compiled(Attention.weigh)


@_compiled
def _normalized(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
    centred = tf.cast(x, tf.float32) - tf.reduce_mean(tf.cast(x, tf.float32), -1, keepdims=True)
    scale = tf.math.rsqrt(tf.reduce_mean(centred * centred, -1, keepdims=True) + epsilon)
    return tf.cast(centred * scale * gamma + beta, x.dtype)


@tf.function(jit_compile=True, autograph=False)
def _column_sums(x: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reduce_sum(tf.cast(x, tf.float32), 0), x.dtype)


@tf.custom_gradient
def _add_bias(x: tf.Tensor, bias: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], Any]]:
    """TensorFlow's own gradient for a bfloat16 bias takes a third as long as that of the kernel."""
    return tf.nn.bias_add(x, bias), lambda dy: (dy, _column_sums(dy))


def _dense(layer: keras.layers.Dense, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
    """On rows, oneDNN adds the bias within the product."""
    rows = tf.reshape(x, (-1, x.shape[-1])) @ tf.convert_to_tensor(layer.kernel)
    y = layer.activation(_add_bias(rows, tf.convert_to_tensor(layer.bias)))
    return tf.reshape(y, (-1, *x.shape[1:-1], layer.units))


def _suits_compiling(layer: keras.layers.LayerNormalization) -> bool:
    return list(layer.axis) in ([-1], [len(layer.input.shape) - 1]) and not layer.rms_scaling


def _layer_norm(layer: keras.layers.LayerNormalization, x: tf.Tensor) -> tf.Tensor:
    constants = (
        layer.gamma.value if layer.scale else 1.0,
        layer.beta.value if layer.center else 0.0,
        layer.epsilon,
    )
    return _normalized(tf.cast(x, layer.compute_dtype), *map(tf.convert_to_tensor, constants))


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
