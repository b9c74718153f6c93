import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.spatial.distance import cdist
from scipy.stats import special_ortho_group, zscore

import reid_zoo
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.images import read_image
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.records import Record
from reid_zoo.errors import ReidError
from reid_zoo.models.backbones import backbones_of
from reid_zoo.training import augment
from reid_zoo.training.averaging import average
from reid_zoo.training.batches import Sampler
from reid_zoo.training.borrowing import borrow_backbones
from reid_zoo.training.distributed import TensorFlowRunner
from reid_zoo.training.loop import train
from reid_zoo.training.objective import Objective
from reid_zoo.training.recipes import LOSSES, RECIPES, Recipe, find_recipe
from reid_zoo.training.refitting import hash_layers, scatter, sharpen
from reid_zoo.zoo.storage import read_arrays

SMALL = {"name": "resnet18", "stages": 1}
QUICK = Recipe("pdh_entire", {"identity": 1, "batch_hard": 1}, steps=12, people_per_batch=4, validations=1)
TINY = Path(__file__).parents[1] / "fixtures/tiny_model"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training_people")
    draw_people(folder, people=20, images=6)
    return folder


@pytest.fixture(scope="module")
def data(folder):
    return open_dataset(folder)


def test_training_improves_held_out_people_and_records_who_it_saw(data, tiny_model, tmp_path):
    recipe = replace(QUICK, steps=100, people_per_batch=8, learning_rate=0.01, held_out=0.4, validations=20)
    model = train(recipe, [data], tmp_path / "run", start=tiny_model)
    log = [json.loads(line) for line in (tmp_path / "run/log.jsonl").read_text().splitlines()]
    assert log[-1]["losses"]["loss"] < log[0]["losses"]["loss"] * 0.7
    assert log[-1][data.name]["map"] > log[0][data.name]["map"]
    assert len(model.card["trained_on"][0]["people"]) == 12
    assert reid_zoo.load(tmp_path / "run").fingerprint == model.fingerprint
    assert find_recipe(tmp_path / "run/recipe.json") == recipe
    assert train(recipe, [data], tmp_path / "run", start=tiny_model).fingerprint == model.fingerprint
    with pytest.raises(ReidError, match="another recipe"):
        train(replace(recipe, seed=1), [data], tmp_path / "run", start=tiny_model)


def test_a_killed_run_resumes_to_the_same_weights(folder, data, tmp_path):
    recipe = replace(QUICK, steps=60, averaged=1.0)
    (tmp_path / "recipe.json").write_text(recipe.to_json())
    arguments = ["train", tmp_path / "recipe.json", folder, "--out", tmp_path / "run", "--start", TINY]
    program = "import reid_zoo.training.loop as loop; loop.CHECKPOINT_SECONDS = 0; import reid_zoo.__main__"
    with subprocess.Popen([sys.executable, "-c", program, *arguments]) as child:
        while not (tmp_path / "run/checkpoint.safetensors").exists():
            assert child.poll() is None
            time.sleep(0.01)
        child.send_signal(signal.SIGKILL)
    resumed = subprocess.run(
        [sys.executable, "-m", "reid_zoo", *arguments, "--json"], capture_output=True, text=True
    )
    assert resumed.stderr.splitlines()[0].startswith("Training 60 steps"), resumed.stderr
    assert "Resuming after step" in resumed.stderr
    assert "rank1" in json.loads(resumed.stdout)["validation"][data.name]
    subprocess.run([sys.executable, "-m", "reid_zoo", *arguments, "--out", tmp_path / "whole"], check=True)
    assert_same_weights(reid_zoo.load(tmp_path / "run"), reid_zoo.load(tmp_path / "whole"), 1e-3)


def assert_same_weights(first, second, tolerance):
    first, second = read_arrays(first.files()), read_arrays(second.files())
    for name in first:
        np.testing.assert_allclose(first[name], second[name], atol=tolerance, err_msg=name)


