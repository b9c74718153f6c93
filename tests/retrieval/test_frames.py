import numpy as np
import pytest

from reid_zoo import ReidError
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.images import read_image
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.records import census
from reid_zoo.retrieval.frames import crop_boxes, encode_frame, encode_track

FRAME = np.random.default_rng(0).integers(0, 256, (120, 160, 3), dtype=np.uint8)


def test_boxes_are_cut_off_at_the_frame_s_edges():
    inside, over = crop_boxes(FRAME, [(10.2, 19.8, 40, 100), (-5, 90, 30, 500)])
    assert np.array_equal(inside, FRAME[20:100, 10:40])
    assert np.array_equal(over, FRAME[90:, :30])
    assert crop_boxes(FRAME, []) == []


def test_a_bgr_frame_gives_the_code_of_the_rgb_crop(tiny_model):
    code = encode_frame(tiny_model, FRAME[..., ::-1], (10, 20, 40, 100), bgr=True)
    assert (code == tiny_model.encode(FRAME[20:100, 10:40])).all()


def test_a_detector_s_rows_may_have_more_columns_and_widths(tiny_model):
    rows = np.array([(10, 20, 30, 80, 0.9, 0)])
    assert np.array_equal(crop_boxes(FRAME, rows, xywh=True)[0], FRAME[20:100, 10:40])
    assert rows[0, 2] == 30
    assert crop_boxes(FRAME, np.empty((0, 6))) == []


@pytest.mark.parametrize(
    "empty",
    [(200, 0, 260, 90), (170, 0, 160, 90), (-50, 0, -5, 90), (5, 0, 5, 90), (0, 0, 0, 0), (1, np.nan, 9, 40)],
)
def test_a_box_that_covers_no_pixel_keeps_its_place_and_costs_no_other(tiny_model, empty, caplog):
    boxes, code = [empty, (10, 20, 40, 100)], tiny_model.encode(FRAME[20:100, 10:40])
    crops = crop_boxes(FRAME, boxes)
    assert crops[0] is None
    assert "cover no pixel of the 160 x 120 frame" in caplog.text
    assert encode_frame(tiny_model, FRAME, boxes, camera=["a", "b"]).tolist() == [[0] * 32, *code.tolist()]
    assert (encode_track(tiny_model, crops, camera=["a", "b"]) == code).all()
    assert (encode_track(tiny_model, crops[1][..., ::-1], bgr=True) == code).all()


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ((100, 50, 30, 60), "not width and height"),
        ((0.1, 0.2, 0.6, 0.9), "fractions"),
        ((1, 2, 30), "shape"),
    ],
)
def test_wrong_boxes_are_explained(box, message):
    with pytest.raises(ReidError, match=message):
        crop_boxes(FRAME, [box])


def test_drawn_people_are_repeatable_labelled_data(tmp_path):
    first, again, other = (draw_people(tmp_path / f"{n}", 3, 4, 2, seed) for n, seed in enumerate((0, 0, 1)))
    assert census(open_dataset(tmp_path / "0").train) == {"images": 12, "people": 3, "cameras": 2}
    assert read_image(first[0]).shape == (128, 64, 3)
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in again]
    assert len({path.read_bytes() for path in first + other}) == 24
