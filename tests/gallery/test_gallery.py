import csv
import os
import shutil
import sqlite3
import stat
from contextlib import closing
from datetime import UTC, datetime, timedelta

import faiss
import numpy as np
import pytest
from PIL import Image
from sites import TINY, Mirror, bit_distances, crowd, random_codes

from reid_zoo import Gallery, ImageError, ReidError
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.images import read_image
from reid_zoo.gallery import scanning
from reid_zoo.retrieval.frames import encode_track


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    return draw_people(tmp_path_factory.mktemp("drawn"), people=4, images=3)


@pytest.fixture
def gallery(tmp_path, tiny_model):
    return Gallery(tmp_path / "site.gallery", tiny_model)


def test_an_entry_comes_back_with_its_labels(gallery, crops):
    when = datetime(2026, 5, 31, 14, 30, tzinfo=UTC)
    assert gallery.add(crops[0], "Zoë O'Neil", "lobby", time=when, box=(1, 2, 30, 80)) == [1]
    assert gallery.add(read_image(crops[5]), source="door.mp4#12") == [2]
    first, second = Gallery(gallery.path).search(crops[0])[0]
    assert (first.person, first.camera, first.time, first.box) == (
        "Zoë O'Neil",
        "lobby",
        when,
        (1, 2, 30, 80),
    )
    assert (first.distance, first.source) == (0, str(crops[0]))
    assert (second.person, second.time, second.source) == (None, None, "door.mp4#12")


def test_an_empty_gallery_finds_nothing(gallery, crops):
    assert (len(gallery), gallery.add([]), gallery.search(crops[:2])) == (0, [], [[], []])


@pytest.mark.parametrize(
    "mistake",
    [
        {"person": ["a"]},
        {"time": "yesterday"},
        {"time": [1]},
        {"box": [(0, 0, 5, 5)]},
        {"time": float("inf")},
    ],
)
def test_wrong_labels_add_nothing(gallery, crops, mistake):
    with pytest.raises(ReidError):
        gallery.add(crops[:2], **mistake)
    assert len(gallery) == 0


def test_one_bad_image_adds_nothing(gallery, crops):
    with pytest.raises(ImageError, match="image 2"):
        gallery.add([*crops[:2], b"no image"], person="ann")
    assert (len(gallery), gallery.people()) == (0, [])


@pytest.mark.parametrize("way", ["file", "file, for many queries", "memory"])
@pytest.mark.parametrize("per_person", [False, True])
def test_filters_apply_before_the_top_k(gallery, way, per_person, monkeypatch):
    monkeypatch.setattr(scanning, "_SLAB_CHUNKS", 2)
    if way == "file, for many queries":
        monkeypatch.setattr(scanning, "_WORTH_INDEXING", -1)
    codes, people = crowd(12, 100)
    number = np.arange(len(codes))
    names = [None if n % 97 == 0 else f"p{person}" for n, person in enumerate(people)]
    gallery.add_codes(codes, gallery.fingerprint, names, [f"cam{n % 3}" for n in number], time=number)
    cases = [
        ({}, number >= 0),
        ({"cameras": ["c1", 2]}, number % 3 > 0),
        ({"people": "p7", "since": 750}, (people == 7) & (number % 97 > 0) & (number >= 750)),
        ({"since": 10, "until": "1970-01-01T00:00:13Z"}, (number >= 10) & (number < 13)),
        ({"people": ["nobody"]}, number < 0),
        ({"cameras": []}, number < 0),
    ]
    for filters, mask in cases:
        gallery.preload() if way == "memory" else gallery.close()
        results = gallery.search_codes(codes[[1, 555]], 5, per_person=per_person, **filters)
        for matches, distances in zip(results, bit_distances(codes[[1, 555]], codes), strict=True):
            best = {}
            for distance, n in sorted(zip(distances[mask], number[mask], strict=True)):
                best.setdefault(names[n] if per_person and names[n] else n, (distance, n + 1))
            assert [(match.distance, match.id) for match in matches] == list(best.values())[:5]


