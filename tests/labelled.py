"""Small data sets in the documented layouts. A person is a colour, so any model can tell them apart."""

import io
import zlib

import h5py
import numpy as np
from PIL import Image


def pixels(person, shot=""):
    colours = np.random.default_rng(zlib.crc32(str(person).encode())).integers(20, 235, (8, 1, 3))
    noise = np.random.default_rng(zlib.crc32(str(shot).encode())).integers(-9, 9, (32, 16, 3))
    return (colours.repeat(4, axis=0) + noise).astype(np.uint8)


def write(root, people_by_name):
    for name, person in people_by_name.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels(person, name)).save(file := io.BytesIO(), "JPEG")
        (root / name).write_bytes(file.getvalue())
    return root


def site(
    root, people=("007", "Zoë Ng", "山田", "ann"), pattern="{person}/c{camera}_{shot}.jpg", cameras=(1, 12)
):
    shots = [{"person": p, "camera": c, "shot": s} for p in people for c in cameras for s in (1, 2)]
    return write(root, {pattern.format(**shot): shot["person"] for shot in shots})


def market(parent):
    root = parent / "Market-1501-v15.09.15"
    site(root, ["0002", "0007"], "bounding_box_train/{person}_c{camera}s1_000776_0{shot}.jpg", (1, 2))
    site(root, ["0001", "0003"], "query/{person}_c{camera}s1_001051_00.jpg", (1, 2))
    site(root, ["0001", "0003"], "gt_bbox/{person}_c{camera}s1_00105{shot}_00.jpg", (1, 2, 3))
    site(
        root,
        ["-1", "0000", "0001", "0003"],
        "bounding_box_test/{person}_c{camera}s1_00200{shot}_01.jpg.jpg",
        (1, 2),
    )
    (root / "query/Thumbs.db").write_bytes(b"litter")
    return root


def cuhk03_np(parent):
    for boxes in ("detected", "labeled"):
        root = parent / "cuhk03-np" / boxes
        site(root, ["0001", "0004"], "bounding_box_train/{person}_c{camera}_{shot}.png", (1, 2))
        site(root, ["0002", "0003"], "query/{person}_c{camera}_3.png", (1, 2))
        site(root, ["0002", "0003"], "bounding_box_test/{person}_c{camera}_{shot}.png", (1, 2))
    return parent / "cuhk03-np"


def cuhk03_mat(folder):
    """Pairs of 4 and 3 people, in columns 1, 2, 6 and 10, stored with reversed axes as MATLAB does."""
    folder.mkdir(exist_ok=True)
    with h5py.File(folder / "cuhk-03.mat", "w", userblock_size=512) as file:
        store = file.create_group("#refs#")

        def cell(array, dtype=None):
            return store.create_dataset(str(len(store)), data=np.array(array, dtype).T).ref

        def person(pair, row, boxes):
            empty = np.zeros(2, np.uint64)
            return [
                cell(pixels((pair, row), (c, boxes)) if c in (1, 2, 6, 10) else empty) for c in range(1, 11)
            ]

        for boxes in ("detected", "labeled"):
            pairs = [[person(pair, row + 1, boxes) for row in range(size)] for pair, size in ((1, 4), (2, 3))]
            file[boxes] = np.array([[cell(pair, h5py.ref_dtype) for pair in pairs]], h5py.ref_dtype)
        test_sets = [[1, 1], [1, 3], [2, 1]], [[1, 2], [2, 2], [2, 3]]
        file["testsets"] = np.array([[cell(people, float) for people in test_sets]], h5py.ref_dtype)
    return folder / "cuhk-03.mat"


def msmt17(root, train="train", test="test"):
    lists = {
        "train": (train, [0, 1]),
        "val": (train, [1]),
        "query": (test, [0, 1]),
        "gallery": (test, [0, 1]),
    }
    for shot, (role, (folder, people)) in enumerate(lists.items()):
        names = {
            f"{p:04d}/{p:04d}_{shot:03d}_{c:02d}_0303morning_0015_0.jpg": p for p in people for c in (1, 15)
        }
        write(root / folder, {name: (folder, person) for name, person in names.items()})
        (root / f"list_{role}.txt").write_text(
            "".join(f"{name} {person}\n" for name, person in names.items())
        )
    return root


def labels(records):
    return sorted((record.person, record.camera) for record in records)
