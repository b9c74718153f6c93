"""Files that a release wrote must open whole in every later one. Never regenerate those in tests/data."""

import shutil
from pathlib import Path

import reid_zoo

DATA = Path(__file__).parent / "fixtures"


def test_a_gallery_of_format_1_opens_with_its_model_labels_crops_and_calibration(tmp_path):
    gallery = reid_zoo.Gallery(shutil.copy(DATA / "gallery_format1.sqlite", tmp_path))
    assert len(gallery) == 11
    assert gallery.model.fingerprint == reid_zoo.load(DATA / "tiny_model").fingerprint
    assert gallery.calibration.cameras == ("c1", "c2")

    (match,) = gallery.search(gallery.picture(6), k=1)[0]
    assert (match.id, match.person, match.camera, match.source) == (6, "é", "c1", "stripes")
    assert (match.time.timestamp(), tuple(match.box)) == (1_700_000_000, (1, 2, 17, 34))
    assert match.distance <= 2
    assert gallery.add(gallery.picture(6)) == [13]
