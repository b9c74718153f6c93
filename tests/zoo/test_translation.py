"""The files that we write without Keras compute what Keras does."""

import logging

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
from keras import layers, ops

from reid_zoo import Encoder
from reid_zoo.codes import normalize
from reid_zoo.models import layers as own
from reid_zoo.zoo import primitives
from reid_zoo.zoo.graph import describe_network
from reid_zoo.zoo.interpreter import Interpreter
from reid_zoo.zoo.litert_writer import write_litert
from reid_zoo.zoo.onnx_writer import write_onnx
from reid_zoo.zoo.translate import translate

SIZE = (12, 8)
PIXELS = np.random.default_rng(0).integers(256, size=(3, *SIZE, 3), dtype=np.uint8)
ACTIVATIONS = "gelu hard_sigmoid hard_swish leaky_relu relu relu6 sigmoid softmax swish tanh"


def shared(x):
    inner = keras.Input(x.shape[1:])
    model = keras.Model(inner, layers.Conv2D(4, 3, padding="same")(inner))
    again = layers.Dense(4)
    return [model(again(model(again(x)))), *ops.split(model(ops.concatenate([x, x * 2])), 2)]


def transformer(x):
    grid = layers.Conv2D(8, (3, 2), (3, 2))(x)
    tokens = layers.LayerNormalization()(own.Tokens()(grid))
    tokens = own.LayerScale()(layers.Dense(8)(own.Attention()(layers.Dense(384)(tokens))))
    return [
        own.PartPooling([(0, 0.4), (0.3, 1)])(own.TokenGrid()([tokens, grid])),
        layers.GlobalMaxPooling1D()(layers.Cropping1D((1, 2))(tokens)),
        layers.GlobalAveragePooling1D()(tokens),
    ]


def vectors(x):
    pair = [layers.GlobalAveragePooling2D()(x), layers.GlobalMaxPooling2D()(x)]
    joining = (own.Interleave(), own.Square(), own.WeightedSum([0.3, 1]), own.WeightedConcatenate([2, 0.5]))
    return [*(layer(pair) for layer in joining), layers.Multiply()([x, pair[0]])]


def each(*makers):
    return lambda x: [make()(x) for make in makers]


# From a feature map of four channels to several results.
CASES = {
    "convolutions": each(
        lambda: layers.Conv2D(5, (3, 2), (2, 3), "same", activation="relu"),
        lambda: layers.Conv2D(5, 3, dilation_rate=2, padding="same", use_bias=False),
        lambda: layers.Conv2D(6, 3, groups=2),
        lambda: layers.Conv2D(5, 5, 5),
        lambda: layers.DepthwiseConv2D(3, 2, "same", depth_multiplier=2),
        lambda: layers.SeparableConv2D(5, 3),
        lambda: keras.Sequential([layers.Conv2D(3, 3), layers.BatchNormalization(), layers.Dropout(0.5)]),
    ),
    "activations": each(
        *(lambda name=name: layers.Activation(name) for name in ACTIVATIONS.split()),
        lambda: layers.ReLU(0.5, 0.1),
        lambda: layers.PReLU(shared_axes=[1, 2]),
        layers.LeakyReLU,
        layers.Softmax,
    ),
    "norms": each(
        lambda: layers.BatchNormalization(axis=1, center=False),
        lambda: layers.LayerNormalization(axis=[1, 3]),
        lambda: layers.GroupNormalization(2),
        lambda: layers.Normalization(mean=[1, 2, 3, 4], variance=[1, 4, 9, 2]),
        layers.Normalization,
        layers.UnitNormalization,
        own.InstanceNorm,
    ),
    "shapes": each(
        lambda: layers.AveragePooling2D(3, 2, "same"),
        lambda: layers.MaxPooling2D((3, 2), padding="same"),
        lambda: layers.CenterCrop(7, 5),
        lambda: layers.RandomCrop(7, 5),
        lambda: layers.Cropping2D(((1, 2), (0, 3))),
        lambda: layers.ZeroPadding2D(((1, 2), (0, 3))),
        lambda: layers.Permute((3, 1, 2)),
        lambda: layers.Reshape((-1, 6)),
        lambda: layers.Resizing(7, 13),
        lambda: layers.UpSampling2D((2, 3), interpolation="bilinear"),
        layers.RandomFlip,
    ),
    "merging": lambda x: [
        layer([x, ops.tanh(x)])
        for layer in (
            layers.Add(),
            layers.Average(),
            layers.Concatenate(1),
            layers.Maximum(),
            layers.Subtract(),
        )
    ],
    "operations": lambda x: [
        ops.sqrt(ops.abs(x)) / (2 + ops.exp(x)) - 3 * ops.square(x),
        1 - ops.minimum(ops.cast(x, "float32"), 0.2),
        ops.mean(x, (1, 2)) + ops.sum(x, (1, 2)) * ops.max(x, (1, 2)),
        ops.transpose(ops.reshape(x, (-1, 8, 48)), (0, 2, 1)),
        x[:, 2:-3, 1],
        x[..., -1],
        *ops.split(x, [3], axis=2),
    ],
    "vectors": vectors,
    "shared": shared,
    "transformer": transformer,
}


