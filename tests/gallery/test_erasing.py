import hashlib
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest
from sites import Mirror, random_codes

from reid_zoo import Gallery, ReidError
from reid_zoo.data.drawn import draw_people
from reid_zoo.gallery.indexing import IndexReport


@pytest.fixture
def gallery(tmp_path, tiny_model):
    return Gallery(tmp_path / "site/g", tiny_model)


@pytest.fixture
def crops(tmp_path):
    return draw_people(tmp_path / "people", people=3, images=2)


def test_what_is_removed_is_gone_from_the_files(gallery, crops):
    codes = random_codes(20_000)  # enough page splits that SQLite's secure_delete alone leaves names behind
    order = np.random.default_rng(0).permutation(len(codes))
    names = [f"{'public' if n % 2 else 'SECRET'}-{n}" for n in order]
    secret = [name for name in names if name.startswith("SECRET")]
    gallery.add_codes(codes, gallery.fingerprint, names, source=names)
    Gallery(gallery.path, keep_crops=True).add(crops[0], "SECRET once", "SECRET camera")
    gallery.label(secret[0], people="SECRET once")
    assert sum(gallery.remove(person=secret[start::4]) for start in range(4)) == 10_001
    assert list(gallery.path.parent.iterdir()) == [gallery.path]
    content, picture = gallery.path.read_bytes(), crops[0].read_bytes()
    for trace in (b"SECRET", picture[700:760], hashlib.sha256(picture).digest()[:8], crops[0].name.encode()):
        assert trace not in content
    assert [code.tobytes() in content for code in codes[:250]] == [n % 2 == 1 for n in order[:250]]
    assert [entry.source for entry in gallery.entries()] == [n for n in names if n.startswith("public")]


def test_codes_details_and_crops_lie_only_in_pages_that_sqlite_never_copies(gallery, crops):
    gallery.keep_crops, chance = True, np.random.default_rng(0)
    for count in chance.integers(1, 400, 12):
        gallery.add_codes(np.full((count, 32), ord("~"), np.uint8), gallery.fingerprint, source="~" * count)
        gallery.add(crops[0].read_bytes() + b"~" * 99 * count)
        gallery.remove(chance.integers(1, len(gallery), 40))
    with closing(sqlite3.connect(gallery.path)) as db:
        if ("ENABLE_DBSTAT_VTAB",) not in db.execute("PRAGMA compile_options").fetchall():
            pytest.skip("this SQLite cannot list its pages")
        tree = db.execute(
            "SELECT pgoffset, pgsize FROM dbstat WHERE pagetype != 'overflow' AND name != 'model'"
        )
        content = gallery.path.read_bytes()
        assert b"~" * 4 in content
        assert not [start for start, size in tree if b"~" * 4 in content[start : start + size]]


def test_erasing_writes_only_the_pages_of_its_entries_and_their_room_is_used_again(gallery):
    gallery.add_codes(random_codes(50_000), gallery.fingerprint, np.arange(50_000) // 100)
    before = np.fromfile(gallery.path, np.uint8)
    assert gallery.remove(person=250) == 100
    assert np.mean(np.fromfile(gallery.path, np.uint8)[: len(before)] != before) < 0.02
    gallery.remove(range(1, 20_001))
    gallery.add_codes(random_codes(15_000), gallery.fingerprint)
    assert gallery.path.stat().st_size <= len(before)


def test_reencoding_leaves_no_former_code(gallery, crops, tiny_model):
    gallery.add(crops)
    gallery.reencode(Mirror(tiny_model))
    assert not [code for code in tiny_model.encode(crops) if code.tobytes() in gallery.path.read_bytes()]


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