@pytest.mark.skipif(
    "JAX_PYTHON" not in os.environ, reason="set JAX_PYTHON to a Python that has JAX and Keras"
)
def test_jax_takes_the_same_steps(folder, data, tiny_model, tmp_path):
    recipe = replace(
        QUICK, losses={"batch_hard": 1, "triplet_hash": 1}, steps=2, optimizer="sgd", learning_rate=0.1
    )
    (tmp_path / "recipe.json").write_text(recipe.to_json())
    arguments = ["train", tmp_path / "recipe.json", folder, "--out", tmp_path / "run", "--start", TINY]
    environment = {**os.environ, "KERAS_BACKEND": "jax"}
    subprocess.run([os.environ["JAX_PYTHON"], "-m", "reid_zoo", *arguments], env=environment, check=True)
    assert_same_weights(reid_zoo.load(tmp_path / "run"), train(recipe, [data], start=tiny_model), 1e-3)


def test_frozen_stages_keep_their_weights_and_come_back_trainable(data):
    network = reid_zoo.create(
        "pdh_entire", backbone={**SMALL, "stages": 2}, bits_per_part=8, pretrained=False
    )
    start = reid_zoo.Encoder.from_keras(network)
    model = train(replace(QUICK, steps=2, frozen_stages=1, held_out=0), [data], start=start)
    before, after = read_arrays(start.files()), read_arrays(model.files())
    for name in before:
        frozen = "_backbone/" in name and "layer2" not in name
        assert (before[name] == after[name]).all() == frozen, name
    assert len(model.to_keras().trainable_weights) == len(network.trainable_weights)


def test_several_starts_are_averaged_and_get_their_batch_norms_fitted(folder, tmp_path):
    starts, options = [], ["--set", "steps=2", "--set", "learning_rate=0", "--out", tmp_path / "run"]
    for name in ("first", "second"):
        network = reid_zoo.create("pdh_entire", backbone=SMALL, bits_per_part=8, pretrained=False)
        card = {"name": name, "trained_on": [{"dataset": name, "people": ["1"]}]}
        starts.append(reid_zoo.Encoder.from_keras(network, card))
        starts[-1].save(tmp_path / name)
        options += ["--start", tmp_path / name]
    subprocess.run([sys.executable, "-m", "reid_zoo", "train", "pdh_entire", folder, *options], check=True)
    result = reid_zoo.load(tmp_path / "run")
    first, second, mean = (read_arrays(model.files()) for model in (*starts, result))
    for name in mean:
        assert np.allclose(mean[name], (first[name] + second[name]) / 2) == ("moving_" not in name), name
    assert [entry["dataset"] for entry in result.card["trained_on"][:2]] == ["first", "second"]
    with pytest.raises(ReidError, match="architectures differ"):
        average([result, reid_zoo.load(TINY)])


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_run_ends_at_the_mean_of_its_last_steps(optimizer, data, tiny_model):
    class Watched(TensorFlowRunner):
        def steps(self, objective, *others):
            for terms in super().steps(objective, *others):
                history.append([weight.numpy() for weight in objective.network.trainable_weights])
                yield terms

    history = []
    recipe = replace(QUICK, optimizer=optimizer, learning_rate=0.01, averaged=0.5)
    network = train(recipe, [data], start=tiny_model, runner=Watched()).to_keras()
    for weight, *values in zip(network.trainable_weights, *history[5:12], strict=True):
        np.testing.assert_allclose(weight.numpy(), np.mean(values, axis=0), atol=1e-5)
    assert not np.allclose(network.trainable_weights[0].numpy(), history[11][0], atol=1e-4)
    assert len(history) > recipe.steps  # the batch norms were fitted again


def test_a_layer_that_no_loss_reaches_keeps_its_weights(data):
    network = reid_zoo.create("fusion", backbone=SMALL, partition="entire", bits=8, pretrained=False)
    recipe = replace(QUICK, losses={"identity": 1}, steps=2, weight_decay=0, held_out=0)
    trained = train(recipe, [data], start=reid_zoo.Encoder.from_keras(network)).to_keras()
    for name, kept in (("hash", True), ("body_reduce", False)):
        assert np.array_equal(network.get_layer(name).kernel, trained.get_layer(name).kernel) == kept


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_saves_a_float32_model(data, tiny_model, policy, monkeypatch):
    monkeypatch.setenv("REID_ZOO_PRECISION", policy)
    model = train(replace(QUICK, steps=4), [data], start=tiny_model)
    assert policy in model.card["trained_with"]
    assert model.to_keras().output.dtype == "float32"
    assert model.fingerprint != tiny_model.fingerprint


