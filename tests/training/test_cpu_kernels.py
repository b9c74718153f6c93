import keras
import numpy as np
import pytest
import tensorflow as tf
from networks import small_fusion

from reid_zoo.models.backbones import Backbone
from reid_zoo.models.layers import nested_layers
from reid_zoo.training import winograd
from reid_zoo.training.cpu_kernels import use_cpu_kernels


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-4 * np.abs(expected).max())


@pytest.mark.parametrize("size", [(1, 1), (3, 4), (4, 4), (6, 3), (9, 7), (16, 8)])
def test_winograd_gives_tensorflows_convolution_and_gradients(size):
    rng = np.random.default_rng(0)
    shapes = (3, *size, 5), (3, 3, 5, 7), (3, *size, 7)
    x, kernel, upstream = (tf.constant(rng.normal(size=shape), tf.float32) for shape in shapes)
    results = []
    for convolve in (winograd.convolve, lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME")):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = convolve(x, kernel)
        results.append([y, *tape.gradient(y, [x, kernel], upstream)])
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("training", [True, False])
def test_the_kernels_change_neither_outputs_nor_statistics_nor_config(training):
    keras.utils.set_random_seed(0)
    plain, fast = (Backbone(stages=2).build("net", (24, 16, 3), pretrained=False) for _ in range(2))
    fast.set_weights(plain.get_weights())
    plain.get_layer("bn1").trainable = fast.get_layer("bn1").trainable = False
    config = fast.to_json()
    use_cpu_kernels(fast)
    assert fast.get_layer("layer2_1_conv1").convolution_op is winograd.convolve
    x = np.random.default_rng(0).normal(size=(4, 24, 16, 3)).astype(np.float32)
    traced = tf.function(lambda x: fast(x, training=training), [tf.TensorSpec((None, 24, 16, 3))])
    assert_close(traced(x), plain(x, training=training))
    for actual, expected in zip(fast.get_weights(), plain.get_weights(), strict=True):
        assert_close(actual, expected)
    assert fast.to_json() == config


@pytest.mark.parametrize(
    ("size", "stride", "padding", "shape"),
    [(3, 1, "same", (4, 4)), (3, 1, "same", (1, 3)), (3, 2, "valid", (9, 10)), (1, 2, "valid", (7, 8))],
)
def test_convolutions_of_small_maps_have_tensorflows_gradients(size, stride, padding, shape):
    keras.utils.set_random_seed(0)
    layer = keras.layers.Conv2D(7, size, stride, padding)
    network = keras.Sequential([keras.Input((*shape, 5)), layer])
    x = tf.constant(np.random.default_rng(0).normal(size=(3, *shape, 5)), tf.float32)

    def results():
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.sin(network(x))
        return [y, *tape.gradient(y, [x, layer.kernel])]

    plain = results()
    use_cpu_kernels(network)
    assert "convolution_op" in vars(layer)
    for actual, expected in zip(results(), plain, strict=True):
        assert_close(actual, expected)


def test_a_transformers_compiled_kernels_have_tensorflows_gradients():
    network = small_fusion()
    images = np.random.default_rng(0).integers(256, size=(3, *network.input.shape[1:]), dtype=np.uint8)

    @tf.function(autograph=False)
    def results():
        y = tf.sin(network(images))
        return [y, *tf.gradients(y, [variable.value for variable in network.trainable_variables])]

    plain = results()
    use_cpu_kernels(network)
    patched = {
        type(layer).__name__ for layer in nested_layers(network) if {"call", "weigh"} & vars(layer).keys()
    }
    assert patched >= {"Activation", "Attention", "Dense", "LayerNormalization"}
    for actual, expected in zip(tf.function(results.python_function, autograph=False)(), plain, strict=True):
        assert_close(actual, expected)
