import numpy as np
import pytest

from reid_zoo.data.drawn import draw_people
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.splits import make_split
from reid_zoo.errors import ReidError
from reid_zoo.evaluation.metrics import score_mixed
from reid_zoo.experiments import jobs
from reid_zoo.experiments.run import run_experiments
from reid_zoo.experiments.tables import refresh_page, render_tables


@pytest.mark.parametrize("name", jobs.HASHERS)
@pytest.mark.parametrize("bits", [16, 64])
def test_classic_hashes_keep_clusters_together(name, bits):
    rng, people = np.random.default_rng(0), np.arange(200) // 20
    features = (rng.normal(size=(10, 32))[people] + rng.normal(0, 0.05, (200, 32)) + 5).astype(np.float32)
    codes = jobs.HASHERS[name](features, bits)(features)
    assert codes.shape == (200, bits // 8)
    assert score_mixed(codes, people).map > 90


def test_a_run_trains_scores_resumes_and_fills_its_tables(tmp_path, monkeypatch):
    monkeypatch.setenv("REID_ZOO_ENGINE", "keras")
    monkeypatch.setattr(jobs, "GALLERY_SIZES", (19_732,))
    draw_people(tmp_path / "people", people=6, images=4)
    data = make_split(open_dataset(tmp_path / "people"))
    budget = {"steps": 1, "frozen_stages": 2, "people_per_batch": 2, "images_per_person": 2}
    results = run_experiments(data, tmp_path / "out", only=["entire", "search_time"], budget=budget)

    rank1, mean_ap = results["jobs"]["entire"]["code"]
    tables = render_tables(results)
    assert (
        f"| entire | {rank1:.1f} / {mean_ap:.1f} | 25.36 / 12.37 |"
        in tables["Partitions and number of parts"]
    )
    assert "| equal3 | not run |" in tables["Partitions and number of parts"]
    assert all(value > 0 for value in results["jobs"]["search_time"]["code 19732"])
    page = refresh_page("Before\n<!-- Noise -->\n| old |\n\nAfter\n", results)
    assert page == f"Before\n<!-- Noise -->\n{tables['Noise']}\n\nAfter\n"

    monkeypatch.setitem(jobs.JOBS, "entire", None)  # a finished job is not called again
    assert run_experiments(data, tmp_path / "out", only=["entire"], budget=budget) == results
    with pytest.raises(ReidError, match="another budget"):
        run_experiments(data, tmp_path / "out", only=["entire"])
