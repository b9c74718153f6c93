import keras
import numpy as np
import pytest
import tensorflow as tf

from reid_zoo.models.backbones import Backbone
from reid_zoo.models.presets import create
from reid_zoo.training import winograd
from reid_zoo.training.cpu_kernels import apply_adamw, use_cpu_kernels
from reid_zoo.training.objective import Objective
from reid_zoo.training.optimizers import build_optimizer
from reid_zoo.training.recipes import Recipe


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


def test_the_fused_update_is_keras_adamw_with_its_schedule_shares_and_decay():
    recipe = Recipe("pdh_entire", {"identity": 1.0}, learning_rate=0.1, backbone_rate=0.3, weight_decay=0.5)
    states = []
    for apply in (apply_adamw, lambda optimizer, gradients: optimizer.apply(gradients)):
        keras.utils.set_random_seed(0)
        network = create("pdh_entire", backbone={"stages": 1}, bits_per_part=8, pretrained=False)
        objective = Objective(network, recipe, person_count=3)
        optimizer, rng = build_optimizer(recipe, objective, steps=4), np.random.default_rng(0)
        for _ in range(3):
            shapes = [variable.shape for variable in objective.trainable_variables]
            apply(optimizer, [tf.constant(rng.normal(size=shape), tf.float32) for shape in shapes])
        states.append([variable.numpy() for variable in (*objective.state, *optimizer.variables)])
    for actual, expected in zip(*states, strict=True):
        assert_close(actual, expected)
