"""Known layouts are read, patterns read any other, and doubt is refused."""

import logging
import re
import shutil
from itertools import product

import labelled
import pytest

from reid_zoo.data.cameras import find_cameras
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.patterns import Pattern
from reid_zoo.data.records import people_of
from reid_zoo.errors import ReidError


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def build(root, template):
    """Ten people, two cameras and two shots; returns each file's person and camera."""
    truth = {}
    for p, c, n in product(range(1, 11), (1, 2), (1, 2)):
        words = {"ab": "ab"[c - 1], "AB": "AB"[c - 1], "place": ("driveway", "porch")[c - 1]}
        words |= {"town": ("paris", "oslo")[p % 2], "part": ("partial", "whole")[c - 1]}
        words |= {"side": "train" if p < 4 else "test", "angle": 45 * n, "shot": 2 * c + n - 2}
        name = template.format(p=p, c=c, n=n, name=f"{'bdfgjklmns'[p - 1]}ina", **words)
        truth[touch(root, name) / name] = p, c
    return truth


def assert_read(dataset, truth):
    """The same images go together, whatever their labels are called."""
    found = {record.source: (record.person, record.camera) for record in dataset.records}
    assert found.keys() == truth.keys()
    for column in (0, 1):
        pairs = {(found[file][column], truth[file][column]) for file in truth}
        assert len(pairs) == len(dict(pairs)) == len({right for _, right in pairs})


@pytest.mark.parametrize(
    "template",
    [
        "bbox_{side}/{p:04d}/{p:04d}C{c}T0001F00{n}.jpg",
        "{side}/{p:04d}/{p:04d}_00{n}_0{c}_0303morning_0015_0.jpg",
        "{side}_split/{p:04d}/00{p}{c}/{p:04d}_C{c}_F000{n}_X30823.jpg",
        "{side}/{p:03d}_{n}_c{c}_01583{n}.png",
        "{p:04d}_{c}_2500{n}_107_32_106_221.jpeg",
        "prid_2011/multi_shot/cam_{ab}/person_{p:04d}/000{n}.png",
        "VIPeR/cam_{ab}/{p:03d}_{angle}.bmp",
        "campus/{p:04d}00{shot}.png",
        "P1/cam{c}/{p:03d}_0000{n}.png",
        "images_detected/1_{p:03d}_{c}_0{n}.png",
        "rgb/train/{p:03d}/{AB}_cropped_rgb00{n}.jpg",
        "rgb/test/{AB}/{p:03d}/cropped_rgb00{n}.jpg",
        "{part}_body_images/{p:03d}_00{n}.jpg",
        "{part}_body_images/{p:03d}/{p:03d}_0{n}.tif",
        "batch_{n}/{p:04d}_c{c}s1_00100{n}_00.jpg",
        "{name}/{p:04d}_c{c}s1_00100{n}_00.jpg",
        "cam{AB}/{name}/{n}.jpg",
        "{name}/{place}/{n}.jpg",
        "{name}/2026-05-0{n}/c{c}.jpg",
        "{name}_cam_{ab}_{n}.jpg",
    ],
)
def test_known_and_plain_layouts_need_no_flag(tmp_path, template):
    truth = build(tmp_path, template)
    assert_read(open_dataset(tmp_path), truth)
    assert len(set(find_cameras(truth, tmp_path))) == (1 if "place" in template else 2)


@pytest.mark.parametrize(
    "template",
    [
        "{place}/{name}/{n}.jpg",
        "{place}/{name}_{n}.jpg",
        "{AB}/{p:03d}_00{n}.jpg",
        "{p:03d}_0{c}_{n}.png",
        "{p:08d}_0{c}_000{n}.jpg",
        "{p:07d}_MOT17-0{c}-FRCNN_000000{n}_acc_data.bmp",
        "{p:06d}_s0{n}_c0{c}_f000264.jpg",
        "{side}/{p:04d}-0{c}-01-0{n}.jpg",
        "{p:03d}/{p:03d}_{c}_{n}.jpg",
        "{name}/{place}_{n}.jpg",
        "{name}/ch0{c}_{n}.jpg",
        "{town}/cam{c}/{p}/{n}.jpg",
        "{town}/{name}_c{c}_{n}.jpg",
    ],
)
def test_doubt_is_refused_with_a_pattern_that_reads_it(tmp_path, template):
    truth = build(tmp_path, template)
    with pytest.raises(ReidError, match="cannot tell") as refusal:
        open_dataset(tmp_path)
    assert_read(open_dataset(tmp_path, pattern=re.search('--pattern "(.*?)"', str(refusal.value))[1]), truth)


