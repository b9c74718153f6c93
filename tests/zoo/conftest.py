import keras
import numpy as np
import pytest

from reid_zoo.models.backbones import pixel_input
from reid_zoo.models.dinov2 import DinoV2


@pytest.fixture(scope="session")
def small_transformer():
    """Builds one block of a DINOv2 that is 128 wide, with the same random kernels each time."""

    def build(size=(56, 28)):
        image, x = pixel_input(size)
        x = keras.layers.GlobalAveragePooling2D(name="body")(DinoV2("", 128).features(x, range(1, 2), 1))
        network = keras.Model(image, keras.layers.Dense(256, name="hash")(x), name="small")
        random = np.random.default_rng(0)
        for layer in network.layers:
            if hasattr(layer, "kernel"):
                layer.kernel.assign(random.normal(0, 0.05, layer.kernel.shape))
        return network

    return build