@pytest.fixture(params=["float32", "mixed_bfloat16"])
def precision(request):
    keras.config.set_dtype_policy(request.param)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("name", ["pdh_overlap4", "pdh_paper", "dfbp", "fusion_supervised", "fusion"])
def test_each_recipes_losses_reach_every_weight(name, data, precision):
    import tensorflow as tf

    recipe = replace(RECIPES[name], people_per_batch=3, images_per_person=2)
    settings = {
        "pdh": {"backbone": SMALL, "bits_per_part": 8},
        "dfbp": {"body_backbone": SMALL, "part_backbone": SMALL},
        "fusion": {"backbone": SMALL, "unshared_blocks": 1, "bits": 256},
    }[recipe.architecture.partition("_")[0]]
    keras.utils.set_random_seed(0)
    network = reid_zoo.create(recipe.architecture, pretrained=False, **settings)
    teacher = reid_zoo.load(TINY).to_keras() if recipe.needs_teacher else None
    objective = Objective(network, recipe, 20, teacher)
    images = np.random.default_rng(0).integers(256, size=(6, 128, 64, 3), dtype=np.uint8)
    with tf.GradientTape() as tape:
        terms = objective(Sampler(recipe, [data.train]).batch(0) | {"images": images})
    assert terms.keys() == {*recipe.losses, "loss"}
    for gradient in tape.gradient(terms["loss"], network.trainable_variables):
        assert 0 < np.abs(gradient).max() < np.inf


def test_a_logit_scale_bounds_the_identity_loss_of_each_subregion(data):
    network = reid_zoo.create("dfbp", body_backbone=SMALL, part_backbone=SMALL, pretrained=False)
    recipe = Recipe("dfbp", {"subregion_identity": 1}, logit_scale=3, smoothing=0)
    objective = Objective(network, recipe, 4)
    for kernel in objective.trainable_variables[-3:]:
        kernel.assign(7 * np.eye(64, 4))
    seen = {"subregions": [size * np.eye(4, 64, dtype="float32") for size in (1, 10, 100)]}
    found = objective.subregion_identity(seen | {"people": np.arange(4)})
    np.testing.assert_allclose(found, np.log(1 + 3 * np.exp(-3)), rtol=1e-5)
    with pytest.raises(ReidError, match="subregion_identity loss needs a DFBP"):
        Objective(reid_zoo.load(TINY).to_keras(), recipe, 4)


def test_a_teachers_cosines_ignore_its_axes(tiny_model):
    network = tiny_model.to_keras()
    objective = Objective(network, Recipe("pdh_entire", {"teacher_cosines": 1}), 4, network)
    output, other = np.random.default_rng(0).normal(size=(2, 6, 16)).astype("float32")
    turned = 3 * output @ special_ortho_group.rvs(16, random_state=0).astype("float32")
    assert np.max(objective.teacher_cosines({"output": [output], "teacher": turned})) < 1e-10
    wanted = np.square(cdist(output, output, "cosine") - cdist(other, other, "cosine"))
    found = objective.teacher_cosines({"output": [output], "teacher": other})
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_saved_dfbp_trains_on_in_a_fresh_process(folder, tmp_path):
    """There, Keras numbers its operations from the start again, and the saved graph has the first names."""
    network = reid_zoo.create(
        "dfbp", body_backbone=SMALL, part_backbone=SMALL, subregions=2, pretrained=False
    )
    (joining,) = (op for op in network.operations if op.name.startswith("concatenate"))
    joining.name = "concatenate"
    reid_zoo.Encoder.from_keras(network).save(tmp_path / "start")
    options = ["--start", tmp_path / "start", "--out", tmp_path / "run", "--set", "steps=1"]
    subprocess.run([sys.executable, "-m", "reid_zoo", "train", "dfbp", folder, *options], check=True)
    assert reid_zoo.load(tmp_path / "run").card["started_from"] == "dfbp"


