"""What a saved model holds, and that those of format 1 still open."""

import json
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import safetensors.numpy

import reid_zoo
from reid_zoo.codes import normalize
from reid_zoo.models.features import feature_names
from reid_zoo.zoo import storage

# Written by 0.4.0, with InstanceNorm, its DINOv2's layers and operations. The card has its outputs on PIXELS.
FORMAT_1 = Path(__file__).parents[1] / "fixtures/teacher_model_format1"
PIXELS = (np.arange(2 * 128 * 64 * 3).reshape(2, 128, 64, 3) ** 2 // 4001).astype(np.uint8)


@pytest.fixture(scope="module")
def old():
    return reid_zoo.load(FORMAT_1)


@pytest.fixture(scope="module")
def network(old):
    return old.to_keras()


def test_format_1_keeps_its_files_and_its_answers(old, network):
    assert old.fingerprint == "2837b3bee99d30b78e4e753286817b1bdcd063416bdfafc8d91630f000018ac5"
    assert old.files() == {file.name: file.read_bytes() for file in FORMAT_1.iterdir()}
    np.testing.assert_allclose(network(PIXELS), old.card["outputs"], atol=1e-4)
    np.testing.assert_allclose(old.embed(PIXELS), normalize(np.array(old.card["outputs"])), atol=0.01)
    assert feature_names(network) == {"branches": ["part1_neck", "part2_neck"]}


def test_format_1_keeps_the_features_that_it_names(old):
    config = {**json.loads(old.files()[storage.CONFIG]), "features": {"fused": ["part2_neck"]}}
    model = reid_zoo.Encoder(storage.pack(config, old.stored.stored_arrays(), old.card))
    assert model.stored.config["features"] == {"fused": ["part2_neck"]}


def test_format_2_names_no_module(old, network):
    new = reid_zoo.Encoder.from_keras(network)
    text = new.files()[storage.CONFIG].decode()
    assert json.loads(text)["format"] == 2
    assert not re.search(r'keras\.src|reid_zoo\.|"module"|"registered_name"', text)
    names = set(re.findall(r'"class_name":"(.*?)"', text))
    assert names > {"keras.Model", "keras.layers.Dense", "keras.ops.Split", "reid_zoo>InstanceNorm"}
    again = new.to_keras()
    np.testing.assert_allclose(again(PIXELS), old.card["outputs"], atol=1e-4)
    assert feature_names(again) == feature_names(network)


def test_custom_code_is_refused_on_saving():
    image = keras.Input((4, 2, 3), dtype="uint8")
    with pytest.raises(reid_zoo.ReidError, match=r"Lambda|function"):
        reid_zoo.Encoder.from_keras(
            keras.Model(image, keras.layers.Flatten()(keras.layers.Lambda(keras.ops.abs)(image)))
        )


def test_the_library_reads_our_safetensors():
    arrays = {"b": np.arange(3, dtype=np.int8), "a": np.eye(3, 2, dtype=np.float32).T, "c": np.array(7)}
    read = safetensors.numpy.load(storage.pack_arrays(arrays))
    assert read.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(read[name], array, strict=True)
