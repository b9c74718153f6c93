"""Importing ONNX embedders, and encoders of one's own."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from typer.testing import CliRunner

import reid_zoo
from reid_zoo import Gallery, ImageEncoder, ReidError, import_onnx
from reid_zoo.cli.main import app
from reid_zoo.codes import normalize
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.images import read_image
from reid_zoo.zoo import storage
from reid_zoo.zoo.onnx_embedder import CENTRE, FILE, PROJECTION
from reid_zoo.zoo.probe import require_distinct_codes
from reid_zoo.zoo.site import SiteCorrection

SIZE = (32, 16)
KERNEL = np.random.default_rng(0).normal(0, 0.3, (96, 48)).astype(np.float32)


def embedder(shape=("N", 3, *SIZE), before=(), kernel=KERNEL):
    """Features that are all positive, from the colours of 8 x 4 cells. `before` ends in the planes."""
    nodes = [
        *(before or [helper.make_node("Identity", ["x"], ["planes"])]),
        helper.make_node("AveragePool", ["planes"], ["cells"], kernel_shape=[4, 4], strides=[4, 4]),
        helper.make_node("Flatten", ["cells"], ["flat"]),
        helper.make_node("MatMul", ["flat", "kernel"], ["mixed"]),
        helper.make_node("Sigmoid", ["mixed"], ["features"]),
    ]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("features", "cells")]
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
    graph = helper.make_graph(nodes, "embedder", inputs, outputs, [numpy_helper.from_array(kernel, "kernel")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def features_of(paths, prepare=lambda x: (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]):
    """The embedder in NumPy."""
    planes = prepare(np.stack([read_image(path, SIZE) for path in paths])).transpose(0, 3, 1, 2)
    cells = planes.reshape(-1, 3, 8, 4, 4, 4).mean(axis=(3, 5))
    return normalize(1 / (1 + np.exp(-cells.reshape(-1, 96) @ KERNEL)))


class Floats(ImageEncoder):
    name, bits, fingerprint = "floats", 48, "floats-1"

    def __init__(self, centre=0):
        self.centre = centre

    def embed_each(self, sources, cameras):
        yield from normalize(features_of(sources) - self.centre)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    draw_people(folder, people=40, images=6)
    return folder


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    return draw_people(tmp_path_factory.mktemp("fit"), people=20, images=3, seed=1)


@pytest.fixture
def saved(tmp_path):
    def save(model, **options):
        onnx.save(model, tmp_path / "embedder.onnx", **options)
        return tmp_path / "embedder.onnx"

    return save


@pytest.fixture
def model(saved, crops):
    return import_onnx(saved(embedder()), crops)


def test_codes_lose_at_most_two_points_against_the_floats(saved, site):
    model = import_onnx(saved(embedder()), site)
    codes = reid_zoo.evaluate(model, site).across.map
    for floats in (Floats(), model):  # as the file gives them, and as the model does
        assert codes + 2 >= reid_zoo.evaluate(floats, site, use_float=True).across.map > 20


@pytest.mark.parametrize(
    ("shape", "settings", "prepare"),
    [
        (("N", 3, *SIZE), {}, None),
        ((4, 3, *SIZE), {}, None),
        (("N", 3, "H", "W"), {"size": SIZE}, None),
        ((1, *SIZE, 3), {}, None),
        (
            ("N", 3, *SIZE),
            {"channels": "bgr", "max_value": 255, "mean": (100, 120, 140), "std": 60},
            lambda x: (x[..., ::-1] - np.array([140, 120, 100])) / 60,
        ),
    ],
)
def test_embeddings_are_the_files_features_centred_and_projected(saved, crops, shape, settings, prepare):
    before = [helper.make_node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2])] * (shape[3] == 3)
    model = import_onnx(saved(embedder(shape, before)), crops, **settings)
    embeddings = model.embed(crops)
    features = features_of(crops, prepare) if prepare else features_of(crops)
    expected = (features - features.mean(axis=0)) @ model.stored.stored_arrays()[PROJECTION]
    np.testing.assert_allclose(embeddings, normalize(expected), atol=1e-4)


def test_the_command_says_what_it_assumed_and_makes_a_model_that_a_gallery_keeps(saved, site, tmp_path):
    words = ["import", saved(embedder()), "--fit", site, "--out", tmp_path / "mine", "--bits", "256"]
    child = subprocess.run([sys.executable, "-m", "reid_zoo", *words], capture_output=True, text=True)
    assert "32 x 16" in child.stderr and "NCHW in RGB order" in child.stderr and "0.485" in child.stderr
    query = site / "p002/c1_001.jpg"
    Gallery(tmp_path / "g", tmp_path / "mine").add([site / "p001", site / "p002"])
    shutil.rmtree(tmp_path / "mine")
    (tmp_path / "embedder.onnx").unlink()
    (match,) = Gallery(tmp_path / "g").search(query.read_bytes(), k=1)[0]
    assert (match.distance, match.source) == (0, str(query))


def test_the_commands_settings_arrive(saved, site, tmp_path):
    words = ["import", saved(embedder()), "--fit", site, "--out", tmp_path / "m", "--json", "--size", "32x16"]
    words += ["--mean", "1,2,3", "--std", 50, "--max-value", 255, "--channels", "bgr", "--bits", 64]
    told = json.loads(CliRunner().invoke(app, [*map(str, words)]).stdout)
    wanted = {"mean": [1, 2, 3], "std": [50] * 3, "max_value": 255, "channels": "bgr", "bits": 64}
    assert {key: told[key] for key in wanted} == wanted


def test_camera_offsets_apply(model, crops):
    outputs = np.stack(list(model.outputs(crops)))
    offsets = np.stack([np.zeros(model.bits), outputs[:5].mean(axis=0)])
    adapted = model.with_site(SiteCorrection(("door",), offsets, np.ones_like(offsets)), {"name": "site"})
    assert adapted.fingerprint != model.fingerprint and adapted.cameras == ("door",)
    np.testing.assert_allclose(adapted.embed(crops, "door"), normalize(outputs - offsets[1]), atol=1e-5)
    assert adapted.with_site(None, {}).fingerprint == model.fingerprint


def test_adapt_gives_an_imported_model_camera_offsets(model, site):
    adapted = reid_zoo.adapt(model, site)
    assert adapted.is_imported and len(adapted.cameras) == 3
    assert reid_zoo.evaluate(adapted, site).scores.map > reid_zoo.evaluate(model, site).scores.map


def test_what_cannot_work_says_so(model, site, tmp_path):
    with pytest.raises(ReidError, match="imported from ONNX"):
        reid_zoo.finetune(model, site, tmp_path / "tuned")
    for format in ("savedmodel", "litert"):
        with pytest.raises(ReidError, match="imported from ONNX"):
            reid_zoo.export(model, tmp_path / "export", format=format)


def external_constant():
    """A tensor in another file, hidden in a branch."""
    tensor = numpy_helper.from_array(np.zeros(1, np.float32))
    onnx.external_data_helper.set_external_data(tensor, "other.bin")
    constant = helper.make_node("Constant", [], ["y"], value=tensor)
    branch = helper.make_graph([constant], "branch", [], [helper.make_empty_tensor_value_info("y")])
    return helper.make_node("If", ["x"], ["planes"], then_branch=branch, else_branch=branch)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (external_constant(), "other files"),
        (helper.make_node("EPContext", ["x"], ["planes"], domain="com.microsoft"), "foreign code"),
    ],
)
def test_a_file_that_could_read_others_or_run_code_is_refused(model, crops, tmp_path, node, message):
    content = embedder(before=[node]).SerializeToString()
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(ReidError, match=message):
        import_onnx(tmp_path / "bad.onnx", crops)
    arrays = {**model.stored.stored_arrays(), FILE: np.frombuffer(content, np.uint8)}
    with pytest.raises(ReidError, match=message):  # also inside a saved model that somebody hands over
        reid_zoo.Encoder(storage.pack(model.stored.config, arrays, model.card)).encode(crops[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": (64, 32)}, "correct the layout or the size"),
        ({"layout": "nhwc"}, "correct the layout or the size"),
        ({"channels": "grb"}, "channel order"),
        ({"std": 0}, "above 0"),
        ({"mean": (1, 2)}, "one value, or three"),
        ({"output": "feature"}, "did you mean features"),
        ({"output": "cells"}, "not one vector"),
        ({"bits": 100}, "multiple of 8"),
        ({"fit": []}, "at least 32"),
        ({"file": __file__}, "no ONNX file"),
        ({"file": "absent.onnx"}, "no file"),
    ],
)
def test_mistakes_are_named_and_write_nothing(saved, crops, tmp_path, change, message):
    with pytest.raises(ReidError, match=message):
        import_onnx(**{"file": saved(embedder()), "fit": crops, "out": tmp_path / "out", **change})
    assert not (tmp_path / "out").exists()


def test_an_embedder_whose_features_are_all_alike_is_refused(saved, crops):
    with pytest.raises(ReidError, match="all alike"):
        import_onnx(saved(embedder(kernel=0 * KERNEL)), crops)


def test_an_encoder_of_ones_own_needs_signs_that_vary(model, crops, tmp_path):
    gallery = reid_zoo.Gallery(tmp_path / "site.gallery", Floats())
    with pytest.raises(ReidError, match="nearly the same code"):
        gallery.add(crops[0])
    assert not len(gallery)
    centred = Floats(model.stored.stored_arrays()[CENTRE])
    require_distinct_codes(centred)
    centred.bits = 64
    with pytest.raises(ReidError, match="vector of 64 values"):
        require_distinct_codes(centred)


def test_onnxruntime_keeps_no_usage_statistics(model, crops, tmp_path):
    model.save(tmp_path / "model")
    (home := tmp_path / "home").mkdir()
    kept = {key: x for key, x in os.environ.items() if not key.startswith(("ORT_", "XDG_"))}
    program = f"import reid_zoo; reid_zoo.load({str(tmp_path / 'model')!r}).encode({str(crops[0])!r})"
    subprocess.run([sys.executable, "-c", program], env={**kept, "HOME": str(home)}, check=True)
    assert not list(home.rglob("*onnxruntime*"))