def test_every_named_loss_exists():
    assert all(callable(getattr(Objective, name)) for name in LOSSES)


def records(counts):
    return tuple(
        Record(str(person), None, f"{person}/{k}", b"") for person, n in enumerate(counts) for k in range(n)
    )


def test_batches_shrink_to_few_people_and_repeat_single_images():
    batch = Sampler(replace(QUICK, people_per_batch=16), [records([1, 5]), records([2])]).batch(3)
    assert sorted(batch["people"].reshape(3, 4).tolist()) == [[0] * 4, [1] * 4, [2] * 4]
    assert len(set(batch["index"])) == 1 + 4 + 2
    with pytest.raises(ReidError, match="has 1 in 9 images"):
        Sampler(QUICK, [records([9])])


def test_augmentation_stays_in_range_and_is_off_at_zero():
    rng = np.random.default_rng(0)
    images, noise = rng.random((8, 32, 16, 3), np.float32), augment.draw_noise(rng, 2, 4, looks=2)
    assert len(set(augment.look_of(noise))) <= 2
    for change in (augment.recolour, augment.erase, lambda x, n, amount: augment.remix(x, n, amount, 4)):
        np.testing.assert_allclose(change(images, noise, 0.0), images, atol=2e-4)
        changed = np.asarray(change(images, noise, 1.0))
        assert 0 <= changed.min() <= changed.max() <= 1
        assert np.abs(changed - images).mean() > 0.01
    noise[:, 10:12] = [0, 1]  # flip, and neither shift nor zoom
    np.testing.assert_allclose(augment.reframe(images, noise, 0.2), images[:, :, ::-1], atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epoch": 1}, "did you mean epochs"),
        ({"epochs": "many"}, "non-negative float"),
        ({"losses.triplet": 1}, "triplet_hash"),
        ({"losses.identity": "much"}, "weight"),
        ({"averaged": 50}, "at most 1"),
        ({"images_per_person": 1}, "at least 2"),
    ],
)
def test_wrong_recipes_name_the_fix(changes, message):
    with pytest.raises(ReidError, match=message):
        QUICK.changed(changes)


