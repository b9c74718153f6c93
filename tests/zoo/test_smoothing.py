import numpy as np
import pytest
from weights import read_arrays

from reid_zoo import Encoder
from reid_zoo.codes import normalize
from reid_zoo.zoo import storage

PIXELS = np.random.default_rng(0).integers(256, size=(6, 56, 28, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def network(small_transformer):
    """One channel is a hundred times too large, and the next layer makes up for it."""
    network, factors = small_transformer(), np.array([100] + [1] * 127, np.float32)
    network.get_layer("layer1_norm2").gamma.assign(factors)
    kernel = network.get_layer("layer1_fc1").kernel
    kernel.assign(kernel / factors[:, None])
    return network


def test_input_scales_keep_an_outlier_from_drowning_the_other_channels(network):
    model, expected = Encoder.from_keras(network, images=PIXELS[:3]), normalize(np.array(network(PIXELS[3:])))
    unscaled = Encoder(storage.pack(model.stored.config, read_arrays(model.files()), model.card))
    error, without = (np.linalg.norm(each.embed(PIXELS[3:]) - expected) for each in (model, unscaled))
    assert error < without / 2


def test_the_way_through_keras_and_back_changes_no_int8_value(network):
    model = Encoder.from_keras(network, int8=True, images=PIXELS)
    first, second = (
        x.stored.stored_arrays() for x in (model, Encoder.from_keras(model.to_keras(), int8=True))
    )
    assert "layer1_fc1/0.kernel.input_scale" in first
    assert all(np.array_equal(x, second[name]) for name, x in first.items() if x.dtype == np.int8)
    np.testing.assert_allclose(
        Encoder.from_keras(network, images=PIXELS).embed(PIXELS), model.embed(PIXELS), atol=1e-3
    )
