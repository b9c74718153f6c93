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
from networks import small_fusion
from scipy.linalg import sqrtm
from scipy.special import log_softmax
from weights import read_arrays

import reid_zoo
from reid_zoo.codes import binarize, normalize
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.images import read_image
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.provenance import training_entry
from reid_zoo.data.records import Record, cameras_of, people_of
from reid_zoo.errors import ReidError
from reid_zoo.evaluation.metrics import score_mixed
from reid_zoo.training import augment
from reid_zoo.training.batches import Sampler, View
from reid_zoo.training.data import TrainingData
from reid_zoo.training.distributed import TensorFlowRunner
from reid_zoo.training.inference import outputs_of
from reid_zoo.training.loop import train
from reid_zoo.training.objective import Objective
from reid_zoo.training.optimizers import build_optimizer
from reid_zoo.training.recipes import RECIPES, Recipe, find_recipe
from reid_zoo.training.refitting import hash_layers, sharpen
from reid_zoo.training.terms import LOSSES, Term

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
    assert resumed.stderr.splitlines()[1].startswith("Training 60 steps"), resumed.stderr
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


@pytest.mark.parametrize("backbone", ["resnet", "transformer"])
def test_frozen_stages_keep_their_weights_and_come_back_trainable(backbone, data):
    network = small_fusion()
    if backbone == "resnet":
        network = reid_zoo.create("pdh_entire", backbone={"stages": 2}, bits_per_part=8, pretrained=False)
    start = reid_zoo.Encoder.from_keras(network)
    model = train(replace(QUICK, steps=2, frozen_stages=1, held_out=0), [data], start=start)
    before, after = read_arrays(start.files()), read_arrays(model.files())
    for name in before:
        frozen = "_backbone/" in name and ("layer2" not in name or "_scale" in name)
        assert (before[name] == after[name]).all() == frozen, name
    assert len(model.to_keras().trainable_weights) == len(network.trainable_weights)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"frozen_stages": 1}, "no backbone with stages"),
        ({"patch_dropout": 0.3}, "no patches"),
        ({"losses.verification": 1}, "names the feature 'subregions'"),
        ({"losses.triplet": 1}, "triplet_hash"),
    ],
)
def test_what_cannot_apply_to_a_network_is_refused(changes, message, data, tiny_model):
    with pytest.raises(ReidError, match=message):
        train(QUICK.changed(changes), [data], start=tiny_model)


def test_fusion_trains_at_two_sizes_blends_and_lends_its_blocks_to_a_faster_model(data):
    recipe = replace(RECIPES["fusion"], steps=6, people_per_batch=4, frozen_stages=1, small_size=[28, 28])
    recipe = replace(recipe, held_out=0.2, validations=1)
    start = reid_zoo.Encoder.from_keras(small_fusion())
    tuned, blended = (train(replace(recipe, blend=blend), [data], start=start) for blend in (0.0, 0.25))
    first, second, mixed = (read_arrays(model.files()) for model in (start, tuned, blended))
    kernel = "trunk_backbone/layer2_fc1/0.kernel"
    assert np.abs(second[kernel] - first[kernel]).max() > 1e-4
    np.testing.assert_allclose(mixed[kernel], 0.75 * second[kernel] + 0.25 * first[kernel], atol=1e-6)
    assert "map_256" in blended.card["validation"][data.name]

    settings = {"backbone": "small", "input_size": [28, 28], "bits": 64}
    fast = replace(RECIPES["fusion_fast"], steps=1, people_per_batch=4, held_out=0.2, settings=settings)
    child = train(fast, [data], start=blended)
    assert child.input_size == (28, 28)
    assert (read_arrays(child.files())[kernel] == mixed[kernel]).all()
    with pytest.raises(ReidError, match="do not fit"):
        train(fast.changed({"settings.bits": 8}), [data], start=blended)


def test_dfbp_takes_its_blocks_from_fusion_and_trains_each_copy_apart(data):
    parent = reid_zoo.Encoder.from_keras(small_fusion())
    settings = {"body_backbone": "small", "part_backbone": "small", "input_size": [84, 42], "bits": 128}
    recipe = replace(RECIPES["dfbp"], steps=3, people_per_batch=4, frozen_stages=1, settings=settings)
    before, after = (read_arrays(model.files()) for model in (parent, train(recipe, [data], start=parent)))
    shared = "trunk_backbone/layer1_fc1/0.kernel"
    assert (before[shared] == after[shared]).all()
    body, part = (after[f"{x}_network/{x}_network_backbone/layer2_fc1/0.kernel"] for x in ("body", "part"))
    for other in (before["trunk_backbone/layer2_fc1/0.kernel"], part):
        assert 1e-5 < np.abs(body - other).max() < 1e-2


