import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from weights import read_arrays

import reid_zoo
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.images import read_image
from reid_zoo.errors import ImageError, ReidError
from reid_zoo.zoo import registry, storage
from reid_zoo.zoo.interpreter import Interpreter
from reid_zoo.zoo.site import SiteCorrection


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return draw_people(tmp_path_factory.mktemp("people"), people=5, images=4)


def test_importing_and_a_first_use_load_no_tensorflow(paths, tmp_path, monkeypatch):
    monkeypatch.setenv("REID_ZOO_CACHE", str(tmp_path))
    program = f"""
import sys, reid_zoo
assert not {{"tensorflow", "numba", "numpy"}} & sys.modules.keys()
reid_zoo.load().encode({str(paths[0])!r})
assert not {{"tensorflow", "keras", "numba"}} & sys.modules.keys()
"""
    child = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    assert "XNNPACK" not in child.stderr
    assert len(list(tmp_path.glob("engines/*.tflite"))) == 1


def test_every_kind_of_source_gives_the_same_code(tiny_model, paths):
    path = paths[0]
    codes = tiny_model.encode([path, str(path), path.read_bytes(), Image.open(path), read_image(path)])
    assert codes.shape == (5, 32)
    assert (codes == tiny_model.encode(path)).all()
    assert (tiny_model.encode(path.parent) == tiny_model.encode(sorted(path.parent.iterdir()))).all()
    assert tiny_model.encode([]).shape == (0, 32)


def test_codes_are_the_signs_of_unit_embeddings_and_bits_take_a_prefix(tiny_model, paths):
    embeddings, codes = tiny_model.embed(paths), tiny_model.encode(paths)
    assert embeddings.dtype == np.float32
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)
    assert (np.packbits(embeddings > 0, axis=1) == codes).all()
    assert (tiny_model.encode(paths, bits=24) == codes[:, :3]).all()
    for bits in (0, 12, 264, 8.0):
        with pytest.raises(ReidError, match="multiple of 8"):
            tiny_model.encode(paths, bits=bits)


def test_threads_can_share_an_encoder(tiny_model, paths):
    with ThreadPoolExecutor(4) as pool:
        assert (np.vstack(list(pool.map(tiny_model.encode, paths))) == tiny_model.encode(paths)).all()


def test_an_embedding_depends_on_no_other_image_good_or_bad(small_transformer, paths):
    model = reid_zoo.Encoder.from_keras(small_transformer())
    results = list(model.embed_each([*paths[:2], b"", *paths[2:]], [None] * 21))
    assert isinstance(results.pop(2), ImageError)
    np.testing.assert_array_equal(results, np.vstack([model.embed(path) for path in paths]))


def test_kernels_that_round_a_batch_differently_get_one_image_at_a_time(tiny_model, paths, monkeypatch):
    expected, run = tiny_model.embed(paths), Interpreter.run
    monkeypatch.setattr(Interpreter, "run", lambda self, x: {"output": run(self, x)["output"] + len(x[1:])})
    np.testing.assert_array_equal(tiny_model.on_cpu().embed(paths), expected)


def test_a_bad_image_is_named_by_its_place(tiny_model, paths):
    with pytest.raises(ImageError, match=r"image 1.*already scaled"):
        tiny_model.encode([paths[0], np.zeros((128, 64, 3))])


def test_the_keras_engine_agrees(tiny_model, paths, monkeypatch):
    expected = tiny_model.embed(paths)
    monkeypatch.setenv("REID_ZOO_ENGINE", "keras")
    results = list(reid_zoo.Encoder(tiny_model.files()).embed_each([b"", *paths], [None] * 21))
    assert isinstance(results[0], ImageError)
    np.testing.assert_allclose(results[1:], expected, atol=0.01)


def test_a_camera_selects_its_correction(tiny_model, paths, monkeypatch):
    monkeypatch.setenv("REID_ZOO_ENGINE", "keras")
    site = SiteCorrection(("c1",), np.array([[1e3] * 256, [-1e3] * 256]), np.ones((2, 256)))
    model = reid_zoo.Encoder.from_keras(tiny_model.to_keras(), site=site)
    assert model.encode([paths[0]] * 4, camera=[1, "cam1", "new", None])[:, 0].tolist() == [255, 255, 0, 0]


def test_saving_keeps_the_fingerprint_and_never_overwrites(tiny_model, tmp_path):
    tiny_model.card["name"] = "changed"
    tiny_model.with_card(note="kept").save(tmp_path / "model")
    restored = reid_zoo.load(tmp_path / "model")
    assert (restored.name, restored.card["note"], restored.fingerprint) == (
        "tiny",
        "kept",
        tiny_model.fingerprint,
    )
    with pytest.raises(ReidError, match="already exists"):
        tiny_model.save(tmp_path / "model")


def test_the_hub_serves_the_same_files(tiny_model, tmp_path, monkeypatch):
    tiny_model.save(tmp_path / "owner/repo")
    monkeypatch.setattr(registry, "download", lambda repository, name: tmp_path / repository / name)
    assert reid_zoo.load("hf://owner/repo").fingerprint == tiny_model.fingerprint


@pytest.mark.parametrize("name", storage.FILES)
def test_damaged_files_are_refused(tiny_model, tmp_path, name):
    tiny_model.save(tmp_path / "model")
    (tmp_path / "model" / name).write_bytes(tiny_model.files()[name][:-9])
    with pytest.raises(ReidError, match="damaged"):
        reid_zoo.load(tmp_path / "model")


def edited(model, change):
    config = json.loads(model.files()[storage.CONFIG])
    change(config)
    return reid_zoo.Encoder(storage.pack(config, read_arrays(model.files()), model.card))


def test_a_newer_format_is_refused(tiny_model):
    with pytest.raises(ReidError, match="upgrade"):
        edited(tiny_model, lambda config: config.update(format=storage.FORMAT + 1))


@pytest.mark.parametrize(
    "layer",
    [
        {"module": "keras.layers", "class_name": "Lambda"},
        {"module": "keras.layers", "class_name": "TFSMLayer"},
        {"module": "builtins", "class_name": "function", "config": "print"},
        {"module": "somebody.plugin", "class_name": "Dense"},
        {"module": "keras.src.ops.core", "class_name": "Scan"},
    ],
)
def test_a_model_that_could_run_code_is_refused(tiny_model, layer):
    model = edited(tiny_model, lambda config: config["network"]["config"]["layers"][1].update(layer))
    with pytest.raises(ReidError, match="foreign code"):
        model.to_keras()
    with pytest.raises(ReidError, match="foreign code"):
        model.encode(np.zeros((8, 8, 3), np.uint8))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pdh_equal3", "reid-zoo train pdh_equal3"),
        ("dfbp_resnet50", "no trained"),
        ("pdh_overlab4", "did you mean"),
    ],
)
def test_a_name_without_weights_never_loads(name, message):
    with pytest.raises(ReidError, match=message):
        reid_zoo.load(name)
