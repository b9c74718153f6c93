from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest
from sites import random_codes

from reid_zoo import Gallery, ReidError
from reid_zoo.data.drawn import draw_people
from reid_zoo.gallery.indexing import IndexReport


@pytest.fixture
def gallery(place, tiny_model):
    return Gallery(place, tiny_model)


@pytest.fixture
def crops(tmp_path):
    return draw_people(tmp_path / "people", people=3, images=2)


def test_erased_pictures_stay_out_wherever_they_move_until_they_are_asked_for(gallery, crops, tmp_path):
    gallery.add(crops[2], "bob")
    gallery.index(tmp_path / "people")
    assert gallery.remove(person=["p001", "bob"]) == 3
    moved = (tmp_path / "people").rename(tmp_path / "moved")
    assert gallery.index(moved) == IndexReport(updated=3, erased=3)
    assert gallery.index(moved, restore=True) == IndexReport(added=3, unchanged=3)


def test_removal_by_age_counts_from_the_adding_where_there_is_no_time(gallery):
    now = datetime.now(UTC)
    gallery.add_codes(
        random_codes(3), gallery.fingerprint, time=[now - timedelta(40), now - timedelta(5), None]
    )
    assert (
        gallery.remove(older_than=timedelta(30), dry_run=True)
        == gallery.remove(older_than=timedelta(30))
        == 1
    )
    assert gallery.remove(person=[]) == gallery.remove(ids=[1, 99]) == gallery.remove(person="nobody") == 0
    assert gallery.remove(older_than=timedelta(0)) == 2


@pytest.mark.parametrize(
    "before", ["2020-06-01", "20200601", "2020-06-01 14:30+02:00", date(2020, 6, 1), "1591000000", 1.591e9]
)
def test_clear_times_are_accepted(gallery, before):
    gallery.add_codes(random_codes(2), gallery.fingerprint, time=["2020-05-01", "2020-07-01"])
    assert gallery.remove(before=before) == 1


@pytest.mark.parametrize(
    "request_",
    [
        {},
        *(
            {"before": text}
            for text in ("202605311430", "2026053114", "20260531143000", "2026-05-31+02:00", "")
        ),
        *({"before": text} for text in ("31/05/2026", "2026", "1780000000000", "9999999999")),
        *({"before": number} for number in (202605311430, 20260531, 1.78e12, np.nan, True)),
        {"older_than": 30},
        {"ids": [False, True]},
        {"ids": np.array([True, True])},
        {"ids": np.array([0, 1])},
        {"ids": True},
        {"ids": "1"},
        {"person": [True, False]},
        {"person": ["ann", "Bob"]},
        {"person": ["ann", None]},
    ],
    ids=str,
)
def test_an_ambiguous_request_erases_nothing(gallery, request_):
    gallery.add_codes(random_codes(2), gallery.fingerprint, ["ann", "bob"], time=5)
    with pytest.raises(ReidError):
        gallery.remove(**request_)
    assert len(gallery) == 2