@pytest.mark.parametrize(
    "template",
    [
        "{place}/{p}{n}.jpg",
        "cam_{ab}/{p}{n}.jpg",
        "2026/05/1{c}/{p}{n}.jpg",
        "2026053{n}_1200_c{c}_{p}.jpg",
        "{town}/person/{p}{c}{n}.jpg",
        "{c}/{p}{c}/{n}.jpg",
        "{p}{c}{n}_c{c}.jpg",
        "{name}_c{c}/{n}.jpg",
    ],
)
def test_folders_and_names_that_are_no_people_are_refused(tmp_path, template):
    build(tmp_path, template)
    with pytest.raises(ReidError, match=r"cannot tell who is in .*--pattern"):
        open_dataset(tmp_path)


def test_numbers_that_repeat_for_other_people_are_kept_apart(tmp_path):
    names = [f"cam_{view}/person_{number}.png" for view in "ab" for number in ("0200", "0201")]
    touch(tmp_path / "prid", *(f"single_shot/{name}" for name in names))
    assert len(set(people_of(open_dataset(tmp_path / "prid").train))) == 3
    for side in ("train", "test"):
        touch(tmp_path / "a", f"{side}/0000/0000_000_01_0303morning_0015_0.jpg")
        touch(tmp_path / "MSMT17", *(f"bounding_box_{side}/000{p}_c{c}_0000.jpg" for p in "01" for c in "12"))
    for folder in ("a", "MSMT17"):
        dataset = open_dataset(tmp_path / folder)
        assert (dataset.train[0].person, dataset.gallery[0].person) == ("train-0000", "test-0000")


def test_names_of_nobody_are_no_people(tmp_path, caplog):
    touch(tmp_path / "own", *(f"{name}/1.jpg" for name in ("ann", "Nan", "Unknown", "-1", "-2", "0")))
    assert people_of(open_dataset(tmp_path / "own").train) == ["0", "Nan", "ann"]
    assert "Unknown/1.jpg" in caplog.text
    touch(tmp_path / "mars", *(f"{p}/{p}C1T0001F001.jpg" for p in ("00-1", "0000", "0002")))
    assert people_of(open_dataset(tmp_path / "mars").train) == ["0002"]


@pytest.mark.parametrize(
    ("pattern", "path", "fields"),
    [
        ("{camera}/{person}_*", "lobby/ann_1_2.jpg", {"camera": "lobby", "person": "ann"}),
        ("*_{person}", "a_b_7.jpg", {"person": "7"}),
        ("{person}_C{camera}_*.JPG", "ann_lee_c2_1.jpg", {"person": "ann_lee", "camera": "2"}),
        ("**/{person}/*", "a/b/ann/1.jpg", {"person": "ann"}),
        ("{person}/**", "ann/a/b/1.jpg", {"person": "ann"}),
        ("{person:4}{camera:2}*", "001702003.png", {"person": "0017", "camera": "02"}),
        (".\\{person}\\(*)", "ann/(1).jpg", {"person": "ann"}),
        ("{person}/{person}_*", "ann/bob_1.jpg", None),
        ("{person}/*", "a/ann/1.jpg", None),
        ("{person}/*.png", "ann/1.jpg", None),
        ("**/a/" * 30 + "*a" * 30 + "{person:1}b", "a/" * 200 + "a" * 200 + ".jpg", None),
    ],
    ids=lambda value: str(value)[:24],
)
def test_patterns(pattern, path, fields):
    assert Pattern(pattern).match(path) == fields


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{id}/*", "its fields are"),
        ("{person}{camera}/*", "where a field ends"),
        ("{camera}/*", "has no {person}"),
        ("*/*/{person}/*", "fits no image"),
        ("{split}/{person}_*", "the pattern's split is '007'"),
    ],
)
def test_a_wrong_pattern_names_the_cause(tmp_path, pattern, message):
    with pytest.raises(ReidError, match=message):
        open_dataset(labelled.site(tmp_path), pattern=pattern)


def test_a_pattern_reads_splits_in_a_zip_and_the_reading_is_logged(tmp_path, caplog):
    touch(tmp_path / "in/site", "Train/1/ann.jpg", "probe/1/bob.jpg", "test/2/bob.jpg", "cover.jpg")
    archive = shutil.make_archive(tmp_path / "site", "zip", tmp_path / "in")
    with caplog.at_level(logging.INFO):
        dataset = open_dataset(archive, pattern="{split}/{camera}/{person}")
    found = [labelled.labels(records) for records in dataset.roles().values()]
    assert found == [[("ann", "c1")], [("bob", "c1")], [("bob", "c2")]]
    assert "cover.jpg" in caplog.text
    assert "2 people under 2 cameras; 'Train/1/ann.jpg' has person 'ann'" in caplog.text
