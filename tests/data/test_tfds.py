import os
import shutil

import labelled
import numpy as np
import pytest
import tensorflow_datasets as tfds

from reid_zoo.data import tfds as training
from reid_zoo.data.images import read_image
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.records import Dataset, Record


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REID_ZOO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/tfds"


def examples(dataset):
    return list(training.training_examples(dataset).as_numpy_iterator())


@pytest.mark.parametrize("zipped", [False, True])
def test_own_images_come_in_order_and_are_not_copied(tmp_path, cache, zipped):
    root = labelled.site(tmp_path / "site")
    dataset = open_dataset(shutil.make_archive(root, "zip", root) if zipped else root)
    assert examples(dataset) == [
        {"image": (root / r.name).read_bytes()}
        | {key: getattr(r, key).encode() for key in ("name", "person", "camera")}
        for r in dataset.train
    ]
    assert not cache.exists()


def test_an_array_without_a_camera(cache):
    (example,) = examples(Dataset("memory", (Record("a", None, "first", labelled.pixels("a")),)))
    assert example["camera"] == b""
    np.testing.assert_array_equal(read_image(example["image"]), labelled.pixels("a"))


def test_a_benchmark_s_private_copy_follows_its_files_and_expires(tmp_path, cache, capsys):
    dataset = open_dataset(labelled.market(tmp_path))
    assert [example["image"] for example in examples(dataset)] == [r.encoded() for r in dataset.train]
    (first,) = cache.glob("*-*")
    assert (first.stat().st_mode & 0o077, capsys.readouterr().out) == (0, "")
    os.utime(first, (0, 0))
    dataset.train[0].source.write_bytes(changed := dataset.train[-1].source.read_bytes())
    assert examples(dataset)[0]["image"] == changed
    assert not first.exists()


@pytest.mark.parametrize(
    ("name", "write", "sizes"),
    [
        ("market1501", labelled.market, {"train": 8, "query": 4, "gallery": 12}),
        ("cuhk03/np_labeled", labelled.cuhk03_np, {"train": 8, "query": 4, "gallery": 8}),
        ("cuhk03/classic_detected", labelled.cuhk03_mat, {"train": 16, "gallery": 12}),
        (
            "msmt17",
            lambda folder: labelled.msmt17(folder / "MSMT17_V1"),
            {"train": 6, "query": 4, "gallery": 4},
        ),
    ],
)
def test_benchmarks_load_by_name(tmp_path, name, write, sizes):
    write(tmp_path / "manual")
    config = tfds.download.DownloadConfig(manual_dir=tmp_path / "manual")
    splits = tfds.load(
        name, data_dir=tmp_path / "data", download_and_prepare_kwargs={"download_config": config}
    )
    assert {split: len(data) for split, data in splits.items()} == sizes
    assert next(iter(splits["gallery"]))["image"].shape == (32, 16, 3)
