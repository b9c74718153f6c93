"""A model's training people are noticed however the data is listed."""

from dataclasses import replace

import labelled
import numpy as np
import pytest

from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.provenance import MARKET_CHECKSUMS, market_checksums, trained_people, training_entry
from reid_zoo.data.records import Dataset, Record

CARD = {
    "trained_on": [
        {"dataset": "market1501", "people": ["0002", "0007", "0010"]},
        {"dataset": "cuhk03-np", "people": ["0004", "0845"]},
        {"dataset": "msmt17", "people": ["train-0000"]},
    ]
}


def listing(*paths):
    return Dataset("list", tuple(Record(str(at), None, path, path) for at, path in enumerate(paths)))


@pytest.mark.parametrize(
    ("paths", "seen"),
    [
        ([f"x/{p}_c1s1_000451_03.jpg" for p in ("0002", "0007", "0010")], {"0", "1", "2"}),
        ([f"x/{p}_c1s1_000451_03.jpg" for p in ("0001", "0002", "0003")], set()),
        ([f"Market-1501/x/{p}_c1s1_000451_03.jpg" for p in ("0001", "0002", "0003")], {"1"}),
        (["cuhk03/0003_c1_1.png", "cuhk03/0004_c1_1.png", "cuhk03/2_002_1_01.png"], {"1", "2"}),
        (["shop/0003_c1_1.png", "shop/0004_c1_1.png"], set()),
        ([f"{side}/0000/0000_000_01_0303morning_0015_0.jpg" for side in ("train", "test")], {"0"}),
    ],
)
def test_a_benchmark_is_known_by_its_paths_and_own_images_are_not(paths, seen):
    assert trained_people(CARD, listing(*paths)) == seen


def test_market_is_known_by_content(market):
    dataset = open_dataset(market)
    np.testing.assert_array_equal(np.load(MARKET_CHECKSUMS), market_checksums(dataset.train))
    renamed = Record("ann", None, "1.jpg", dataset.train[3].encoded())
    stranger = Record("0002", None, "2.jpg", dataset.query[0].encoded())
    assert trained_people(CARD, Dataset("mine", (renamed, stranger))) == {"ann"}
    own = {"trained_on": [training_entry(Dataset("mine", ()), [renamed])]}
    assert trained_people(own, replace(dataset, train=dataset.train[:99], query=(), gallery=())) == {"0002"}


def test_own_data_is_known_after_it_is_cut_down_and_relabelled(tmp_path):
    site = open_dataset(labelled.site(tmp_path / "site"))
    entry = training_entry(site, site.train[:4])
    cut = [replace(record, person=f"p{record.person}") for record in site.train[1::4]]
    moved = tuple(replace(record, source=record.encoded()) for record in cut)
    assert trained_people({"trained_on": [entry]}, Dataset("x", moved)) == {"p007"}
    # A card may hold no checksum of these images; their folders still tell.
    assert trained_people({"trained_on": [entry | {"checksums": []}]}, Dataset("x", tuple(cut))) == {"p007"}
