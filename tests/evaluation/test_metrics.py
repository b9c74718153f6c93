import itertools
import tracemalloc

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reid_zoo.errors import ReidError
from reid_zoo.evaluation.metrics import score, score_distances, score_mixed
from reid_zoo.retrieval import distances


def assert_same(scores, expected):
    first, official, step, inp = expected
    np.testing.assert_array_equal(scores.first_ranks, first)
    np.testing.assert_allclose(scores.average_precisions, 100 * official)
    assert (scores.map_step, scores.minp) == pytest.approx((100 * step.mean(), 100 * inp.mean()))
    assert scores.cmc == pytest.approx([100 * np.mean(first <= k) for k in range(1, 51)])


@pytest.mark.parametrize(
    ("people", "official", "step", "inp"),
    [
        ([1, 1, 0, 1, 0, 0, 1, 0], 81.1012, 83.0357, 400 / 7),
        ([0, 1, 0], 25, 50, 50),
        ([-1, 1], 100, 100, 100),
    ],
)
def test_worked_examples(people, official, step, inp):
    scores = score_distances([np.arange(len(people))], [1], people)
    assert (scores.map, scores.map_step, scores.minp) == pytest.approx((official, step, inp), abs=1e-4)


@given(st.integers(0, 10**6), st.sampled_from(["codes", "floats"]), st.sampled_from([1, 1000, 2**24]))
def test_agrees_with_walking_down_each_ranking(seed, kind, block_cells):
    query, query_people, query_cameras = naive.labelled(seed, 20, kind=kind)
    gallery, gallery_people, gallery_cameras = naive.labelled(seed + 1, 40, kind=kind)
    gallery_people[::7] = query_people[0] = -1
    labels = query_people, gallery_people, query_cameras, gallery_cameras
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distances, "BLOCK_CELLS", block_cells)
        scores = score(query, gallery, *labels)
    assert_same(scores, naive.score(naive.distances(query, gallery), *naive.market_rules(*labels)))
    assert (scores.junk, scores.gallery, scores.queries + scores.skipped) == (6, 34, 20)


@pytest.mark.parametrize("camera_count", [None, 1, 3])
def test_mixed_never_lets_an_image_answer_itself(camera_count, monkeypatch):
    monkeypatch.setattr(distances, "BLOCK_CELLS", 2000)
    codes, people, cameras = naive.labelled(3, cameras=camera_count or 1)
    scores = score_mixed(codes, people, cameras if camera_count else None)
    views = cameras if camera_count == 3 else np.arange(len(codes))
    assert_same(
        scores, naive.score(naive.distances(codes, codes), *naive.market_rules(people, people, views, views))
    )
    assert scores.same_camera_rule == (camera_count == 3)


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), max_size=5), st.integers(0, 2))
def test_tie_averages_are_the_mean_over_every_gallery_order(others, distance):
    row, good = np.array([*others, (distance, True)]).T
    orders = (sorted(order, key=row.__getitem__) for order in itertools.permutations(range(len(row))))
    first, official, _, _ = np.array([naive.walk(order, good, 0 * good) for order in orders]).T
    scores = score_distances([row], [1], good)
    assert (scores.rank1_tied, scores.map_tied) == pytest.approx(
        (100 * np.mean(first == 1), 100 * official.mean())
    )


def test_counts_and_labels_of_any_type():
    people, cameras = np.array([[-1.0], [0.0], [7.0], [7.0], [8.0]]), [1, 1, 1, 2, 1]
    scores = score_distances(np.tile(np.arange(5), (3, 1)), ["7", 8, "gone"], people, ["1"] * 3, cameras)
    assert (scores.queries, scores.skipped, scores.junk, scores.distractors) == (1, 2, 1, 1)
    assert scores.first_ranks.tolist() == [2]


def test_an_unknown_camera_is_never_the_same_camera():
    scores = score_distances([[0, 1, 2]] * 2, ["a", "b"], ["a", "b", "b"], [None, 1], [None, 1, 2])
    assert scores.same_camera_rule
    assert scores.first_ranks.tolist() == [1, 2]


def test_memory_stays_far_below_the_distance_matrix(monkeypatch):
    monkeypatch.setattr(distances, "BLOCK_CELLS", 2**20)
    codes, people, cameras = naive.labelled(0, 4000, people=40)
    score_mixed(codes[:2000], people[:2000], cameras[:2000])
    tracemalloc.start()
    score_mixed(codes, people, cameras)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(codes) ** 2 * 4 / 4


FLOATS = np.eye(2, dtype=np.float32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((FLOATS, FLOATS, [1], [1, 2]), "1 query people for 2 images"),
        ((FLOATS, FLOATS.astype(np.uint8), [1, 2], [1, 2]), "one kind and width"),
        ((FLOATS.astype(int), FLOATS, [1, 2], [1, 2]), "not int64"),
        ((FLOATS * np.nan, FLOATS, [1, 2], [1, 2]), "NaN"),
        ((FLOATS[:0], FLOATS, [], [1, 2]), "shape"),
        ((FLOATS, FLOATS, [1, 2], [1, 2], [1, 1]), "both the query and the gallery"),
        ((FLOATS, FLOATS, [1, None], [1, 2]), "needs a person"),
        ((FLOATS, FLOATS, [1, 2], [3, 4]), "no queried person is in the gallery"),
    ],
)
def test_bad_arrays_are_refused(arguments, message):
    with pytest.raises(ReidError, match=message):
        score(*arguments)
