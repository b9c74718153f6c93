import shutil
import unicodedata
import zipfile
from collections import Counter

import labelled
import numpy as np
import pytest
from labelled import labels, site
from scipy.io import savemat

from reid_zoo.data.cameras import camera_name, find_cameras
from reid_zoo.data.cuhk03 import classic_split
from reid_zoo.data.images import read_image
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.records import census, people_of
from reid_zoo.errors import ReidError

SITE = sorted((person, camera) for person in ("007", "Zoë Ng", "山田", "ann") for camera in ("c1", "c12") * 2)


def sizes(dataset):
    return [len(records) for records in dataset.roles().values()]


@pytest.mark.parametrize(
    "pattern",
    [
        "{person}/c{camera}_{shot}.jpg",
        "{person}/shot {shot} Cam{camera}.JPG",
        "{person}/{shot}-camera_0{camera}.jpg.jpg",
        "{person}/cam{camera}/{shot}.png",
        "cam{camera}/{person}/{shot}.jpg",
        "cam{camera}/{person}_c{camera}_{shot}.jpg",
        "{person}_c{camera}s1_00{shot}_00.jpg",
        "export/crops/{person}/c{camera}_{shot}.jpg",
        "train/{person}/c{camera}_{shot}.jpg",
    ],
)
@pytest.mark.parametrize("zipped", [False, True])
def test_own_layouts_give_the_same_labels(tmp_path, pattern, zipped):
    root = labelled.site(tmp_path / "site", pattern=pattern)
    labelled.write(root, {"__MACOSX/x/a.jpg": 0, ".trash/a.jpg": 0})
    for image in list(root.rglob("*.*g")):
        for litter in ("Thumbs.db", ".DS_Store", f"._{image.name}"):
            (image.parent / litter).write_bytes(b"litter")
    dataset = open_dataset(shutil.make_archive(root, "zip", root) if zipped else root)
    assert (labels(dataset.train), dataset.query, dataset.gallery) == (SITE, (), ())
    assert dataset.name == ("crops" if "crops" in pattern else "site")
    assert read_image(dataset.train[0].source).shape == (32, 16, 3)


def test_links_and_decomposed_accents(tmp_path):
    root = labelled.site(tmp_path / "site")
    (root / "Zoë Ng").rename(tmp_path / "elsewhere")
    (root / unicodedata.normalize("NFD", "Zoë Ng")).symlink_to(tmp_path / "elsewhere")
    (root / "ann/circle").symlink_to(root)
    assert labels(open_dataset(root).train) == SITE


@pytest.mark.parametrize(
    ("pattern", "people", "cameras"),
    [
        ("{person}/{camera}{shot}.jpg", ["a", "val", "b"], {None}),
        ("{person}/{camera}{shot}.jpg", ["Val", "Test", "b"], {None}),
        ("{person}/c{camera}_{shot}.jpg", ["C1", "C2"], {"c1", "c12"}),
        ("{person}/door {camera}/{shot}.jpg", ["a", "b", "c"], {"door 1", "door 12"}),
        ("{person}/clip {person}{camera}/{shot}.jpg", ["a", "b"], {None}),
        ("{person}/{camera}{shot}.jpg", ["person_a", "PersonB"], {None}),
        ("{person}/{camera}/{shot}.jpg", ["a", "b", "c"], {"c1", "c12"}),
        ("{person}/IMG_202605{camera:02d}_{shot}.jpg", ["Jo Hall", "Ann", "Cami"], {None}),
        ("{person}/frame_{camera}_{shot}.jpg", ["201001", "201002", "person 3"], {None}),
        ("{person}/0{shot}7_c{camera}.jpg", ["track_1", "track_2"], {"c1", "c12"}),
        ("{person}/0e984725-c51{shot}-4bf4-9960-e1c80e27aba0.jpg", ["a", "b"], {None}),
        ("{person}/DSC{camera}_pic{shot}.jpg", ["0000", "0001"], {None}),
    ],
)
def test_names_that_could_mislead(tmp_path, pattern, people, cameras):
    records = open_dataset(labelled.site(tmp_path, people, pattern)).train
    assert (set(people_of(records)), {record.camera for record in records}) == (set(people), cameras)


def test_a_folder_of_several_data_sets_is_refused(tmp_path):
    labelled.market(tmp_path), labelled.cuhk03_np(tmp_path)
    with pytest.raises(ReidError, match="give one data set's own folder"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("x.zip", "not a zip"),
        ("cuhk-03.mat", "damaged"),
        ("x.jpg", "not labelled data"),
        ("gone", "not exist"),
    ],
)
def test_other_files_are_refused(tmp_path, name, message):
    if name != "gone":
        (tmp_path / name).write_text("text")
    with pytest.raises(ReidError, match=message):
        open_dataset(tmp_path / name)


def test_a_stray_image_is_left_out_aloud(tmp_path, caplog):
    labelled.site(tmp_path / "export/crops")
    labelled.write(tmp_path, {"cover.png": 0, "export/crops/overview.png": 0})
    assert labels(open_dataset(tmp_path).train) == SITE
    assert "cover.png" in caplog.text and "overview.png" in caplog.text


