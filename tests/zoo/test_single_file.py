"""Exports as one ONNX or LiteRT file, run by the runtimes that they are for."""

import json
import subprocess
import sys
from importlib.util import find_spec

import keras
import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from shipped import LOADED

import reid_zoo
from reid_zoo import Encoder, ReidError
from reid_zoo.data.images import find_images, read_image
from reid_zoo.zoo import single_file
from reid_zoo.zoo.site import SiteCorrection

PIXELS = np.random.default_rng(0).integers(256, size=(3, 128, 64, 3), dtype=np.uint8)


def on_onnxruntime(file, pixels):
    return onnxruntime.InferenceSession(file).run(["code", "embedding"], {"image": pixels})


def on_litert(file, pixels):
    run = Interpreter(str(file)).get_signature_runner()
    results = [run(image=one[None]) for one in pixels]
    return [np.vstack([result[name] for result in results]) for name in ("code", "embedding")]


def on_openvino(file, pixels):
    if find_spec("openvino_telemetry"):
        pytest.skip("openvino-telemetry is installed; remove it")
    compiled = pytest.importorskip("openvino").compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    results = compiled(pixels)
    return results["code"], results["embedding"]


def on_opencv(file, pixels):
    network = pytest.importorskip("cv2", "5").dnn.readNetFromONNX(str(file))
    network.setInput(pixels)
    return network.forward(["code", "embedding"])


def equal_bits(first, second):
    return 1 - np.unpackbits(first ^ second).mean()


@pytest.fixture(scope="module", params=LOADED)
def exported(request, tmp_path_factory, pku):
    model, folder = reid_zoo.load(request.param), tmp_path_factory.mktemp("files")
    for name in ("model.onnx", "model.tflite"):
        reid_zoo.export(model, folder / name)
    return model, folder, np.stack([read_image(path, model.input_size) for path in find_images(pku)[::150]])


@pytest.mark.parametrize("run", [on_onnxruntime, on_litert, on_openvino, on_opencv])
def test_zoo_models_give_encodes_codes(exported, run):
    model, folder, pixels = exported
    codes, embeddings = run(folder / ("model.tflite" if run is on_litert else "model.onnx"), pixels)
    assert (codes.dtype, codes.shape) == (np.uint8, (len(pixels), model.bits // 8))
    assert equal_bits(codes, model.encode(pixels)) >= 0.98
    assert (embeddings * model.embed(pixels)).sum(axis=1) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("run", [on_onnxruntime, on_openvino, on_opencv])
def test_a_transformer_runs_in_batches_of_any_size(small_transformer, tmp_path, run):
    model, pixels = Encoder.from_keras(small_transformer()), PIXELS[:, :56, :28].copy()
    file = reid_zoo.export(model, tmp_path / "model.onnx")
    for count in (1, 3):
        assert equal_bits(run(file, pixels[:count])[0], model.encode(pixels[:count])) >= 0.98


@pytest.mark.parametrize(("format", "run"), [("onnx", on_onnxruntime), ("litert", on_litert)])
def test_a_file_holds_the_chosen_cameras_correction(tiny_model, tmp_path, format, run):
    random = np.random.default_rng(0)
    site = SiteCorrection(("c1", "door"), random.normal(size=(3, 256)), random.uniform(0.5, 2, (3, 256)))
    model = tiny_model.with_site(site, {})
    assert equal_bits(model.encode(PIXELS, camera="door"), model.encode(PIXELS)) < 0.9
    for camera in (None, "cam1", "door"):
        file = reid_zoo.export(model, tmp_path / str(camera), format=format, camera=camera)
        assert equal_bits(run(file, PIXELS)[0], model.encode(PIXELS, camera=camera)) >= 0.99
    with pytest.raises(ReidError, match="did you mean door"):
        reid_zoo.export(model, tmp_path / "other", format=format, camera="doors")


def test_the_command_needs_no_tensorflow_and_prints_only_its_result(tiny_model, tmp_path):
    tiny_model.save(tmp_path / "model")
    program = "import sys; sys.modules['tensorflow'] = None; from reid_zoo.cli.main import main; main()"
    words = ["export", tmp_path / "model", "--format", "onnx", "--out", tmp_path / "m.onnx", "--json"]
    child = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True)
    assert child.stderr == ""
    assert json.loads(child.stdout) == {
        "path": str(tmp_path / "m.onnx"),
        "fingerprint": tiny_model.fingerprint,
    }
    metadata = onnxruntime.InferenceSession(tmp_path / "m.onnx").get_modelmeta().custom_metadata_map
    assert metadata["fingerprint"] == tiny_model.fingerprint


def test_drift_exports_nothing(tiny_model, tmp_path, monkeypatch):
    packed = single_file._packed
    monkeypatch.setattr(single_file, "_packed", lambda output: packed(output * ([-1] * 8 + [1] * 248)))
    with pytest.raises(ReidError, match=r"nothing was exported.*96\.\d% of bits"):
        reid_zoo.export(tiny_model, tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())


def test_mistakes_are_named_and_nothing_is_replaced(tiny_model, tmp_path):
    (tmp_path / "kept.onnx").write_text("mine")
    image = keras.Input((4, 2, 3), dtype="uint8")
    odd = Encoder.from_keras(keras.Model(image, keras.ops.sin(keras.layers.Flatten()(image / 2))))
    for model, options, message in [
        (tiny_model, {"out": tmp_path / "kept.onnx"}, "already exists"),
        (tiny_model, {"format": "onnx"}, "--out"),
        (tiny_model, {"format": "onx"}, "did you mean onnx"),
        (tiny_model, {"out": tmp_path / "a.onnx", "camera": "c1"}, "no corrections"),
        (odd, {"out": tmp_path / "a.tflite"}, "keras.ops.Sin.*SavedModel"),
    ]:
        with pytest.raises(ReidError, match=message):
            reid_zoo.export(model, **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
