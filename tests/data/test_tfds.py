import os
import shutil
from dataclasses import replace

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
    monkeypatch.setattr(training, "_leases", {})
    return tmp_path / "cache/tfds"


def examples(dataset):
    return list(training.training_examples(dataset).as_numpy_iterator())


def end_of_run():
    while training._leases:
        training._leases.popitem()[1].release()


@pytest.mark.parametrize("zipped", [False, True])
def test_examples_are_the_records_in_order(tmp_path, cache, capsys, zipped):
    root = labelled.site(tmp_path / "site")
    dataset = open_dataset(shutil.make_archive(root, "zip", root) if zipped else root)
    assert examples(dataset) == [
        {"image": (root / r.name).read_bytes()}
        | {key: getattr(r, key).encode() for key in ("name", "person", "camera")}
        for r in dataset.train
    ]
    assert capsys.readouterr().out == ""
    assert [copy.stat().st_mode & 0o077 for copy in cache.glob("*-*")] == [0]


def test_an_array_without_a_camera(cache):
    (example,) = examples(Dataset("memory", (Record("a", None, "first", labelled.pixels("a")),)))
    assert example["camera"] == b""
    np.testing.assert_array_equal(read_image(example["image"]), labelled.pixels("a"))


def test_a_changed_source_replaces_its_copy_unless_that_is_in_use(tmp_path, cache):
    dataset = open_dataset(labelled.site(tmp_path / "site"))
    running = training.training_examples(dataset)
    dataset.train[0].source.write_bytes(changed := dataset.train[-1].source.read_bytes())
    assert examples(dataset)[0]["image"] == changed
    assert next(running.as_numpy_iterator())["image"] != changed
    end_of_run()
    assert len(examples(replace(dataset, train=dataset.train[:3]))) == 3
    (only,) = cache.glob("*-*")
    end_of_run()
    os.utime(only, (0, 0))
    examples(replace(dataset, name="another"))
    assert not only.exists()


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