@pytest.mark.parametrize("how", ["mean", "max"])
def test_several_images_pool_into_one_query(gallery, crops, tiny_model, how):
    gallery.add(crops)
    code = np.packbits(getattr(tiny_model.embed(crops[:3]), how)(axis=0) > 0)[None]
    assert (encode_track(tiny_model, crops[:3], how) == code).all()
    assert gallery.search(crops[:3], pool=how) == gallery.search_codes(code)


def test_an_open_gallery_follows_the_changes_of_another(gallery):
    codes, other = random_codes(700), Gallery(gallery.path)
    gallery.preload()

    def nearest(n):
        return gallery.search_codes(codes[n], 1)[0][0]

    for start in range(0, 700, 100):
        other.add_codes(codes[start : start + 100], other.fingerprint, person=f"p{start}")
        assert nearest(start + 99).id == start + 100
    other.remove(ids=range(200, 701))
    assert nearest(650).distance > 0
    assert other.add_codes(codes[650], other.fingerprint) == [701]
    assert nearest(650).id == 701
    assert other.label("ann", people="p0") == 100
    assert (nearest(3).person, gallery.people()) == ("ann", ["ann", "p100"])


def test_it_keeps_working_without_the_model_s_folder(tmp_path, crops, tiny_model):
    shutil.copytree(TINY, tmp_path / "model")
    Gallery(tmp_path / "g", tmp_path / "model").add(crops)
    shutil.rmtree(tmp_path / "model")
    assert Gallery(tmp_path / "g", tiny_model.name).search(crops[3])[0][0].id == 4


def test_a_served_model_must_be_given_again_and_gets_the_cameras(tmp_path, crops, tiny_model):
    served = Mirror(tiny_model)
    Gallery(tmp_path / "g", served).add(crops[:2], camera=["a", "b"])
    with pytest.raises(ReidError, match="give that model again"):
        Gallery(tmp_path / "g").search(crops[0])
    again = Gallery(tmp_path / "g", served)
    assert again.search(crops[1], camera="c")[0][0].id == 2
    again.identify(crops[0], camera="d")
    again.index(crops[2])
    assert served.cameras_seen == ["a", "b", "c", "d", "c3"]


def test_other_models_formats_and_files_are_refused_untouched(gallery, tmp_path, crops, tiny_model):
    newer = shutil.copy(gallery.path, tmp_path / "newer")
    for path, statement in ((newer, "PRAGMA user_version = 2"), (tmp_path / "other", "CREATE TABLE t (x)")):
        with closing(sqlite3.connect(path)) as db:
            db.execute(statement)
    (tmp_path / "cut").write_bytes(gallery.path.read_bytes()[:20_000])
    cases = {
        gallery.path: "holds codes of tiny",
        newer: "format 2",
        tmp_path / "other": "no gallery",
        crops[0]: "no gallery",
        tmp_path / "cut": "damaged",
    }
    for path, message in cases.items():
        before = path.read_bytes(), path.stat().st_mode
        with pytest.raises(ReidError, match=message):
            Gallery(path, Mirror(tiny_model))
        assert (path.read_bytes(), path.stat().st_mode) == before
    with pytest.raises(ReidError, match="holds codes of tiny"):
        gallery.add_codes(random_codes(1), "another")


def test_a_failed_opening_leaves_no_file(tmp_path):
    for options in ({"model": "no such model"}, {"create": False}):
        with pytest.raises(ReidError):
            Gallery(tmp_path / "g", **options)
    assert not list(tmp_path.iterdir())


def test_pixels_are_stored_only_on_request(gallery, crops):
    gallery.add(crops[0].read_bytes(), source=str(crops[1]))
    assert gallery.picture(1) is None  # and a source that is mere text is never opened
    assert crops[0].read_bytes()[700:760] not in gallery.path.read_bytes()
    Gallery(gallery.path, keep_crops=True).add(read_image(crops[0]))
    assert (read_image(gallery.picture(2)) == read_image(crops[0])).all()


def test_what_is_removed_is_gone_from_the_files(gallery, crops):
    codes = random_codes(20_000)  # enough page splits that SQLite's secure_delete alone leaves names behind
    order = np.random.default_rng(0).permutation(len(codes))
    names = [f"{'public' if n % 2 else 'SECRET'}-{n}" for n in order]
    secret = [name for name in names if name.startswith("SECRET")]
    gallery.add_codes(codes, gallery.fingerprint, names, source=names)
    Gallery(gallery.path, keep_crops=True).add(crops[0], secret[0], "SECRET camera")
    assert gallery.remove(person=secret) == 10_001
    assert list(gallery.path.parent.iterdir()) == [gallery.path]
    content = gallery.path.read_bytes()
    assert b"SECRET" not in content
    assert crops[0].read_bytes()[700:760] not in content
    assert [code.tobytes() in content for code in codes[:300]] == [n % 2 == 1 for n in order[:300]]


