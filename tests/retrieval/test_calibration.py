import json
import shutil

import numpy as np
import pytest
from sites import bit_distances, crowd

from reid_zoo import Gallery, ReidError
from reid_zoo.data.drawn import draw_people
from reid_zoo.retrieval.calibration import Calibration, calibrate
from reid_zoo.retrieval.identity import calibrate_on, compare


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    draw_people(folder, people=16, images=4, cameras=2)
    return folder


@pytest.mark.parametrize("people", [30, 300])
def test_the_promised_rate_holds_for_new_people_at_any_gallery_size(people):
    calibration = calibrate(*crowd(people, 6), false_match_rate=0.02)
    strangers, (entries, _) = crowd(1000, 1, seed=1)[0], crowd(2000, 2, seed=2)
    distances = bit_distances(strangers, entries)
    assert 0.005 < np.mean(distances <= calibration.threshold()) <= 0.02
    for size in (10, 300, 4000):
        assert np.mean(distances[:, :size].min(axis=1) <= calibration.threshold(size)) <= 0.02
    assert np.mean(distances.min(axis=1) <= calibration.threshold()) > 0.9  # why size matters
    assert calibration.miss_rate(10) < 0.05


def test_the_promised_rate_holds_for_other_real_people(pku, tiny_model):
    paths = sorted(pku.glob("*/*.png"))
    codes, people = tiny_model.encode(paths), np.array([path.parent.name for path in paths])
    fitted = np.isin(people, np.unique(people)[::2])
    calibration = calibrate(codes[fitted], people[fitted])
    distances = bit_distances(codes[~fitted], codes[~fitted])
    assert 0 < np.mean(distances[people[~fitted, None] != people[~fitted]] <= calibration.threshold()) <= 0.01


def test_the_recorded_error_rates_are_those_of_the_data():
    codes, people = crowd(20, 6)
    cameras = np.arange(len(codes)) % 2
    calibration = calibrate(codes, people, cameras, 0.001, "here")
    accepted, same = bit_distances(codes, codes) <= calibration.threshold(), people[:, None] == people
    assert calibration.measured_false_match_rate == pytest.approx(accepted[~same].mean())
    across = same & (cameras[:, None] != cameras)
    assert calibration.measured_miss_rate == pytest.approx(1 - accepted[across].mean(), abs=1e-4)
    assert calibration.miss_rate() == pytest.approx(1 - (accepted & across).any(axis=1).mean(), abs=1e-4)
    assert (calibration.source, calibration.people, calibration.cameras) == ("here", 20, ("c0", "c1"))
    assert Calibration.from_dict(json.loads(json.dumps(calibration.to_dict()))) == calibration


@pytest.mark.parametrize(("images", "flipped"), [(6, 0), (6, 3), (150, 0)])
def test_a_person_filed_twice_is_named_and_left_out(images, flipped, caplog):
    codes, people = crowd(20, images)
    again = codes[:images].copy()
    again[:, 0] ^= (1 << flipped) - 1  # as saving the pictures again would
    calibration = calibrate(np.vstack([codes, again]), [*people, *["twin"] * images])
    assert calibration.people == 19
    assert abs(calibration.threshold() - calibrate(codes[images:], people[images:]).threshold()) <= 3
    assert "'twin'" in caplog.text


def test_a_misfiled_picture_is_named_by_its_file(folder, tiny_model, tmp_path, caplog):
    data = shutil.copytree(folder, tmp_path / "data")
    shutil.copy(data / "p001/c1_001.jpg", data / "p002/c1_misfiled.jpg")
    gallery, paths = Gallery(tmp_path / "g", tiny_model), sorted(data.glob("*/*"))
    gallery.add(paths, [path.parent.name for path in paths])
    for source in (data, None):
        caplog.clear()
        assert gallery.calibrate(source).images == 63
        assert "p001/c1_001.jpg" in caplog.text
        assert "p002/c1_misfiled.jpg" in caplog.text


def test_codes_that_are_all_alike_never_match():
    assert calibrate(np.zeros((20, 8), np.uint8), np.arange(20) // 2).threshold() == -1


@pytest.mark.parametrize(
    ("shape", "rate", "message"),
    [((4, 5), 0.01, "there are 4"), ((20, 1), 0.01, "only one"), ((20, 3), 1, "a fraction")],
)
def test_what_cannot_be_calibrated_is_explained(shape, rate, message):
    with pytest.raises(ReidError, match=message):
        calibrate(*crowd(*shape), false_match_rate=rate)


def test_people_whom_the_model_was_trained_on_are_left_out(folder, tiny_model):
    trained = tiny_model.with_card(trained_on=[{"dataset": folder.name, "people": ["p001", "p002"]}])
    assert calibrate_on(trained, folder).people == 14


def test_a_pattern_says_how_to_read_the_labels(folder, tiny_model):
    assert calibrate_on(tiny_model, folder, pattern="{person}/*_{camera}.jpg").cameras == (
        "c1",
        "c2",
        "c3",
        "c4",
    )


def test_compare_decides_only_when_calibrated_for_those_cameras(folder, tiny_model):
    ann, bob = folder / "p001/c1_001.jpg", folder / "p003/c2_002.jpg"
    plain = compare(tiny_model, ann, bob)
    assert (plain.distance, plain.same) == (
        bit_distances(*tiny_model.encode([ann, bob])[:, None]).item(),
        None,
    )
    model = tiny_model.with_card(calibration=calibrate_on(tiny_model, folder).to_dict())
    assert compare(model, ann, ann, camera=1).same is True
    assert compare(model, ann, bob).same is False
    assert compare(model, ann, ann, camera=["c1", "c9"]).same is None
    by_hand = [compare(tiny_model, ann, bob, threshold=plain.distance - less).same for less in (0, 1)]
    assert by_hand == [True, False]


def test_identify_matches_rejects_and_enrols(folder, tiny_model, tmp_path):
    gallery, stranger = Gallery(tmp_path / "g", tiny_model), folder / "p003/c1_001.jpg"
    gallery.index(folder)
    answer = gallery.identify(stranger)[0]
    assert (answer.status, answer.person, answer.nearest.distance) == ("uncalibrated", None, 0)
    with pytest.raises(ReidError, match="reid-zoo calibrate"):
        gallery.identify(stranger, enrol=True)
    calibration = gallery.calibrate()
    assert Gallery(gallery.path).calibration == calibration
    assert gallery.identify(stranger)[0].person == "p003"
    gallery.label(None, people="p003")
    answer = gallery.identify(stranger)[0]
    assert (answer.status, answer.person) == ("unknown", None)
    assert answer.threshold < answer.distance
    assert [answer.status for answer in gallery.identify([stranger] * 30, track=True)] == ["unknown"]
    new, back = gallery.identify([stranger, stranger], camera="c1", enrol=True, time=9)
    assert (new.status, back.status, back.person, len(gallery)) == ("enrolled", "match", new.person, 65)
    assert (back.nearest.camera, back.nearest.time.timestamp()) == ("c1", 9)
    assert gallery.identify(stranger, camera="c9")[0].status == "uncalibrated"
