import json
import shutil
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from sites import bit_distances, site

from reid_zoo import Gallery, ReidError
from reid_zoo.retrieval.calibration import Calibration, calibrate
from reid_zoo.zoo.interface import ImageEncoder


class Decoder(ImageEncoder):
    """Reads the code out of an "image" that is its bytes."""

    name, bits, fingerprint = "decoder", 256, "d" * 64

    def embed_each(self, sources, cameras):
        return (np.unpackbits(np.frombuffer(source, np.uint8)) - np.float32(0.5) for source in sources)


def tracks_of(people, seed=1, **options):
    """Four images of each person under c1, then under c2."""
    codes = site(people, 4, seed=seed, **options)[0].reshape(people, 2, 4, -1)
    return [[list(map(bytes, track)) for track in person] for person in codes]


@pytest.fixture(scope="module")
def calibration():
    return calibrate(*site(150, 4), 0.05)


@pytest.fixture
def gallery(place, calibration):
    gallery = Gallery(place, Decoder())
    gallery.calibration = calibration
    return gallery


@pytest.mark.parametrize("enrolled", [10, 400])
def test_new_people_are_found_and_the_promised_rate_holds(tmp_path, calibration, enrolled):
    gallery, tracks = Gallery(tmp_path / "g", Decoder()), tracks_of(enrolled + 150)
    gallery.calibration = calibration
    images = [image for person in tracks[:enrolled] for image in person[0]]
    gallery.add(images, np.repeat(range(enrolled), 4), "c1")
    found = [gallery.identify(person[1], "c2", track=True)[0].person for person in tracks[:enrolled][:50]]
    assert np.mean([name == str(number) for number, name in enumerate(found)]) >= 0.8
    statuses = []
    for seed, strangers in enumerate(np.array_split(np.arange(enrolled, len(tracks)), 5)):
        gallery.calibration = calibrate(*site(80, 4, seed=10 + seed), 0.05)  # the promise is on average
        for number, (camera, length) in product(strangers, [(0, 4), (1, 4), (1, 1)]):
            (answer,) = gallery.identify(tracks[number][camera][:length], f"c{camera + 1}", track=True)
            statuses.append(answer.status)
    assert 0 < statuses.count("match") / len(statuses) <= 0.05


def test_images_get_the_same_answers_together_as_alone(gallery, monkeypatch):
    monkeypatch.setattr("reid_zoo.gallery.identification._QUERIES_AT_ONCE", 16)
    tracks = tracks_of(40)
    gallery.add([image for person in tracks[:30] for image in person[0]], np.repeat(range(30), 4), "c1")
    images = [person[1][0] for person in tracks]
    assert gallery.identify(images, "c2") == [gallery.identify(image, "c2")[0] for image in images]


def test_tracks_enrolled_in_turn_end_as_about_one_name_each(gallery):
    tracks = tracks_of(30)
    names = [
        [
            gallery.identify(person[camera], f"c{camera + 1}", track=True, enrol=True)[0].person
            for person in tracks
        ]
        for camera in (0, 1)
    ]
    assert 28 <= len(set(names[0])) <= len(gallery.people()) <= 34
    assert np.mean(np.equal(*names)) > 0.8


def test_more_entries_of_the_same_people_do_not_lower_the_threshold(gallery):
    (ann, back), (bob, _) = tracks_of(2)
    gallery.add(ann + bob, ["ann"] * 4 + ["bob"] * 4, "c1")
    before = gallery.identify(back, "c2", track=True)[0]
    gallery.add(bob * 200, "bob", "c1")
    assert gallery.identify(back, "c2", track=True)[0] == before
    assert before.person == "ann"