@pytest.mark.parametrize("how", ["folder", "parent", "zip"])
def test_market(tmp_path, how, caplog):
    root = labelled.market(tmp_path / "in")
    labelled.write(root, {"images/0000_c1s1_000001_01.jpg": 0})
    paths = {
        "folder": root,
        "parent": root.parent,
        "zip": shutil.make_archive(tmp_path / "m", "zip", root.parent),
    }
    dataset = open_dataset(paths[how])
    assert (dataset.name, sizes(dataset), dataset.junk) == ("market1501", [8, 4, 12], 4)
    assert Counter(people_of(dataset.gallery)) == {"0000": 4, "0001": 4, "0003": 4}
    assert len(dataset.hand_drawn()) == 12
    assert "8 train images, not 12936" in caplog.text


def test_parts_of_market(tmp_path):
    root = labelled.market(tmp_path)
    assert set(people_of(open_dataset(root / "bounding_box_test").train)) == {"0001", "0003"}
    for folder in ("query", "bounding_box_test"):
        shutil.rmtree(root / folder)
    for path in (root, root / "bounding_box_train"):
        assert (open_dataset(path).name, sizes(open_dataset(path))) == ("market1501", [8, 0, 0])


def test_own_images_with_markets_names_are_not_market(tmp_path):
    for folder in ("bounding_box_train", "query", "bounding_box_test"):
        labelled.site(tmp_path / "shop" / folder, ["0002", "0007"], "{person}_c{camera}s1_001051_0{shot}.jpg")
    assert (open_dataset(tmp_path).name, sizes(open_dataset(tmp_path))) == ("shop", [8, 8, 8])


def test_train_and_val_folders_are_not_people(tmp_path):
    labelled.site(tmp_path / "train"), labelled.site(tmp_path / "val", ["x", "y"])
    dataset = open_dataset(tmp_path)
    assert (labels(dataset.train), set(people_of(dataset.gallery))) == (SITE, {"x", "y"})


def test_cuhk03_folders(tmp_path):
    root = labelled.cuhk03_np(tmp_path)
    opened = open_dataset(root), open_dataset(root, "labeled"), open_dataset(root / "labeled")
    assert [dataset.variant for dataset in opened] == ["detected", "labeled", "labeled"]
    assert {(dataset.name, *sizes(dataset)) for dataset in opened} == {("cuhk03-np", 8, 4, 8)}
    with pytest.raises(ReidError, match="does not hold CUHK03's detected"):
        open_dataset(root / "labeled", "detected")


def test_cuhk03_mat(tmp_path):
    labelled.cuhk03_mat(tmp_path / "cuhk03_release")
    dataset = open_dataset(tmp_path, "labeled")
    assert dataset.test_sets == ({"0001", "0003", "0005"}, {"0002", "0006", "0007"})
    assert (dataset.name, sizes(dataset)) == ("cuhk03", [16, 0, 12])
    last = dataset.gallery[-1]
    assert (last.name, last.person, last.camera) == ("2_001_2_10", "0005", "c2")
    np.testing.assert_array_equal(read_image(last.source), labelled.pixels((2, 1), (10, "labeled")))
    assert set(people_of(classic_split(dataset, 2).train)) == {"0001", "0003", "0004", "0005"}


def test_cuhk03_mat_by_the_lists_of_the_new_protocol(tmp_path):
    names = np.array([["1_001_1_01.png"], ["2_003_1_02.png"], ["2_003_2_06.png"]], object)
    lists = tmp_path / "cuhk03_new_protocol_config_detected.mat"
    savemat(lists, {"filelist": names, "train_idx": [[1]], "query_idx": [[3]], "gallery_idx": [[2]]})
    with pytest.raises(ReidError, match=r"put cuhk-03\.mat beside it"):
        open_dataset(lists)
    labelled.cuhk03_mat(tmp_path)
    found = [labels(records) for records in open_dataset(lists).roles().values()]
    assert found == [[("0001", "c1")], [("0007", "c2")], [("0007", "c1")]]


@pytest.mark.parametrize(("version", "folders"), [("V1", ()), ("V2", ("mask_train_v2", "mask_test_v2"))])
def test_msmt17(tmp_path, version, folders):
    root = labelled.msmt17(tmp_path / f"MSMT17_{version}", *folders)
    dataset = open_dataset(tmp_path)
    assert (dataset.name, dataset.variant, sizes(dataset)) == ("msmt17", version, [6, 4, 4])
    assert labels(dataset.query)[:2] == [("test-0000", "c1"), ("test-0000", "c15")]
    assert set(people_of(dataset.train)) == {"train-0000", "train-0001"}
    (root / "list_val.txt").write_text("\nnonsense\n")
    with pytest.raises(ReidError, match=r"list_val\.txt, line 2"):
        open_dataset(root)


def test_pku(pku):
    assert census(open_dataset(pku).train) == {"images": 1184, "people": 74, "cameras": 2}


def test_cameras_of_unlabelled_images(tmp_path):
    root = tmp_path / "cam9" / "crops"
    names = ["a_c12_3.jpg", "Cam 2/monday/a.jpg", "cam1/a_c3.jpg", "a.jpg"]
    assert find_cameras([root / name for name in names], root) == ["c12", "c2", "c3", None]
    assert {camera_name(label) for label in (1, "01", "C1", "cam_1", "Camera 1")} == {"c1"}
    assert camera_name("c1 north") == "c1 north"


def test_a_zip_file_whose_names_start_with_a_dot_and_a_slash(tmp_path):
    root = site(tmp_path / "site")
    with zipfile.ZipFile(tmp_path / "site.zip", "w") as archive:
        archive.writestr("./", b"")
        for file in root.rglob("*.jpg"):
            archive.writestr(f"./{file.relative_to(root)}", file.read_bytes())
    assert labels(open_dataset(tmp_path / "site.zip").train) == labels(open_dataset(root).train)
