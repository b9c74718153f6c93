import csv
import os
import shutil
import stat
from datetime import UTC, datetime

import faiss
import numpy as np
import pytest
from PIL import Image
from sites import TINY, Mirror, bit_distances, crowd, random_codes

from reid_zoo import Gallery, ImageError, ReidError
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.images import read_image
from reid_zoo.gallery.sqlite import chunks, search
from reid_zoo.retrieval.frames import encode_track


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    return draw_people(tmp_path_factory.mktemp("drawn"), people=4, images=3)


@pytest.fixture
def gallery(place, tiny_model):
    return Gallery(place, tiny_model)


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


def test_another_model_is_refused_and_a_failed_opening_creates_nothing(place, tiny_model):
    for options in ({"model": "no such model"}, {"create": False}):
        with pytest.raises(ReidError, match="there is no"):
            Gallery(place, **options)
    Gallery(place, Mirror(tiny_model)).discard_if_new()
    gallery = Gallery(place, tiny_model)
    for refused in (
        lambda: Gallery(place, Mirror(tiny_model)),
        lambda: gallery.add_codes(random_codes(1), "x"),
    ):
        with pytest.raises(ReidError, match="holds codes of tiny"):
            refused()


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


@pytest.mark.parametrize("way", ["file", "file, by the kernels", "memory"])
@pytest.mark.parametrize("per_person", [False, True])
def test_filters_apply_before_the_top_k(gallery, way, per_person, monkeypatch):
    monkeypatch.setattr(chunks, "_SLAB_CHUNKS", 2)
    if way == "file, by the kernels":
        monkeypatch.setattr(search, "_WORTH_A_KERNEL", -1)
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
        results = gallery.search_codes(codes[[1, 555]], 5, per_person=per_person, fair=False, **filters)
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


def test_it_keeps_working_without_the_model_s_folder(place, tmp_path, crops, tiny_model):
    shutil.copytree(TINY, tmp_path / "model")
    Gallery(place, tmp_path / "model").add(crops)
    shutil.rmtree(tmp_path / "model")
    assert Gallery(place, tiny_model.name).search(crops[3])[0][0].id == 4


def test_a_served_model_must_be_given_again_and_gets_the_cameras(place, crops, tiny_model):
    served = Mirror(tiny_model)
    Gallery(place, served).add(crops[:2], camera=["a", "b"])
    with pytest.raises(ReidError, match="give that model again"):
        Gallery(place).search(crops[0])
    again = Gallery(place, served)
    assert again.search(crops[1], camera="c")[0][0].id == 2
    again.identify(crops[0], camera="d")
    again.index(crops[2])
    assert served.cameras_seen == ["a", "b", "c", "d", "c3"]


def test_pixels_are_stored_only_on_request(gallery, crops):
    gallery.add(crops[0].read_bytes(), source=str(crops[1]))
    assert gallery.picture(1) is None  # and a source that is mere text is never opened
    assert gallery.info()["crops"] == 0
    Gallery(gallery.path, keep_crops=True).add(read_image(crops[0]))
    assert (read_image(gallery.picture(2)) == read_image(crops[0])).all()


def test_cameras_are_read_from_file_names_unless_given(place, crops, tiny_model):
    gallery = Gallery(place, served := Mirror(tiny_model))
    gallery.add([crops[0], read_image(crops[1])])
    gallery.add(crops[1], camera="gate")
    gallery.search(crops[2])
    gallery.identify(crops[1])
    assert [entry.camera for entry in gallery.entries()] == ["c1", None, "gate"]
    assert served.cameras_seen == ["c1", None, "gate", "c3", "c2"]


def test_missing_values_from_a_table_are_no_labels(gallery, crops):
    gallery.add(crops[:2], ["ann", np.nan], time=[np.datetime64("NaT"), 5])
    assert [(e.person, e.time and e.time.timestamp()) for e in gallery.entries()] == [
        ("ann", None),
        (None, 5),
    ]


def test_every_call_on_arrays_takes_opencv_s_order(gallery, crops):
    rgb = read_image(crops[0])
    gallery.keep_crops = True
    gallery.add(rgb[..., ::-1], "ann", bgr=True)
    assert (read_image(gallery.picture(1)) == rgb).all()
    assert gallery.search(rgb[..., ::-1])[0][0].distance > 0
    assert gallery.search(rgb[..., ::-1], bgr=True)[0][0].distance == 0
    assert gallery.search([rgb[..., ::-1]] * 2, pool="mean", bgr=True)[0][0].distance == 0
    assert gallery.identify(rgb[..., ::-1], bgr=True)[0].nearest.distance == 0


