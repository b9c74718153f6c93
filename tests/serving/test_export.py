import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from served import equal_bits
from shipped import LOADED
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog
from typer.testing import CliRunner

import reid_zoo
from reid_zoo.cli.serve import app
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.provenance import trained_people, training_entry
from reid_zoo.serving import export as exporting
from reid_zoo.serving import graph
from reid_zoo.serving.export import export
from reid_zoo.serving.layout import MODEL, WARMUP
from reid_zoo.serving.session import SessionRunner
from reid_zoo.serving.signatures import SIGNATURES

CHECK_RUNTIME = Path(__file__).parents[2] / "serving/check_runtime.py"
SERVERS_PYTHON = os.environ.get("REID_ZOO_TEST_RUNTIME")  # has the pinned server's TensorFlow


def served_codes(version, images):
    files = np.array([path.read_bytes() for path in images], object)
    codes = SessionRunner(version).run("serving_default", {"image_bytes": files})["code_bytes"]
    return np.array([list(code) for code in codes], np.uint8)


def check_runtime(python, version):
    child = subprocess.run([python, CHECK_RUNTIME, version], capture_output=True, text=True)
    assert child.returncode == 0, child.stdout + child.stderr
    assert child.stdout.count("agrees") == len(SIGNATURES)


@pytest.fixture
def without_tracing(monkeypatch, exports):
    """For tests of names and numbers: writing a version copies the session's export."""
    monkeypatch.setattr(exporting, "_write", lambda _, version: shutil.copytree(exports / "tiny/1", version))


@pytest.mark.parametrize("name", LOADED)
def test_zoo_models_give_encodes_codes(name, crops, tmp_path):
    version = export(name, tmp_path)
    assert version == tmp_path / name / "1"
    assert equal_bits(served_codes(version, crops), reid_zoo.load(name).encode(crops)) >= 0.98
    if SERVERS_PYTHON:
        check_runtime(SERVERS_PYTHON, version)


def test_an_export_holds_no_name_of_a_training_person(tiny_model, tmp_path):
    draw_people(tmp_path / "staff", people=2, images=2)
    (tmp_path / "staff/p001").rename(tmp_path / "staff/Ann Smith")
    staff = reid_zoo.open_dataset(tmp_path / "staff")
    card = {"trained_on": [training_entry(staff, staff.records)], "finetuning": {"held_out": ["Ann Smith"]}}
    version = export(tiny_model.with_card(**card), tmp_path)
    assert not any(b"Ann Smith" in file.read_bytes() for file in version.rglob("*") if file.is_file())
    copy = reid_zoo.load(version / MODEL)
    assert copy.fingerprint == tiny_model.fingerprint
    assert trained_people(copy.card, staff) == {"Ann Smith", "p002"}


def test_the_recorded_answers_replay(exports):
    check_runtime(SERVERS_PYTHON or sys.executable, exports / "site/1")


def test_warm_up_covers_every_signature_in_the_servers_format(exports):
    records = tf.data.TFRecordDataset(str(exports / "tiny/1" / WARMUP)).as_numpy_iterator()
    requests = [PredictionLog.FromString(record).predict_log.request for record in records]
    found = {request.model_spec.signature_name: set(request.inputs) for request in requests}
    assert found == {name: set(signature.inputs) for name, signature in SIGNATURES.items()}


def test_every_tensor_has_rows_that_batching_can_merge(exports):
    definitions = SessionRunner(exports / "site/1").signature_defs()
    for name in SIGNATURES:
        for tensor in (*definitions[name]["inputs"].values(), *definitions[name]["outputs"].values()):
            rows, *others = (int(dimension["size"]) for dimension in tensor["tensor_shape"]["dim"])
            assert rows == -1 and -1 not in others, (name, tensor)


def test_the_graph_itself_refuses_pixels_of_another_size(exports):
    """The server feeds tensors unchecked, as a session's callable does."""
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        loaded = tf.compat.v1.saved_model.load(session, ["serve"], str(exports / "tiny/1"))
        signature = loaded.signature_def["encode_pixels"]
        options = CallableOptions(
            feed=[signature.inputs["pixels"].name], fetch=[signature.outputs["code_bytes"].name]
        )
        with pytest.raises(tf.errors.InvalidArgumentError):
            session._make_callable_from_options(options)(np.zeros((1, 256, 64, 3), np.uint8))


