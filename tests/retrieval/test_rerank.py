import tracemalloc

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reid_zoo.errors import ReidError
from reid_zoo.evaluation.metrics import score, score_distances, score_mixed
from reid_zoo.retrieval import distances
from reid_zoo.retrieval.rerank import Reranker, rerank


@given(
    st.sampled_from(["codes", "floats"]),
    st.integers(2, 60),
    st.integers(1, 25),
    st.integers(1, 8),
    st.sampled_from([0, 0.3, 1]),
)
def test_sparse_equals_dense(kind, count, k1, k2, weight):
    query, gallery = naive.labelled(count, 7, kind=kind)[0], naive.labelled(k1 + 100, count, kind=kind)[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distances, "BLOCK_CELLS", 300)
        result = rerank(query, gallery, k1, k2, weight)
    np.testing.assert_allclose(result, naive.rerank(query, gallery, k1, k2, weight), atol=1e-5)


def test_memory_stays_far_below_one_dense_matrix(monkeypatch):
    monkeypatch.setattr(distances, "BLOCK_CELLS", 100_000)
    chance = np.random.default_rng(0)
    features = chance.normal(size=(400, 32)).repeat(20, axis=0) + chance.normal(0, 0.5, (8000, 32))
    rerank(features[:2], features[2:50])  # so that imports are not counted
    tracemalloc.start()
    rerank(features[:10], features[10:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000 * 8000 * 4 / 4


def test_more_copies_of_one_image_than_neighbours_do_no_harm():
    assert np.isfinite(rerank(np.ones((30, 4), np.uint8), np.ones((30, 4), np.uint8))).all()


def test_images_can_be_reranked_among_themselves():
    features = naive.labelled(1, kind="floats")[0]
    among = Reranker(features).distances(slice(0, 10))
    np.testing.assert_allclose(among[:, 10:], rerank(features[:10], features[10:]), atol=1e-6)


def test_scoring_applies_it_and_gains():
    (query, who, _), (gallery, people, _) = (naive.labelled(seed, 200, kind="floats") for seed in (1, 2))
    reranked = score(query, gallery, who, people, rerank=True)
    assert reranked.map == score_distances(rerank(query, gallery), who, people).map
    assert reranked.map > score(query, gallery, who, people).map
    assert score_mixed(gallery, people, rerank=True).map > score_mixed(gallery, people).map


@pytest.mark.parametrize("options", [{"k1": 0}, {"k2": 10**6}, {"original_weight": 2}])
def test_bad_settings_are_refused(options):
    with pytest.raises(ReidError, match=next(iter(options))):
        rerank(np.eye(3), np.eye(3), **options)