def test_a_continued_run_gets_new_batches_and_holds_out_only_strangers(data, tiny_model):
    def people(training):
        return {record.person for record in training.kept[0]}

    recipe = replace(QUICK, held_out=0.2)
    first = TrainingData(recipe, [data])
    assert people(TrainingData(replace(recipe, seed=1), [data])) == people(first)
    assert people(TrainingData(replace(recipe, split_seed=1), [data])) != people(first)
    parent = tiny_model.with_card(trained_on=[training_entry(data, first.kept[0])])
    for changes in ({}, {"held_out": 0.5, "split_seed": 1}):
        second = TrainingData(replace(recipe, **changes), [data], ancestors=[parent])
        assert people(second) == people(first)
        for name in ("index", "noise"):
            assert not np.array_equal(first.sampler.batch(0)[name], second.sampler.batch(0)[name])


def test_validation_ranks_held_out_people_among_distractors(data, tiny_model):
    training = TrainingData(replace(QUICK, held_out=0.2), [data])
    training.decode(tiny_model.input_size)
    network, trained = tiny_model.to_keras(), set(training.kept[0])
    held = [record for record in data.train if record not in trained]
    codes = binarize(outputs_of(network, np.stack([read_image(r.source, (128, 64)) for r in held])))
    alone = score_mixed(codes, people_of(held), cameras_of(held))
    assert training.validate(network)[data.name]["map"] < alone.map - 1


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


def test_a_layer_that_no_loss_reaches_keeps_its_weights(data):
    network = small_fusion()
    recipe = replace(QUICK, losses={"prototype": 1}, steps=2, weight_decay=0, held_out=0)
    trained = train(recipe, [data], start=reid_zoo.Encoder.from_keras(network)).to_keras()
    for name, kept in (("hash", True), ("fused", False)):
        assert np.array_equal(network.get_layer(name).weights[0], trained.get_layer(name).weights[0]) == kept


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


@pytest.mark.parametrize("name", ["pdh_overlap4", "pdh_paper", "dfbp", "dfbp_resnet18", "fusion"])
def test_each_recipes_losses_reach_every_weight(name, data, precision):
    import tensorflow as tf

    recipe = replace(RECIPES[name], people_per_batch=3, images_per_person=2)
    settings = {
        "pdh_overlap4": {"backbone": SMALL, "bits_per_part": 8},
        "dfbp": {"body_backbone": "small", "part_backbone": "small"},
        "dfbp_resnet18": {"body_backbone": SMALL, "part_backbone": SMALL},
        "fusion": {"backbone": "small", "bits": 256},
    }[recipe.architecture]
    keras.utils.set_random_seed(0)
    network = reid_zoo.create(recipe.architecture, pretrained=False, **settings)
    sampler = Sampler(recipe, [data.train])
    objective, rng = Objective(network, recipe, sampler.appearance_people), np.random.default_rng(0)
    for term in objective.terms.values():
        if term.imprinted:
            term.imprint([rng.normal(size=(20, width)) for width in term.task.widths(term.imprinted)])
    images = rng.integers(256, size=(6, *network.input.shape[1:]), dtype=np.uint8)
    view = View(tuple(recipe.small_size), recipe.patch_dropout)
    batch = objective.augment(sampler.batch(0) | {"images": images}, view)
    with tf.GradientTape() as tape:
        terms = objective(batch, view)
    assert terms.keys() == {*recipe.losses, "loss"}
    for gradient in tape.gradient(terms["loss"], network.trainable_variables):
        assert 0 < np.abs(gradient).max() < np.inf


def test_prototypes_classify_by_cosine_and_then_follow_their_people():
    recipe = Recipe("fusion", {"prototype": 1}, images_per_person=2, smoothing=0)
    (term,) = Objective(small_fusion(), recipe, np.arange(3)).terms.values()
    rng, people = np.random.default_rng(0), np.array([2, 2, 0, 0])
    before, features = (normalize(rng.normal(size=(rows, 256))) for rows in (3, 4))
    term.imprint([before])
    loss = term({"fused": [5 * features], "people": people})
    expected = -log_softmax(features @ before.T / 0.05, axis=1)[np.arange(4), people]
    np.testing.assert_allclose(loss, expected, rtol=1e-4)
    before[[2, 0]] = normalize(0.3 * before[[2, 0]] + 0.7 * features.reshape(2, 2, -1).mean(axis=1))
    np.testing.assert_allclose(term.variables[0].numpy(), before, atol=1e-6)


