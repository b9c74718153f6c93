"""Each run is a child process, since TensorFlow fixes its devices and cluster when it starts."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from weights import read_arrays

import reid_zoo
from reid_zoo.data.drawn import draw_people

WORKER = """
import sys
import tensorflow as tf
from reid_zoo import load
from reid_zoo.data.layouts import open_dataset
from reid_zoo.training import distributed, loop
from reid_zoo.training.recipes import Recipe

home, out, devices, steps = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
strategy = None
if devices > 1:
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * devices)
    strategy = tf.distribute.MirroredStrategy(tf.config.list_logical_devices("CPU"))
loop.CHECKPOINT_SECONDS = 0
losses = {"triplet_hash": 1, "hard_triplet_hash": 1, "verification": 1, "identity": 1, "prototype": 1}
recipe = Recipe("dfbp", losses, steps=steps, people_per_batch=4, images_per_person=2, optimizer="sgd",
                learning_rate=0.01, averaged=0.1, held_out=0.25, validations=1)
runner = distributed.TensorFlowRunner(strategy, "float32")
data, start = open_dataset(f"{home}/people"), load(f"{home}/start")
loop.train(recipe, [data], f"{home}/{out}", start=start, runner=runner)
"""
STEPS = 3


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Drawn people, and a small network with DFBP's features so that both papers' losses apply."""
    import keras
    from keras import layers

    from reid_zoo.models.features import name_features
    from reid_zoo.models.layers import WeightedConcatenate, WeightedSum

    home = tmp_path_factory.mktemp("distributed")
    draw_people(home / "people", people=8, images=4)
    keras.utils.set_random_seed(0)
    image = keras.Input((128, 64, 3), dtype="uint8")
    x = layers.Flatten()(layers.AveragePooling2D(16)(layers.Rescaling(1 / 255)(image)))
    body, *parts = (
        layers.BatchNormalization(name=n)(layers.Dense(8)(x)) for n in ("body_feature", "p1", "p2")
    )
    fused = WeightedConcatenate([1, 1], name="fused")(
        [WeightedSum([0.6, 0.4], name="part_feature")(parts), body]
    )
    network = name_features(keras.Model(image, fused), branches=["body_feature"], subregions=["p1", "p2"])
    reid_zoo.Encoder.from_keras(network).save(home / "start")
    subprocess.run(worker(home, "one"), check=True)
    return home


def worker(home, out, devices=1, steps=STEPS):
    return [sys.executable, "-c", WORKER, str(home), out, str(devices), str(steps)]


def assert_equals_one_device(home, out):
    start, one, other = (read_arrays(reid_zoo.load(home / name).files()) for name in ("start", "one", out))
    for name in one:
        np.testing.assert_allclose(other[name], one[name], atol=2e-5, err_msg=name)
    assert all(np.abs(one[name] - start[name]).max() > 1e-4 for name in one if name.endswith("kernel"))
    assert "on 2 CPU" in reid_zoo.load(home / out).card["trained_with"]


def test_two_devices_take_the_same_steps_as_one(home):
    subprocess.run(worker(home, "mirrored", devices=2), check=True)
    assert_equals_one_device(home, "mirrored")


@pytest.fixture
def start_cluster():
    """Workers listen on every interface, so they get a network namespace that has only loopback."""
    tools = shutil.which("unshare") and shutil.which("ip")
    if not tools or subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode:
        pytest.skip("cannot make a network namespace here")
    clusters = []

    def start(command):
        addresses = {"worker": ["127.0.0.1:20001", "127.0.0.1:20002"]}
        configs = {
            f"W{k}": json.dumps({"cluster": addresses, "task": {"type": "worker", "index": k}})
            for k in (0, 1)
        }
        script = 'ip link set lo up; TF_CONFIG="$W1" "$@" & TF_CONFIG="$W0" "$@" && wait $!'
        command = ["unshare", "-rn", "sh", "-c", script, "sh", *command]
        clusters.append(subprocess.Popen(command, env=os.environ | configs, start_new_session=True))
        return clusters[-1]

    yield start
    for cluster in clusters:
        kill(cluster)


def kill(cluster):
    if cluster.poll() is None:
        os.killpg(cluster.pid, 9)
        cluster.wait()


def test_two_workers_take_the_same_steps_as_one_device(home, start_cluster):
    assert start_cluster(worker(home, "workers")).wait(600) == 0
    assert_equals_one_device(home, "workers")


def test_killed_workers_resume(home, start_cluster):
    from safetensors.numpy import load_file

    command, checkpoint = worker(home, "killed", steps=30), Path(home / "killed/checkpoint.safetensors")
    cluster = start_cluster(command)
    while not checkpoint.exists():
        assert cluster.poll() is None
        time.sleep(0.01)
    kill(cluster)
    assert 0 < load_file(checkpoint)["step"] < 30
    assert start_cluster(command).wait(600) == 0
    entry, _ = map(json.loads, (home / "killed/log.jsonl").read_text().splitlines())
    assert entry["step"] == 30
    assert entry["resumed_after"] > 0
