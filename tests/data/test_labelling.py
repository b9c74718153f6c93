"""The labels that files get when they are indexed or encoded."""

import labelled
import numpy as np
import pytest

from reid_zoo.errors import ReidError
from reid_zoo.retrieval.labelling import list_files
from reid_zoo.zoo.interface import per_image
from reid_zoo.zoo.site import SiteCorrection


def summary(files):
    return {(file.person, file.camera, file.person_given, file.camera_given) for file in files}


def test_each_label_says_whether_it_was_given(tmp_path):
    root = labelled.site(tmp_path / "site", ["ann", "bob"], cameras=[1])
    assert summary(list_files([root])) == {("ann", "c1", False, False), ("bob", "c1", False, False)}
    assert summary(list_files([root], labels=False)) == {(None, "c1", True, False)}
    assert summary(list_files([root], person=7, camera="")) == {("7", None, True, True)}
    assert ("bob", "c1", True, False) in summary(list_files([root], pattern="{person}/*"))
    one = list_files([root / "ann/c1_1.jpg"], pattern="{camera}/*")
    assert summary(one) == {(None, "ann", False, True)}
    (root / "list.csv").write_text("path,person\nann/c1_1.jpg,Ann Lee\nann/c1_2.jpg,\n")
    assert summary(list_files([root / "list.csv"])) == {
        ("Ann Lee", "c1", True, False),
        (None, "c1", True, False),
    }


@pytest.mark.parametrize(
    "folders", [("driveway", "garden"), ("person", "a", "b", "c"), ("0/1", "0/2", "24/3")]
)
def test_doubt_gives_no_person_and_says_so(tmp_path, caplog, folders):
    labelled.site(tmp_path, folders, cameras=[1])
    assert summary(list_files([tmp_path])) == {(None, "c1", False, False)}
    assert "No person is taken" in caplog.text and "--pattern" in caplog.text


def test_labels_can_be_insisted_on(tmp_path):
    labelled.site(tmp_path, ["Hall", "West"])
    assert {file.person for file in list_files([tmp_path], labels=True)} == {"Hall", "West"}
    with pytest.raises(ReidError, match="cannot tell who"):
        list_files([tmp_path / "Hall"], labels=True)


@pytest.mark.parametrize("pattern", ["{person}/c{camera}_{shot}.jpg", "{person}/cam{camera}/{shot}.jpg"])
def test_several_folders_can_be_people(tmp_path, pattern):
    labelled.site(tmp_path, ["ann", "bob", "lobby", "porch"], pattern)
    found = summary(list_files([tmp_path / "ann", tmp_path / "bob"]))
    assert found == {(person, camera, False, False) for person in ("ann", "bob") for camera in ("c1", "c12")}
    assert {file.person for file in list_files([tmp_path / "lobby", tmp_path / "porch"])} == {None}


def test_missing_labels_are_none():
    labels = ["ann", None, float("nan"), np.float32("nan"), np.datetime64("NaT"), 7.0, np.int64(7), "Nan"]
    assert per_image(labels, 8, "person") == ["ann", None, None, None, None, "7", "7", "Nan"]


def test_encoding_reads_cameras_from_names_and_reports_a_new_one_once(tmp_path, tiny_model, caplog):
    model = type(tiny_model)(tiny_model.files())
    offsets = np.random.default_rng(0).normal(size=(2, model.bits)).astype(np.float32)
    model.site = SiteCorrection(("c1",), offsets, np.ones_like(offsets))
    labelled.site(tmp_path, ["ann"], "cam{camera}/monday/{shot}.jpg")
    codes = model.encode(tmp_path)
    np.testing.assert_array_equal(codes, model.encode(tmp_path, camera=[1, 1, 12, 12]))
    assert (codes != model.encode(tmp_path, camera="")).any(axis=1).tolist() == [True, True, False, False]
    assert len(caplog.messages) == 1 and "not adapted to camera 'c12'" in caplog.text


def test_encoding_takes_bgr(tiny_model):
    pixels = labelled.pixels("ann")
    np.testing.assert_array_equal(tiny_model.embed(pixels[..., ::-1], bgr=True), tiny_model.embed(pixels))
    np.testing.assert_array_equal(tiny_model.encode(pixels[..., ::-1], bgr=True), tiny_model.encode(pixels))