def test_camera_prototypes_ask_for_the_person_under_other_cameras_and_then_follow_their_images():
    owners = np.array([0, 0, 0, 1, 2], np.int32)  # three cameras saw the first person
    (term,) = Objective(small_fusion(), Recipe("fusion", {"camera_prototype": 1}), owners).terms.values()
    rng, appearances = np.random.default_rng(0), np.array([4, 4, 0, 1])
    before, features = (normalize(rng.normal(size=(rows, 256))) for rows in (5, 4))
    term.variables[0].assign(before)
    loss = term({"fused": [5 * features], "people": owners[appearances], "appearances": appearances})
    answers = [([4], [0, 1, 2, 3]), ([4], [0, 1, 2, 3]), ([1, 2], [3, 4]), ([0, 2], [3, 4])]
    expected = [
        -np.mean([log_softmax(logits[[k, *wrong]])[0] for k in right])
        for logits, (right, wrong) in zip(features @ before.T / 0.05, answers, strict=True)
    ]
    np.testing.assert_allclose(loss, expected, rtol=1e-4)
    before[[4, 0, 1]] = normalize(
        0.3 * before[[4, 0, 1]] + 0.7 * np.stack([features[:2].mean(0), *features[2:]])
    )
    np.testing.assert_allclose(term.variables[0].numpy(), before, atol=1e-6)


def test_a_teacher_of_another_size_and_width_pulls_the_ranking_towards_its_own(data, tiny_model, tmp_path):
    recipe = replace(
        QUICK, losses={"teacher_ranking": 1}, steps=40, colour=0, erase=0, validations=40, held_out=0
    )
    train(
        recipe,
        [data],
        tmp_path / "run",
        start=reid_zoo.Encoder.from_keras(small_fusion()),
        teacher=tiny_model,
    )
    assert not (tmp_path / "run/teacher.safetensors").exists()
    log = [
        json.loads(line)["losses"]["loss"] for line in (tmp_path / "run/log.jsonl").read_text().splitlines()
    ]
    assert np.mean(log[-10:]) < 0.8 * np.mean(log[:10])


def test_a_teacher_is_learnt_from_even_if_the_recipe_does_not_name_its_loss(data, tiny_model):
    model = train(replace(QUICK, steps=1, held_out=0), [data], start=tiny_model, teacher=tiny_model)
    assert model.card["recipe"]["losses"] == {**QUICK.losses, "teacher_ranking": 2}


def test_a_user_can_add_a_loss(data, tiny_model, monkeypatch):
    class Shrink(Term):
        def __call__(self, seen):
            return keras.ops.square(seen["output"][0] - 3)

    monkeypatch.setitem(LOSSES, "towards_three", Shrink)
    model = train(replace(QUICK, losses={"towards_three": 1}, learning_rate=0.05), [data], start=tiny_model)
    assert model.fingerprint != tiny_model.fingerprint


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_each_stage_is_updated_as_by_kerass_optimizer_at_its_own_rate(optimizer):
    network = small_fusion()
    changes = {"optimizer": optimizer, "learning_rate": 0.1, "backbone_rate": 0.5, "layer_decay": 0.1}
    objective = Objective(
        network, Recipe("fusion", {"batch_hard": 1}, weight_decay=0.5, **changes), np.arange(3)
    )
    ours, variables = (
        build_optimizer(objective.terms["batch_hard"].task.recipe, objective, 10),
        network.trainable_variables,
    )
    shares = {"hash/kernel": 1, "layer2_fc1/kernel": 0.5, "layer1_fc1/kernel": 0.05}
    watched = {v.path: v for v in variables if v.path in shares}
    copies = {path: keras.Variable(v.numpy()) for path, v in watched.items()}
    theirs = {
        path: keras.optimizers.SGD(momentum=0.9)
        if optimizer == "sgd"
        else keras.optimizers.AdamW(weight_decay=0.5, beta_2=0.98, epsilon=1e-8)
        for path in shares
    }
    rng = np.random.default_rng(0)
    for _ in range(3):
        gradients = {v.path: 1e-4 * rng.normal(size=v.shape).astype("float32") for v in variables}
        for path, copy in copies.items():
            theirs[path].learning_rate = ours.learning_rate * shares[path]
            penalty = 0.5 * copy.numpy() if optimizer == "sgd" else 0
            theirs[path].apply([keras.ops.array(gradients[path] + penalty)], [copy])
        ours.apply([keras.ops.array(x) for x in gradients.values()])
    for path in shares:
        np.testing.assert_allclose(watched[path].numpy(), copies[path].numpy(), atol=1e-6, err_msg=path)


