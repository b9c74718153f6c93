"""Against Market-1501's own ground truth and torchreid. Each test skips where its peer is absent."""

import importlib.util
import runpy
from pathlib import Path

import naive
import numpy as np
import pytest
from scipy.io import loadmat

from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.records import cameras_of, people_of
from reid_zoo.evaluation.metrics import Comparison, score
from reid_zoo.retrieval.rerank import rerank


def torchreid(file, function):
    """One function, without importing the package and PyTorch with it."""
    if not (package := importlib.util.find_spec("torchreid")):
        pytest.skip("torchreid is not installed")
    return runpy.run_path(str(next(Path(package.origin).parent.rglob(file))))[function]


@pytest.mark.filterwarnings("ignore:Cython evaluation")
def test_cmc_and_step_map_equal_torchreids():
    evaluate_rank = torchreid("metrics/rank.py", "evaluate_rank")
    (query, who, where), (gallery, people, cameras) = (
        naive.labelled(n, n, 90, kind="floats") for n in (150, 400)
    )
    cmc, mean_ap = evaluate_rank(naive.distances(query, gallery), who, people, where, cameras)
    scores = score(query, gallery, who, people, where, cameras)
    assert scores.skipped
    assert [*scores.cmc, scores.map_step] == pytest.approx([*(100 * cmc), 100 * mean_ap], abs=1e-3)


def test_reranking_equals_torchreids():
    re_ranking = torchreid("utils/rerank.py", "re_ranking")
    query, gallery = (naive.labelled(count, count, 30, kind="floats")[0] for count in (80, 400))
    pairs = (query, gallery), (query, query), (gallery, gallery)
    expected = re_ranking(*(np.sqrt(naive.distances(*pair).clip(0)) for pair in pairs))
    np.testing.assert_allclose(rerank(query, gallery), expected, atol=1e-5)


def test_good_and_junk_images_are_those_of_gt_query(market):
    dataset = open_dataset(market)
    assert [len(records) for records in dataset.roles().values()] == [12936, 3368, 15913]
    assert (dataset.name, dataset.junk, len(dataset.hand_drawn())) == ("market1501", 3819, 25259)
    labels = [of(side) for of in (people_of, cameras_of) for side in (dataset.query, dataset.gallery)]
    comparison = Comparison.of(np.zeros((3368, 1), np.uint8), np.zeros((15913, 1), np.uint8), *labels)
    for rows, matches in comparison.matches():
        good = comparison.allowed(matches.query + rows.start, matches.item)
        for row, record in enumerate(dataset.query[rows]):
            for kind, chosen in (("good", good), ("junk", ~good)):
                file = market / "gt_query" / f"{Path(record.name).name.split('.')[0]}_{kind}.mat"
                # The kit counts from 1, and its gallery starts with the junk boxes.
                ours = matches.item[chosen & (matches.query == row)] + dataset.junk + 1
                assert set(ours) == set(loadmat(file)[f"{kind}_index"].ravel()) - {0}, record.name
    assert comparison.scores().distractors == 2798
