"""What must hold for every shipped model."""

import json
import subprocess
import sys

import numpy as np
import pytest
from shipped import LOADED
from typer.testing import CliRunner

import reid_zoo
from reid_zoo.cli.main import app
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.images import find_images, read_image
from reid_zoo.zoo.registry import describe_model

NAMES = reid_zoo.list_models()


def megabytes(name):
    return describe_model(name)["bytes"] / 1e6


def test_the_weights_fit_in_a_wheel():
    assert megabytes("pdh_overlap4") <= 13
    assert sum(map(megabytes, NAMES)) < 95


@pytest.mark.parametrize("name", NAMES)
def test_the_card_is_complete_and_claims_no_threshold(name):
    card = describe_model(name)["card"]
    for entry in (
        "recipe",
        "trained_with",
        "trained_on",
        "terms",
        "scores",
        "intended_use",
        "limits",
        "reproduce",
    ):
        assert card[entry], entry
    assert card["name"] == name
    assert "calibration" not in card


@pytest.mark.parametrize("name", LOADED)
def test_the_fast_path_gives_the_keras_models_bits_whatever_the_batch(name, pku):
    model, paths = reid_zoo.load(name), find_images(pku)[::50]
    codes, network = model.encode(paths), model.to_keras()
    outputs = np.asarray(network(np.stack([read_image(path, model.input_size) for path in paths])))
    assert (np.unpackbits(codes, axis=1) == (outputs > 0)).mean() >= 0.98
    assert (model.encode(paths[3]) == codes[3]).all()
    assert (model.encode(paths[::-1])[::-1] == codes).all()


@pytest.mark.parametrize("name", LOADED)
def test_the_cards_scores_on_unseen_cameras_are_true(name, pku):
    model = reid_zoo.load(name)
    result = reid_zoo.evaluate(model, pku)
    for key, scores in (("pku_mixed", result.scores), ("pku_across", result.across)):
        assert {"rank1": scores.rank1, "map": scores.map} == pytest.approx(model.card["scores"][key], abs=1.5)


def test_every_model_reloads_from_kerass_format_in_a_fresh_process_and_holds_no_classifier(tmp_path):
    expected = {}
    for name in LOADED:
        model = reid_zoo.load(name)
        network, people = model.to_keras(), sum(len(entry["people"]) for entry in model.card["trained_on"])
        assert not any(people in weight.shape for weight in network.weights)
        network.save(tmp_path / f"{name}.keras")
        images = np.random.default_rng(0).integers(256, size=(2, *model.input_size, 3), dtype=np.uint8)
        np.save(tmp_path / name, images)
        expected[name] = network(images)
    program = f"""
import keras, numpy, reid_zoo.models.layers
outputs = {{name: keras.saving.load_model(name + ".keras")(numpy.load(name + ".npy")) for name in {LOADED}}}
numpy.savez("outputs", **outputs)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    for name, outputs in np.load(tmp_path / "outputs.npz").items():
        np.testing.assert_allclose(outputs, expected.pop(name), atol=1e-3)
    assert not expected


def test_list_shows_every_model_and_recipe():
    rows = json.loads(CliRunner().invoke(app, ["list", "--json"]).stdout)
    assert [(row["model"], row["bits"]) for row in rows] == [(name, 2048) for name in NAMES]
    assert "reid-zoo train pdh_overlap4" in CliRunner().invoke(app, ["list"]).stdout
    assert "pdh_paper" in CliRunner().invoke(app, ["list", "--recipes"]).stdout


def test_encode_writes_the_good_images_and_names_the_bad(tiny_model, tmp_path):
    paths = draw_people(tmp_path / "people", people=2, images=2)
    (tmp_path / "people/broken.jpg").write_bytes(b"no")
    tiny_model.save(tmp_path / "model")
    options = ["--out", tmp_path / "codes.npz", "--model", tmp_path / "model", "--bits", 64]
    result = CliRunner().invoke(app, [str(word) for word in ["encode", tmp_path / "people", *options]])
    assert result.exit_code == 1
    assert "broken.jpg" in result.stderr
    written = np.load(tmp_path / "codes.npz")
    assert written["paths"].tolist() == sorted(map(str, paths))
    assert (written["codes"] == tiny_model.encode(written["paths"], bits=64)).all()
    assert written["fingerprint"] == tiny_model.fingerprint