def test_only_a_confident_match_updates_a_template(gallery):
    ((first, second),) = tracks_of(1)
    gallery.add(first, "ann", "c1")
    plain = gallery.identify(second[:3], "c2", track=True)[0]
    assert (plain.person, plain.added, len(gallery)) == ("ann", 0, 4)
    before = gallery.identify(second[3], "c2")[0].distance
    (narrow,) = gallery.identify(second[:3], "c2", track=True, update=True, threshold=plain.distance)
    assert (narrow.person, narrow.added) == ("ann", 0)
    twin = gallery.add(first, "twin", "c1")
    assert gallery.identify(second[:3], "c2", track=True, update=True)[0].added == 0
    gallery.remove(twin)
    assert gallery.identify(second[:3], "c2", track=True, enrol=True, update=False)[0].added == 0
    assert [gallery.identify(second[:3], "c2", track=True, enrol=True)[0].added for _ in "12"] == [3, 0]
    assert Counter((e.person, e.camera) for e in gallery.entries()) == {("ann", "c1"): 4, ("ann", "c2"): 3}
    assert gallery.identify(second[3], "c2")[0].distance < before


def test_templates_follow_renaming_and_erasing_by_another_process(gallery):
    (ann, back), (bob, _) = tracks_of(2)
    gallery.add(ann + bob, ["ann"] * 4 + ["bob"] * 4, "c1")
    gallery.preload()
    other = Gallery(gallery.path, Decoder())
    other.label("Ann Lee", people="ann")
    assert gallery.identify(back, "c2", track=True)[0].person == "Ann Lee"
    other.remove(person="Ann Lee")
    (answer,) = gallery.identify(back, "c2", track=True)
    assert (answer.status, answer.nearest.person) == ("unknown", "bob")


def test_a_threshold_by_hand_needs_no_calibration(place):
    gallery, ((images, _),) = Gallery(place, Decoder()), tracks_of(1)
    distance = bit_distances(*(np.frombuffer(image, np.uint8)[None] for image in images[:2])).item()
    assert gallery.identify(images[0], enrol=True, threshold=0)[0].status == "enrolled"
    answers = [gallery.identify(images[1], threshold=limit)[0] for limit in (distance, distance - 1, None)]
    assert [(a.status, a.distance) for a in answers] == [
        (s, distance) for s in ("match", "unknown", "uncalibrated")
    ]
    for wrong in (0.7, -1, 257, "9"):
        with pytest.raises(ReidError, match="whole number of bits from 0 to 256"):
            gallery.identify(images[1], threshold=wrong)


def test_the_trade_table_predicts_a_fixed_threshold(gallery, calibration):
    rows = [row for row in calibration.templates.trade if row["query"] == "track"]
    assert [row["threshold"] for row in rows] == sorted(row["threshold"] for row in rows)
    assert rows[0]["miss_rate"] > rows[-1]["miss_rate"]
    tracks, row = tracks_of(300), rows[-1]
    gallery.add([image for person in tracks[:150] for image in person[0]], np.repeat(range(150), 4), "c1")
    answers = [gallery.identify(p[1], "c2", track=True, threshold=row["threshold"])[0] for p in tracks]
    assert np.mean([a.person is None for a in answers[:150]]) == pytest.approx(
        row["threshold_miss_rate"], abs=0.05
    )
    assert 0.02 < np.mean([a.person is not None for a in answers[150:]]) <= row["false_match_rate"]


@pytest.mark.parametrize("cameras", ["none", "one", "one each", "one image each"])
def test_small_and_odd_data_calibrates(gallery, cameras):
    codes, people, two = site(5, 1 if cameras == "one image each" else 3)
    named = {"none": None, "one": "c1", "one each": people + 1, "one image each": two}[cameras]
    gallery.calibration = fitted = calibrate(codes, people, named)
    assert Calibration.from_dict(json.loads(json.dumps(fitted.to_dict()))) == fitted
    images = list(map(bytes, codes))
    gallery.add(images, people, named)
    assert gallery.identify(images[:2], "c1", track=True)[0].person == "0"
    assert gallery.identify(bytes(~codes[0]))[0].status == "unknown"


def test_a_calibration_of_format_1_still_decides_by_the_nearest_entry(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures/gallery_format1_indexed.sqlite"
    gallery = Gallery(shutil.copy(stored, tmp_path))
    (answer,) = gallery.identify(gallery.picture(15))
    assert (answer.nearest.person, answer.distance) == ("Zoë", answer.nearest.distance)
    assert answer.threshold == gallery.calibration.threshold(sum(bool(e.person) for e in gallery.entries()))
    assert gallery.calibrate().to_dict()["format"] == 2