def test_a_version_without_its_weights_fails_to_load(exports):
    """As the server loads one whose `variables` have not arrived: the graph, then the initialisers."""
    (saved,) = SavedModel.FromString((exports / "tiny/1/saved_model.pb").read_bytes()).meta_graphs
    (initialiser,) = saved.signature_def["__saved_model_init_op"].outputs.values()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.graph_util.import_graph_def(saved.graph_def, name="")
        with pytest.raises(tf.errors.OpError, match="variables folder is missing"):
            session.run(initialiser.name)


def test_an_export_carries_its_model_and_others_may_read_it(exports, site_model):
    assert reid_zoo.load(exports / "site/1" / MODEL).fingerprint == site_model.fingerprint
    usual = (exports / "site").stat().st_mode
    assert {path.stat().st_mode & 0o044 for path in (exports / "site").rglob("*")} == {usual & 0o044}


def test_drift_exports_nothing(tiny_model, tmp_path, monkeypatch):
    pack_bits = graph.pack_bits
    monkeypatch.setattr(graph, "pack_bits", lambda bits: pack_bits(tf.concat([~bits[:, :8], bits[:, 8:]], 1)))
    with pytest.raises(reid_zoo.ReidError, match=r"nothing was exported.*96\.\d% of bits"):
        export(tiny_model, tmp_path)
    assert list(tmp_path.glob("*/*")) == []


def test_a_network_that_needs_xla_is_refused(tmp_path):
    image = keras.Input((16, 8, 3), dtype="uint8")
    grouped = keras.layers.Conv2D(6, 3, groups=3)(keras.layers.Rescaling(1 / 255)(image))
    network = keras.Model(image, keras.layers.Dense(8)(keras.layers.Flatten()(grouped)))
    with pytest.raises(reid_zoo.ReidError, match="needs XLA"):
        export(reid_zoo.Encoder.from_keras(network), tmp_path)


def test_mixed_precision_training_does_not_leak_into_an_export(tiny_model):
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        assert {layer.compute_dtype for layer in graph._float32_network(tiny_model).layers} == {"float32"}
        assert keras.config.dtype_policy().name == "mixed_bfloat16"
    finally:
        keras.config.set_dtype_policy("float32")


@pytest.mark.usefixtures("without_tracing")
class TestNamesAndNumbers:
    def test_a_version_follows_the_highest(self, tiny_model, tmp_path):
        for name in ("2", "010", "latest"):
            (tmp_path / "tiny" / name).mkdir(parents=True)
        assert [export(tiny_model, tmp_path).name for _ in range(2)] == ["11", "12"]
        assert sorted(path.name for path in (tmp_path / "tiny").iterdir()) == [
            "010",
            "11",
            "12",
            "2",
            "latest",
        ]

    def test_a_number_taken_meanwhile_is_not_overwritten(self, tiny_model, tmp_path, monkeypatch):
        rival = export(tiny_model, tmp_path)
        listings = iter([{}, {1: rival}])
        monkeypatch.setattr(exporting.layout, "list_versions", lambda _: next(listings))
        assert export(tiny_model, tmp_path).name == "2"

    def test_a_folder_is_exported_under_its_own_name(self, tiny_model, tmp_path):
        tiny_model.save(tmp_path / "north gate")
        result = CliRunner().invoke(
            app, ["export", f"{tmp_path}/north gate/", "--out", str(tmp_path), "--json"]
        )
        assert json.loads(result.stdout) == {
            "path": str(tmp_path / "north_gate/1"),
            "name": "north_gate",
            "version": 1,
            "fingerprint": tiny_model.fingerprint,
        }

    def test_no_name_leaves_the_base_folder(self, tiny_model, tmp_path):
        assert export(tiny_model.with_card(name="../up"), tmp_path).parent.parent == tmp_path
        for name in ("..", "a/b", "a:b", ""):
            with pytest.raises(reid_zoo.ReidError, match="cannot be part of a URL"):
                export(tiny_model, tmp_path, name)
