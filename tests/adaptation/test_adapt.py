import json
import shutil

import keras
import numpy as np
import pytest
from typer.testing import CliRunner

import reid_zoo
from reid_zoo.adaptation import site_network, site_statistics
from reid_zoo.adaptation.adapt import adapt
from reid_zoo.cli.main import app
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.records import Dataset, cameras_of, sources_of
from reid_zoo.data.splits import hold_out
from reid_zoo.errors import ReidError
from reid_zoo.evaluation.evaluate import evaluate
from reid_zoo.training import inference


@pytest.fixture(autouse=True)
def _no_conversion(monkeypatch):
    """Every new model would cost a conversion to LiteRT. test_finetune.py covers that path."""
    monkeypatch.setenv("REID_ZOO_ENGINE", "keras")


@pytest.fixture(scope="module")
def tiny_model(tiny_model):
    """A copy, since a model keeps the engine that it opened first."""
    return tiny_model.with_card()


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapt") / "crops"
    draw_people(folder, people=20, images=6, cameras=2)
    return folder


@pytest.fixture(scope="module")
def adapted(tiny_model, crops):
    parent = tiny_model.with_card(terms="Research only.", scores={}, calibration={}, trained_on=[])
    return adapt(parent, crops)


def test_adapting_on_some_real_people_helps_on_others(tiny_model, pku):
    unlabelled, scored = hold_out(open_dataset(pku).train, 0.5)
    model = adapt(tiny_model, sources_of(unlabelled))
    before, after = (evaluate(m, Dataset("pku", scored)).scores for m in (tiny_model, model))
    assert after.rank1 > before.rank1 + 5
    assert after.map > before.map + 5


def test_a_missing_or_new_camera_gets_the_sites_average(adapted, crops):
    image = crops / "p001/c1_001.jpg"
    average, new, first, spelled, second = adapted.embed([image] * 5, camera=[None, "roof", "c1", 1, "c2"])
    assert adapted.cameras == ("c1", "c2")
    assert np.allclose(average, new, atol=1e-6)
    assert np.allclose(first, spelled, atol=1e-6)
    assert first @ second < first @ average < 0.9999


def test_the_card_keeps_the_terms_and_drops_what_was_measured(adapted):
    assert adapted.card["terms"] == "Research only."
    assert adapted.card["trained_on"] == []
    assert not {"scores", "calibration"} & adapted.card.keys()


def test_adapting_again_replaces_the_correction(adapted, crops):
    again = adapt(adapted, crops, camera="lobby")
    assert again.cameras == ("lobby",)
    assert len(again.to_keras().layers) == len(adapted.to_keras().layers)


def test_a_model_that_already_fits_is_left_as_it_is(adapted, crops):
    network = site_network.without_projection(adapted.to_keras())
    fitting = reid_zoo.Encoder.from_keras(network, {"scores": {}})
    result = adapt(fitting, crops, camera="lobby")
    assert result.fingerprint == fitting.fingerprint
    assert result.card["adaptation"]["changed"] is False


def test_cameras_come_from_folders_or_a_csv(tiny_model, crops, tmp_path):
    records = open_dataset(crops).train
    rows = ["Path;Camera"]
    for number, (source, camera) in enumerate(zip(sources_of(records), cameras_of(records), strict=True)):
        place = {"c1": "gate", "c2": "大厅"}[camera]
        (tmp_path / "site" / place).mkdir(parents=True, exist_ok=True)
        shutil.copy(source, tmp_path / "site" / place / f"{number}.jpg")
        rows.append(f"site/{place}/{number}.jpg;{place}")
    (tmp_path / "site/gate/broken.jpg").write_bytes(b"not a picture")
    (tmp_path / "crops.csv").write_text("\n".join(rows), encoding="utf-8")
    tiny_model.save(tmp_path / "tiny")

    def run(*arguments):
        return CliRunner().invoke(app, ["adapt", *map(str, (tmp_path / "tiny", *arguments))]).stdout

    report = json.loads(run(tmp_path / "site", "--camera-folders", "--out", tmp_path / "a", "--json"))
    assert report["cameras"] == {"gate": 60, "大厅": 60}
    assert "大厅" in run(tmp_path / "crops.csv", "--out", tmp_path / "b")
    assert reid_zoo.load(tmp_path / "a").cameras == reid_zoo.load(tmp_path / "b").cameras == ("gate", "大厅")
    assert adapt(tiny_model, tmp_path / "site").cameras == ()


