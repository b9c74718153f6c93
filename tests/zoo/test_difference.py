"""Models that ship as their difference from a base."""

import hashlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from typer.testing import CliRunner
from weights import read_arrays

import reid_zoo
from reid_zoo import Encoder, ReidError
from reid_zoo.cli.main import app
from reid_zoo.models.pretrained import dinov2_sources
from reid_zoo.zoo import registry, storage
from reid_zoo.zoo.difference import DIFFERENCE, Difference
from reid_zoo.zoo.registry import save_difference

BASE = "someone/dinov2@0123"
PIXELS = np.random.default_rng(0).integers(256, size=(4, 56, 28, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def zoo(tmp_path, monkeypatch):
    monkeypatch.setenv("REID_ZOO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(registry, "_WEIGHTS", tmp_path / "weights")
    return tmp_path / "weights"


@pytest.fixture(scope="module")
def pretrained(small_transformer):
    """The untrained network's kernels, as the hub has them."""
    tensors = {}
    for layer in small_transformer().layers:
        if hasattr(layer, "kernel") and layer.name != "hash":
            kernel, names = layer.kernel.numpy(), dinov2_sources(layer.name, "kernel")
            torch_order = kernel.transpose(3, 2, 0, 1) if kernel.ndim == 4 else kernel.T
            tensors |= dict(zip(names, np.split(torch_order.copy(), len(names)), strict=True))
    return tensors


@pytest.fixture(scope="module")
def trained(small_transformer):
    """Two kernels have changed by a matrix of rank 4."""
    network, random = small_transformer(), np.random.default_rng(1)
    for name in ("layer1_qkv", "layer1_fc2"):
        kernel = network.get_layer(name).kernel
        kernel.assign_add(
            random.normal(0, 0.1, (kernel.shape[0], 4)) @ random.normal(0, 0.1, (4, kernel.shape[1]))
        )
    return Encoder.from_keras(network)


@pytest.fixture
def downloads(pretrained, tmp_path, monkeypatch):
    safetensors.numpy.save_file(pretrained, tmp_path / "hub")
    asked = []
    monkeypatch.setattr(registry, "download", lambda *file: asked.append(file) or tmp_path / "hub")
    return asked


def offline(*_):
    raise ReidError("cannot download it")


def test_a_low_rank_change_is_joined_once_into_an_ordinary_model(trained, downloads, zoo, tmp_path):
    packed = save_difference(trained, zoo / "fusion_large", BASE, rank=4)
    assert (zoo / "fusion_large" / DIFFERENCE).stat().st_size < len(packed.files()[storage.WEIGHTS]) / 4
    downloads.clear()
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(reid_zoo.load, ["fusion_large"] * 3))
    assert downloads == [(BASE, "model.safetensors")]
    assert all(model.files() == packed.files() for model in models)

    joined, wanted = (read_arrays(model.files()) for model in (packed, trained))
    assert joined.keys() == wanted.keys()
    for name, array in wanted.items():
        assert np.linalg.norm(joined[name] - array) <= 0.015 * np.linalg.norm(array), name
    models[0].save(tmp_path / "copy")
    assert (reid_zoo.load(tmp_path / "copy").embed(PIXELS) * trained.embed(PIXELS)).sum(axis=1).min() > 0.999


def test_joining_gives_the_same_bytes_on_every_machine():
    def numbers(*shape):
        return (np.arange(np.prod(shape)) ** 2 % 251 - 125).reshape(shape)

    left, right = numbers(1024, 128).astype(np.int8), numbers(1024, 160).astype(np.int8)
    scales = [np.float32(numbers(n) + 126) / np.float32(3e5) for n in (128, 160)]
    arrays = {"a.kernel.left": left, "a.kernel.right": right}
    arrays |= {"a.kernel.left.scale": scales[0], "a.kernel.right.scale": scales[1]}
    start = np.float32(numbers(160, 128)) / np.float32(777)
    joined = Difference(BASE, arrays, [], {"a.kernel": ["a"]}).join({"a": start})

    in_integers = np.float32(left.astype(int).T @ right.astype(int)) * scales[0][:, None] * scales[1]
    np.testing.assert_array_equal(joined["a.kernel"], storage.to_int8(start.T + in_integers)[0])
    assert hashlib.sha256(storage.pack_arrays(joined)).hexdigest()[:16] == "aa505cf415cce773"


def test_a_damaged_cache_is_joined_again(trained, downloads, zoo, tmp_path):
    packed = save_difference(trained, zoo / "fusion_large", BASE, rank=2)
    reid_zoo.load("fusion_large")
    (cached,) = tmp_path.glob("cache/models/*.safetensors")
    cached.write_bytes(b"half")
    assert reid_zoo.load("fusion_large").fingerprint == packed.fingerprint


def test_another_base_is_refused(trained, pretrained, downloads, zoo, tmp_path):
    save_difference(trained, zoo / "fusion_large", BASE, rank=2)
    safetensors.numpy.save_file({name: 2 * x for name, x in pretrained.items()}, tmp_path / "hub")
    with pytest.raises(ReidError, match="not the one it was made from"):
        reid_zoo.load("fusion_large")
    assert not list(tmp_path.glob("cache/models/*.safetensors"))


def test_without_a_network_it_is_listed_and_loading_says_why_not(trained, downloads, zoo, monkeypatch):
    save_difference(trained, zoo / "fusion_large", BASE, rank=2)
    shutil.copy(Path(registry.__file__).parent / "weights/dfbp/card.json", zoo / "fusion_large")
    monkeypatch.setattr(registry, "download", offline)
    (row,) = json.loads(CliRunner().invoke(app, ["list", "--json"]).stdout)
    assert (row["model"], row["bits"]) == ("fusion_large", 256)
    with pytest.raises(ReidError, match=r"fusion_large must be joined .* cannot download"):
        reid_zoo.load("fusion_large")


def test_a_model_at_another_size_ships_only_what_is_its_own(small_transformer, zoo):
    Encoder.from_keras(small_transformer(), int8=True).save(zoo / "fusion")
    network = small_transformer((42, 14))
    network.get_layer("hash").kernel.assign(-network.get_layer("hash").kernel)
    fast = Encoder.from_keras(network)
    packed = save_difference(fast, zoo / "fusion_fast", "fusion")
    own = safetensors.numpy.load_file(zoo / "fusion_fast" / DIFFERENCE)
    assert {name.partition("/")[0] for name in own} == {"tokens", "hash", "index.json"}
    assert reid_zoo.load("fusion_fast").files() == packed.files()
    assert (packed.embed(PIXELS) * fast.embed(PIXELS)).sum(axis=1).min() > 0.999


def test_a_base_that_does_not_fit_writes_nothing(tiny_model, trained, downloads, zoo):
    with pytest.raises(ReidError, match="no kernel that fits"):
        save_difference(tiny_model, zoo / "fusion", BASE, rank=2)
    with pytest.raises(ReidError, match="needs a rank"):
        save_difference(trained, zoo / "fusion", BASE)
    assert not zoo.exists()