def test_a_saved_dfbp_trains_on_in_a_fresh_process(folder, tmp_path):
    """There, Keras numbers its operations from the start again, and the saved graph has the first names."""
    network = reid_zoo.create(
        "dfbp", body_backbone=SMALL, part_backbone=SMALL, subregions=2, pretrained=False
    )
    (joining,) = (op for op in network.operations if op.name.startswith("concatenate"))
    joining.name = "concatenate"
    reid_zoo.Encoder.from_keras(network).save(tmp_path / "start")
    options = ["--start", tmp_path / "start", "--out", tmp_path / "run", "--set", "steps=1"]
    subprocess.run([sys.executable, "-m", "reid_zoo", "train", "dfbp_resnet18", folder, *options], check=True)
    assert reid_zoo.load(tmp_path / "run").card["started_from"] == "dfbp"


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


def test_a_persons_images_come_from_as_many_cameras_as_there_are():
    images = [Record(str(p), f"c{max(k, 7)}", f"{p}/{k}", b"") for p in range(4) for k in range(10)]
    sampler = Sampler(replace(QUICK, images_per_person=3), [images])
    assert all(
        len(set(row)) == 3 for step in range(5) for row in sampler.batch(step)["cameras"].reshape(4, 3)
    )


def test_a_run_starts_small_and_ends_with_all_patches():
    sampler = Sampler(replace(QUICK, steps=900, small_size=[8, 4], patch_dropout=0.3), [records([2, 2])])
    views = list(map(sampler.view, range(900)))
    small = np.reshape([view.size == (8, 4) for view in views], (3, -1)).mean(axis=1)
    assert small == pytest.approx([8 / 9, 6 / 9, 4 / 9], abs=0.07)
    assert [view.patch_dropout for view in views] == [0.3] * 810 + [0] * 90


def test_augmentation_at_zero_only_flips_and_resizes_as_pillow_does():
    rng = np.random.default_rng(0)
    images, noise = (
        rng.integers(256, size=(16, 32, 16, 3), dtype=np.uint8),
        augment.draw_noise(rng, 16, looks=0),
    )
    plain = np.where(noise[:, 10, None, None, None] < 0.5, images[:, :, ::-1], images)
    assert (augment.augment(images, noise, (32, 16), 0.0).numpy() == plain).all()
    smaller = np.stack([read_image(image, (20, 10)) for image in plain])
    np.testing.assert_allclose(augment.augment(images, noise, (20, 10), 0.0).numpy(), smaller, atol=1.0)
    for strengths in np.eye(3).tolist():
        assert (
            np.abs(augment.augment(images, noise, (32, 16), *strengths).numpy() - plain.astype(int)).mean()
            > 2
        )
    assert len(set(augment.look_of(augment.draw_noise(rng, 16, looks=2)).numpy())) <= 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epoch": 1}, "did you mean epochs"),
        ({"epochs": "many"}, "non-negative float"),
        ({"small_size": [70]}, "height, width"),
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
        train(replace(QUICK, losses={"teacher_ranking": 1}), [data], tmp_path / "run", start=tiny_model)
    model = train(replace(QUICK, steps=1, held_out=0), [data], tmp_path / "run", start=tiny_model)
    assert reid_zoo.load(tmp_path / "run").fingerprint == model.fingerprint


def test_a_recipe_file_of_0_4_0_opens_unless_it_uses_a_removed_field(tmp_path):
    stored = {
        "architecture": "dfbp",
        "losses": {"identity": 1},
        "logit_scale": 0.0,
        "remix": 0.0,
        "scatter_from": 0,
    }
    (tmp_path / "recipe.json").write_text(json.dumps(stored))
    assert find_recipe(tmp_path / "recipe.json") == Recipe("dfbp", {"identity": 1})
    (tmp_path / "recipe.json").write_text(json.dumps(stored | {"remix": 0.5}))
    with pytest.raises(ReidError, match="no recipe field 'remix'"):
        find_recipe(tmp_path / "recipe.json")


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


def test_sharpening_multiplies_the_outputs_by_a_power_of_their_covariance(data):
    network = reid_zoo.create("pdh_equal3", backbone=SMALL, bits_per_part=8, pretrained=False)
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


def test_a_recipe_sharpens_its_result_or_refuses_before_training(data):
    network = reid_zoo.create("pdh_entire", backbone=SMALL, bits_per_part=16, pretrained=False)
    recipe = replace(QUICK, steps=1, sharpen=0.5, held_out=0)
    model = train(recipe, [data], start=reid_zoo.Encoder.from_keras(network))
    outputs = np.asarray(model.to_keras()(np.stack([read_image(r.source, (128, 64)) for r in data.train])))
    np.testing.assert_allclose(outputs.std(axis=0), 1, atol=0.2)
    shared = {"backbone": SMALL, "share_weights": True, "pretrained": False}
    with pytest.raises(ReidError, match="unshared"):
        train(replace(recipe, architecture="pdh_equal3", settings=shared), [data])