def test_a_box_off_the_frame_costs_no_other_and_shifts_no_label(gallery, crops):
    rows = [
        (700, 0, 50, 90, 0.4, 0),
        (0, 0, 64, 128, 0.9, 0),
        (30, 0, 0, 90, 0.3, 0),
        (2, 4, 60, 100, 0.8, 0),
    ]
    assert gallery.add_frame(read_image(crops[0]), rows, list("abcd"), xywh=True) == [None, 1, None, 2]
    assert [(e.person, e.box) for e in gallery.entries()] == [("b", (0, 0, 64, 128)), ("d", (2, 4, 62, 104))]


def test_a_whole_frame_given_as_a_crop_is_warned_about(gallery, crops, tmp_path, caplog):
    Image.new("RGB", (640, 360)).save(frame := tmp_path / "lobby.png")
    gallery.add([*crops, np.zeros((1200, 450, 3), np.uint8)])
    assert "whole frame" not in caplog.text
    gallery.index([crops[0], frame])
    assert caplog.text.count("lobby.png looks like a whole frame") == 1


def test_an_unreadable_query_costs_no_other(gallery, crops, caplog):
    gallery.add(crops, "ann")
    queries = [crops[1], b"no image", crops[2]]
    assert [[match.id for match in found] for found in gallery.search(queries, 1)] == [[2], [], [3]]
    assert "image 1" in caplog.text
    assert gallery.search(queries, pool="mean") == gallery.search(crops[1:3], pool="mean")
    assert [answer.status for answer in gallery.identify(queries)][:2] == ["uncalibrated", "unreadable"]
    with pytest.raises(ImageError):
        gallery.search(b"no image")


@pytest.mark.parametrize("call", ["add", "index", "search"])
def test_a_call_that_reencoding_overtakes_uses_the_new_model(place, crops, tiny_model, call):
    class Overtaken(Mirror):
        fingerprint, due = "0" * 64, False

        def embed_each(self, sources, cameras):
            if self.due:
                gallery.reencode(Mirror(tiny_model))
            return (-embedding for embedding in super().embed_each(sources, cameras))

    gallery = Gallery(place, old := Overtaken(tiny_model))
    gallery.add(crops[0])
    old.due = True
    if call == "search":
        assert gallery.search(crops[0])[0][0].distance == 0
    else:
        getattr(gallery, call)(crops[1])
        assert [(m[0].id, m[0].distance) for m in gallery.search(crops[:2])] == [(1, 0), (2, 0)]


def test_reencoding_catches_up_with_what_others_do_meanwhile(gallery, crops, tiny_model):
    class Slow(Mirror):
        def embed_each(self, sources, cameras):
            if not self.cameras_seen:
                other = Gallery(gallery.path)
                other.index(crops[0], camera="gate")
                other.remove(2)
                other.add(crops[5], camera="door")
            return super().embed_each(sources, cameras)

    gallery.index(crops[:2])
    gallery.reencode(new := Slow(tiny_model))
    assert new.cameras_seen == ["c1", "c2", "gate", "door"]
    assert [(m[0].id, m[0].distance) for m in gallery.search([crops[0], crops[5]])] == [(1, 0), (3, 0)]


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
    before = gallery.entries(), gallery.similar(1), gallery.info()["fingerprint"]
    with pytest.raises(ReidError, match=r"3 of the entries.*gone.jpg") as refusal:
        gallery.reencode(Mirror(tiny_model))
    assert (gallery.entries(), gallery.similar(1), gallery.info()["fingerprint"]) == before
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
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}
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


def test_a_querys_camera_and_a_filter_on_cameras_go_together(tiny_model, tmp_path):
    gallery, crop = Gallery(tmp_path / "g", tiny_model), np.zeros((8, 4, 3), np.uint8)
    gallery.add([crop, crop], camera=["c1", "c2"])
    assert [match.camera for match in gallery.search(crop, camera="c1", cameras="c2")[0]] == ["c2"]