def network_of(case):
    image = keras.Input((*SIZE, 3), dtype="uint8")
    results = case(layers.Dense(4)(layers.Rescaling([0.01, 0.02, 0.005], -1)(image)))
    network = keras.Model(image, layers.Concatenate()([layers.Flatten()(x) for x in results]))
    random = np.random.default_rng(0)
    for weight in network.weights:
        values = random.normal(0, 0.5, weight.shape)
        weight.assign(abs(values) + 0.1 if "variance" in weight.name else values)
    for layer in network.layers:
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()
    return network


@pytest.mark.parametrize("name", CASES)
def test_litert_and_onnx_agree_with_keras(name):
    network, image = network_of(CASES[name]), primitives.pixels(SIZE)
    expected, outputs = (
        np.array(network(PIXELS, training=False)),
        {"y": translate(*describe_network(network), image)},
    )

    interpreter = Interpreter(write_litert(image, outputs))
    alone = np.vstack([interpreter.run(x[None])["y"] for x in PIXELS])
    np.testing.assert_allclose(alone, expected, atol=2e-4, rtol=1e-4)
    assert interpreter.takes_batches == (name != "shared")
    if interpreter.takes_batches:
        np.testing.assert_allclose(interpreter.run(PIXELS)["y"], expected, atol=2e-4, rtol=1e-4)

    content = write_onnx(image, outputs, {})
    onnx.checker.check_model(content, full_check=True)
    (batch,) = onnxruntime.InferenceSession(content).run(None, {"image": PIXELS})
    np.testing.assert_allclose(batch, expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (lambda x: [ops.sin(x)], "keras.ops.Sin"),
        (lambda x: [layers.Resizing(6, 4, "bicubic")(x)], "interpolation='bicubic'"),
        (lambda x: [layers.Activation("mish")(x)], "mish"),
    ],
)
def test_what_has_no_rule_runs_on_keras_and_says_so(case, cause, monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("reid_zoo"), "propagate", True)
    network = network_of(case)
    embeddings = Encoder.from_keras(network).embed(PIXELS)
    np.testing.assert_allclose(embeddings, normalize(np.array(network(PIXELS, training=False))), atol=1e-5)
    assert "runs on Keras" in caplog.text and cause in caplog.text


def test_arithmetic_that_wraps_around_is_not_taken_for_floats():
    image = keras.Input((*SIZE, 3), dtype="uint8")
    network = keras.Model(image, layers.Flatten()(ops.cast(image + image, "float32")))
    with pytest.raises(primitives.UntranslatableError, match="uint8"):
        translate(*describe_network(network), primitives.pixels(SIZE))