def test_mistakes_are_named(tiny_model, crops, tmp_path):
    with pytest.raises(ReidError, match=r"at least \d+ .* there are 6"):
        adapt(tiny_model, [crops / "p001"] * 20)
    with pytest.raises(ReidError, match="2 values for 120 images"):
        adapt(tiny_model, crops, camera=["a", "b"])
    with pytest.raises(ReidError, match="already exists"):
        adapt(tiny_model, crops, crops)
    with pytest.raises(ReidError, match="served model"):
        adapt("http://127.0.0.1:1/v1/models/fusion", crops)


def test_batch_norms_take_the_statistics_of_the_images():
    image = keras.Input((4, 4, 3), dtype="uint8")
    norm = keras.layers.BatchNormalization(momentum=0.9)
    inner = keras.Sequential([keras.Input((4, 4, 3)), norm])
    network = keras.Model(image, inner(keras.layers.Rescaling(1 / 50)(image)))
    pixels = np.random.default_rng(0).integers(0, [100, 200, 250], (6401, 4, 4, 3)).astype(np.uint8)
    inference.refit_batch_norms(network, pixels)
    assert np.allclose(norm.moving_mean, (pixels / 50).mean(axis=(0, 1, 2)), rtol=0.03)
    assert np.allclose(norm.moving_variance, (pixels / 50).var(axis=(0, 1, 2)), rtol=0.05)
    assert norm.momentum == 0.9


def test_the_added_layers_compute_the_fitted_damping_and_come_off_again(tiny_model):
    network = tiny_model.to_keras()
    pixels = np.random.default_rng(0).integers(0, 256, (40, 4, 2, 3), np.uint8).repeat(32, 1).repeat(32, 2)
    outputs = inference.outputs_of(network, pixels)
    projection = site_statistics.fit_projection(outputs, [None] * 40)
    projected = site_network.with_projection(network, projection)
    assert np.allclose(projected(pixels), projection.apply(outputs), atol=1e-4)
    assert not np.allclose(projected(pixels), outputs - projection.centre, atol=1e-2)
    assert np.allclose(site_network.without_projection(projected)(pixels), outputs, atol=1e-5)


def test_pseudo_identities_reach_across_cameras_that_hide_who_is_who():
    chance = np.random.default_rng(0)
    people, cameras = np.arange(800) // 20, np.arange(800) % 2
    outputs = chance.normal(size=(40, 64))[people] + 5 * chance.normal(size=(2, 64))[cameras]
    outputs += chance.normal(0, 0.5, outputs.shape)
    same = site_statistics.guess_pairs(outputs, [f"c{camera}" for camera in cameras])
    first, second = np.nonzero(np.triu(same, 1))
    assert len(first) > 400
    assert (cameras[first] != cameras[second]).all()
    assert np.mean(people[first] == people[second]) > 0.95


def test_offsets_are_found_again_however_a_camera_is_spelled_and_need_enough_images():
    cameras = ["1"] * 100 + ["cam_12"] * 100 + ["roof"] * 2
    outputs = np.repeat([[1.0], [-1.0], [0.0]], [100, 100, 2], axis=0)
    site = site_statistics.fit_offsets(outputs, cameras)
    assert site.cameras == ("c1", "c12")
    assert np.abs(list(map(site.apply, outputs, cameras))).max() < 0.2


def test_multiplications_are_counted(tiny_model):
    assert inference.multiplications(tiny_model.to_keras()) == 16 * 4 * 3 * 8 + 64 * 256


def test_files_from_an_iterator_keep_their_cameras(tiny_model, crops):
    assert adapt(tiny_model, crops.rglob("*.jpg")).card["adaptation"]["cameras"] == {"c1": 60, "c2": 60}


def test_images_in_memory_get_no_camera_from_the_working_folder(tiny_model, crops):
    with pytest.raises(ReidError, match="in no folder"):
        adapt(tiny_model, [file.read_bytes() for file in crops.rglob("*.jpg")], camera_folders=True)