def test_removal_by_age_counts_from_the_adding_where_there_is_no_time(gallery):
    now = datetime.now(UTC)
    gallery.add_codes(
        random_codes(3), gallery.fingerprint, time=[now - timedelta(40), now - timedelta(5), None]
    )
    assert gallery.remove(older_than=timedelta(30)) == 1
    assert gallery.remove(person=[]) == gallery.remove(ids=[1, 99]) == 0
    with pytest.raises(ReidError, match="say which"):
        gallery.remove()
    assert gallery.remove(older_than=timedelta(0)) == 2


def test_reencoding_keeps_ids_and_labels(gallery, crops, tiny_model, tmp_path):
    frame = np.concatenate([read_image(crop) for crop in crops[2:4]], axis=1)
    Image.fromarray(frame).save(tmp_path / "frame.png")
    gallery.add(crops[0], "ann", "c1", time=5)
    Gallery(gallery.path, keep_crops=True).add(read_image(crops[1]), "bob")
    gallery.add_frame(tmp_path / "frame.png", [(0, 0, 64, 128), (64, 0, 128, 128)], ["cy", "di"])
    before, other, new = gallery.entries(), Gallery(gallery.path), Mirror(tiny_model)
    assert gallery.reencode(new) == []
    assert gallery.entries() == before
    assert new.cameras_seen == ["c1", None, None, None]
    assert [(m[0].id, m[0].distance) for m in gallery.search(crops[:4])] == [(1, 0), (2, 0), (3, 0), (4, 0)]
    with pytest.raises(ReidError, match="open it again"):
        other.add_codes(random_codes(1), tiny_model.fingerprint)


def test_reencoding_names_what_it_cannot_encode(gallery, crops, tiny_model, tmp_path):
    gone, changed = (shutil.copy(crops[0], tmp_path / name) for name in ("gone.jpg", "changed.jpg"))
    gallery.add([crops[0], gone, changed, read_image(crops[1])])
    gone.unlink()
    shutil.copy(crops[1], changed)
    before = gallery.path.read_bytes()
    with pytest.raises(ReidError, match=r"3 of the entries.*gone.jpg") as refusal:
        gallery.reencode(Mirror(tiny_model))
    assert gallery.path.read_bytes() == before
    lost = gallery.reencode(Mirror(tiny_model), drop_missing=True)
    assert lost == refusal.value.lost
    assert ([entry.id for entry, _ in lost], len(gallery)) == ([2, 3, 4], 1)


@pytest.mark.parametrize("size", [0, 600])
def test_exports_open_in_numpy_faiss_and_csv(gallery, tmp_path, size):
    codes = random_codes(size + 1)
    gallery.add_codes(codes, gallery.fingerprint, "=1+1", time=7, source=os.fsdecode(b"caf\xe9"))
    gallery.remove(1)
    paths = [tmp_path / f"out.{suffix}" for suffix in ("npz", "npy", "csv", "faiss")]
    assert [gallery.export(path) for path in paths] == [size] * 4
    assert {stat.S_IMODE(path.stat().st_mode) for path in (*paths, gallery.path)} == {0o600}
    with np.load(paths[0]) as arrays:
        assert (arrays["codes"] == codes[1:]).all()
        assert (arrays["people"].tolist(), arrays["fingerprint"]) == (["=1+1"] * size, gallery.fingerprint)
    assert (np.load(paths[1]) == codes[1:]).all()
    rows = list(csv.DictReader(paths[2].read_text().splitlines()))
    assert [(row["person"], row["code"]) for row in rows] == [
        ("'=1+1", bytes(code).hex()) for code in codes[1:]
    ]
    peer = faiss.read_index_binary(str(paths[3]))
    assert peer.search(codes[-1:], 1)[1].item() == (size + 1 if size else -1)