def test_training_never_writes_into_a_used_folder(data, tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(ReidError, match="already exists"):
        train(QUICK, [data], tmp_path)


def test_a_failed_start_does_not_block_its_folder(data, tiny_model, tmp_path):
    with pytest.raises(ReidError, match="--teacher"):
        train(replace(QUICK, losses={"imitation": 1}), [data], tmp_path / "run", start=tiny_model)
    model = train(replace(QUICK, steps=1, held_out=0), [data], tmp_path / "run", start=tiny_model)
    assert reid_zoo.load(tmp_path / "run").fingerprint == model.fingerprint


def test_borrowed_backbones_bring_their_weights_and_their_people(data):
    def small(name, stages):
        return reid_zoo.create(name, backbone={**SMALL, "stages": stages}, bits_per_part=8, pretrained=False)

    seen = {"dataset": "elsewhere", "people": ["a"]}
    lender = reid_zoo.Encoder.from_keras(small("pdh_equal3", 1), {"trained_on": [seen]})
    start = reid_zoo.Encoder.from_keras(small("pdh_entire", 2))
    recipe = replace(QUICK, steps=1, frozen_stages=2, held_out=0)
    model = train(recipe, [data], start=start, borrow={"branch1": (lender, "branch3")})
    own, lent, first = (read_arrays(each.files()) for each in (model, lender, start))
    for name in filter(lambda name: "_backbone/" in name, own):
        expected = first[name] if "layer2" in name else lent[name.replace("branch1", "branch3")]
        assert (own[name] == expected).all(), name
    assert model.card["trained_on"][0] == seen
    with pytest.raises(ReidError, match="did you mean branch3"):
        train(recipe, [data], start=start, borrow={"branch1": (lender, "branch4")})
    deeper = reid_zoo.create("pdh_entire", backbone={"name": "resnet50", "stages": 1}, pretrained=False)
    with pytest.raises(ReidError, match="another kind"):
        borrow_backbones(deeper, {"branch1": (lender, "branch1")})


def test_an_instance_norm_borrows_the_scale_and_shift_of_a_batch_norm():
    lender, network = (
        reid_zoo.create("pdh_entire", backbone={"stages": 1, "instance_norms": count}, pretrained=False)
        for count in (0, 1)
    )
    lent, own = (backbones_of(each)["branch1"].get_layer("bn1") for each in (lender, network))
    lent.set_weights(np.random.default_rng(0).random((4, 64), np.float32))
    borrow_backbones(network, {"branch1": (reid_zoo.Encoder.from_keras(lender), "branch1")})
    np.testing.assert_array_equal(own.get_weights(), lent.get_weights()[:2])


def test_a_trained_start_needs_no_steps_to_learn_its_classifiers(data, tiny_model, tmp_path, monkeypatch):
    recipe = replace(
        QUICK, losses={"identity": 1, "code_identity": 1}, steps=1, people_per_batch=16, colour=0
    )

    def first_losses(name):
        train(recipe, [data], tmp_path / name, start=tiny_model)
        return json.loads((tmp_path / name / "log.jsonl").read_text())["losses"]

    imprinted = first_losses("imprinted")
    monkeypatch.setattr(Objective, "imprint", lambda *_: None)
    assert all(imprinted[name] < 0.8 * loss for name, loss in first_losses("random").items())


@pytest.mark.parametrize(
    ("name", "settings"), [("pdh_equal3", {"bits_per_part": 8}), ("fusion", {"bits": 24})]
)
def test_sharpening_multiplies_the_outputs_by_a_power_of_their_covariance(name, settings, data):
    network = reid_zoo.create(name, backbone=SMALL, pretrained=False, **settings)
    images = np.stack([read_image(record.source, (128, 64)) for record in data.train[::2]])
    network(images, training=True)
    before, layers = np.asarray(network(images)), hash_layers(network)
    sharpen(layers, before, 0.5)
    after = np.asarray(network(images))
    for k in range(len(layers)):
        x = before[:, k :: len(layers)]
        covariance = np.cov(x.T)
        expected = (x - x.mean(axis=0)) @ sqrtm(
            covariance + covariance.diagonal().mean() * np.eye(x.shape[1])
        )
        np.testing.assert_allclose(after[:, k :: len(layers)], expected / expected.std(axis=0), atol=0.05)


def test_scattering_keeps_the_first_bits_and_damps_what_varies_within_people():
    rng, people = np.random.default_rng(0), np.arange(400) // 4
    features = rng.normal(size=(100, 64))[people] + 0.1 * rng.normal(size=(400, 64))
    features += rng.normal(size=(400, 1)) * rng.choice((-1, 1), 64)  # such as the light
    dense = keras.layers.Dense(64, None, False, "identity", name="hash")
    norm = keras.layers.BatchNormalization(center=False, scale=False, name="code")
    network = keras.Sequential([keras.Input((64,)), dense, norm])
    before = np.asarray(network(features))
    scatter(hash_layers(network), before, people, 16)
    after = np.asarray(network(features))

    def share_within(x):
        return x.reshape(100, 4, -1).var(axis=1).mean() / x.var(axis=0).mean()

    np.testing.assert_allclose(after[:, :16], zscore(before[:, :16]), atol=0.02)
    assert share_within(after[:, 16:]) < 0.6 * share_within(before)


def test_a_recipe_sharpens_its_result_or_refuses_before_training(data):
    network = reid_zoo.create("pdh_entire", backbone=SMALL, bits_per_part=16, pretrained=False)
    recipe = replace(QUICK, steps=1, sharpen=0.5, scatter_from=8, held_out=0)
    model = train(recipe, [data], start=reid_zoo.Encoder.from_keras(network))
    outputs = np.asarray(model.to_keras()(np.stack([read_image(r.source, (128, 64)) for r in data.train])))
    np.testing.assert_allclose(outputs.std(axis=0), 1, atol=0.2)
    shared = {"backbone": SMALL, "share_weights": True, "pretrained": False}
    with pytest.raises(ReidError, match="unshared"):
        train(replace(recipe, settings=shared), [data])
