import naive
import numpy as np
import pytest

from reid_zoo.errors import ReidError
from reid_zoo.evaluation import protocols
from reid_zoo.evaluation.metrics import Comparison, score
from reid_zoo.retrieval import distances


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(distances, "BLOCK_CELLS", 4000)


@pytest.mark.parametrize("mixed", [False, True])
def test_a_camera_cell_keeps_the_strangers_of_all_cameras(mixed):
    gallery, people, cameras = naive.labelled(1)
    query, query_people, query_cameras = naive.labelled(1 if mixed else 2)
    comparison = Comparison.of(query, gallery, query_people, people, query_cameras, cameras, mixed=mixed)
    matrices = protocols.camera_matrices(comparison)
    same = query_people[:, None] == people
    for source, target in np.ndindex(3, 3):
        good = (
            same
            & (query_cameras[:, None] == source)
            & (cameras == target)
            & ~(np.eye(60, dtype=bool) & mixed)
        )
        first, official, _, _ = naive.score(naive.distances(query, gallery), good, same & ~good)
        assert matrices.queries[source, target] == len(first)
        assert matrices.rank1[source, target] == pytest.approx(100 * np.mean(first == 1))
        assert matrices.map[source, target] == pytest.approx(100 * official.mean())
    off_diagonal = (matrices.map.sum() - matrices.map.trace()) / 6
    assert matrices.to_dict()["map_off_diagonal"] == pytest.approx(off_diagonal)


def test_a_camera_cell_without_queries_is_empty():
    comparison = Comparison.of(np.eye(2)[:1], np.eye(2), [1], [1, 2], ["c2"], ["c10", "c2"])
    result = protocols.camera_matrices(comparison).to_dict()
    assert (result["cameras"], result["rank1"]) == (["c2", "c10"], [[None, 100], [None, None]])


@pytest.mark.parametrize("kind", ["codes", "floats"])
def test_streamed_distractors_score_as_if_they_stood_first_in_the_gallery(kind):
    (query, who, where), (gallery, people, cameras) = (naive.labelled(seed, kind=kind) for seed in (1, 2))
    batches = [naive.labelled(seed, 500, kind=kind)[0] for seed in (3, 4)]
    steps = protocols.score_with_distractors(
        Comparison.of(query, gallery, who, people, where, cameras), batches
    )
    for count, step in zip((1, 2), steps, strict=True):
        grown, strangers = np.concatenate([*batches[:count], gallery]), [99] * 500 * count
        expected = score(query, grown, who, [*strangers, *people], where, [*strangers, *cameras])
        assert step.to_dict() == expected.to_dict()


@pytest.mark.parametrize(("how", "expected"), [("mean", [0.8, 0.4]), ("max", [1, 0.8])])
def test_pooling_normalises_before_and_after(how, expected):
    embeddings = np.array([[5, 0], [3, 4], [0, 9], [0, 9]], float)
    pooled = protocols.pool_queries(embeddings, [1, 1, 1, 2], [1, 1, 2, 1], [1, 2], [1, 1], how)
    np.testing.assert_allclose(pooled, [expected / np.linalg.norm(expected), [0, 1]], atol=1e-6)
    with pytest.raises(ReidError, match="person 2 under camera 2"):
        protocols.pool_queries(embeddings, [1, 1, 1, 2], [1, 1, 2, 1], [2], [2], how)


def other_view_only(codes, people, cameras):
    junk = cameras[:, None] == cameras
    return naive.score(naive.distances(codes, codes), (people[:, None] == people) & ~junk, junk)


def test_across_drops_the_whole_camera_of_the_query():
    data = naive.labelled(5, cameras=2)
    first, official, _, _ = other_view_only(*data)
    scores = protocols.score_across(*data)
    assert (scores.rank1, scores.map) == pytest.approx((100 * np.mean(first == 1), 100 * official.mean()))
    with pytest.raises(ReidError, match="two cameras"):
        protocols.score_across(data[0], data[1], None)


def test_multi_shot_is_the_mean_over_the_test_sets():
    data, test_sets = naive.labelled(6, 90, cameras=2), [(0, 1, 2), (2, 3, 4, 5, 6)]
    runs = [other_view_only(*(array[np.isin(data[1], people)] for array in data)) for people in test_sets]
    scores = protocols.score_classic(*data, test_sets, single_shot=False)
    assert scores.map == pytest.approx(np.mean([100 * run[1].mean() for run in runs]))
    assert scores.to_dict()["rank1"] == pytest.approx(np.mean([100 * np.mean(run[0] == 1) for run in runs]))


def test_single_shot_nears_its_exact_expectation_and_repeats():
    features, people, cameras = naive.labelled(7, 120, cameras=2, kind="floats")
    matrix, chances = naive.distances(features, features), []
    for row, person, camera in zip(matrix, people, cameras, strict=True):
        views = {other: row[(people == other) & (cameras != camera)] for other in range(8)}
        right = views.pop(person)
        chances.append(np.mean([np.prod([np.mean(wrong > d) for wrong in views.values()]) for d in right]))
    scores = protocols.score_classic(features, people, cameras, [range(8)] * 20)
    assert scores.rank1 == pytest.approx(100 * np.mean(chances), abs=1.5)
    assert {run.gallery for run in scores.runs} == {2 * 8}
    again, other = (
        protocols.score_classic(features, people, cameras, [range(8)], seed=seed) for seed in (0, 1)
    )
    assert again.runs[9].map == scores.runs[9].map != other.runs[9].map
