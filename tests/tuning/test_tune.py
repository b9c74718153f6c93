import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from searchable import SMALL_PDH, small_dfbp
from typer.testing import CliRunner

import reid_zoo
from reid_zoo.adaptation.site_data import pixels_of
from reid_zoo.cli.main import app
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.provenance import trained_people, training_entry
from reid_zoo.data.records import cameras_of, people_of
from reid_zoo.errors import ReidError
from reid_zoo.evaluation.metrics import score_mixed
from reid_zoo.models.partitions import HEIGHT, PARTITIONS, resolve
from reid_zoo.training.recipes import find_recipe
from reid_zoo.tuning import search as tune_search
from reid_zoo.tuning import weights as tune_weights
from reid_zoo.tuning.partition import MAX_PARTS, lay_out
from reid_zoo.tuning.tune import _subject, tune

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:keras_tuner")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tune") / "site"
    draw_people(folder, people=30, images=6, cameras=2)
    return open_dataset(folder)


@pytest.fixture(scope="module")
def dfbp():
    return small_dfbp()


def test_the_search_finds_the_feature_that_helps_and_writes_that_model(dfbp, site, tmp_path):
    result = tune(dfbp, site, tmp_path / "out", trials=40)

    assert [trial.number for trial in result.trials] == list(range(40))
    assert result.baseline.settings == {"alpha": [0.5, 0.3, 0.2], "eta": 1.0, "phi": 1.0}
    for trial in result.trials:
        assert sum(trial.settings["alpha"]) == pytest.approx(1)
        assert min(trial.settings["alpha"]) >= 0
    assert result.check["verdict"] == "better"
    assert result.chosen.settings["eta"] > 2 * result.chosen.settings["phi"]
    assert Image.open(result.plot).width > 1000

    tuned = reid_zoo.load(result.path)
    assert tuned.card["terms"] == "Research only."
    assert "scores" not in tuned.card
    outputs = tuned.to_keras()(pixels_of(site.train, tuned.input_size)).numpy()
    scores = score_mixed(np.packbits(outputs > 0, axis=1), people_of(site.train), cameras_of(site.train))
    chose = np.isin(people_of(site.train), list(trained_people(tuned.card, site)))
    assert chose.sum() == len(site.train) / 2
    assert scores.average_precisions[chose].mean() == pytest.approx(result.chosen.map, abs=0.3)

    again = tune(tuned, site, tmp_path / "again", trials=1)
    assert [trial.name for trial in again.trials] == ["paper", "current"]
    assert again.baseline.settings == result.chosen.settings


def test_an_interrupted_search_resumes_and_ends_as_an_unbroken_one(dfbp, site, tmp_path, monkeypatch):
    whole = tune(dfbp, site, tmp_path / "whole", trials=35)
    calls = []

    def counted(*arguments):
        calls.append(1)
        if len(calls) == 31:
            raise KeyboardInterrupt
        return score_mixed(*arguments)

    monkeypatch.setattr(tune_weights, "score_mixed", counted)
    with pytest.raises(KeyboardInterrupt):
        tune(dfbp, site, tmp_path / "broken", trials=100)
    assert tune(dfbp, site, tmp_path / "broken", trials=35).trials == whole.trials
    assert len(calls) == 36
    with pytest.raises(ReidError, match="with another"):
        tune(dfbp, site, tmp_path / "broken", seed=1)
    (tmp_path / "broken/trials/oracle.json").write_text("{")
    with pytest.raises(ReidError, match="damaged"):
        tune(dfbp, site, tmp_path / "broken")


def test_a_spent_budget_leaves_the_papers_trial_and_the_original_weights(dfbp, site, tmp_path):
    result = tune(dfbp, site, tmp_path / "out", minutes=1e-6)
    assert [trial.name for trial in result.trials] == ["paper"]
    assert reid_zoo.load(result.path).fingerprint == dfbp.fingerprint


def test_a_best_trial_that_fails_the_check_is_not_chosen():
    paper, lucky = (tune_search.Trial(k, None, {}, 50 + k, 50 + k) for k in range(2))
    assert tune_search.Search([paper, lucky], paper, lucky, {"verdict": "no better"}, ()).chosen is paper


def test_people_whom_the_model_has_seen_are_never_scored(dfbp, site, tmp_path):
    def having_seen(count):
        return dfbp.with_card(trained_on=[training_entry(site, site.train[: 6 * count])])

    assert tune(having_seen(20), site, tmp_path / "a", trials=1).check["people"] == 5
    with pytest.raises(ReidError, match="has 3 among its 30"):
        tune(having_seen(27), site, tmp_path / "b")
    assert not (tmp_path / "b").exists()


def test_mistakes_are_named(dfbp, tiny_model, site, tmp_path):
    with pytest.raises(ReidError, match="nothing to search"):
        tune(tiny_model, site, tmp_path / "out")
    with pytest.raises(ReidError, match="need no training"):
        tune(dfbp, site, tmp_path / "out", steps=5)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ReidError, match="already exists"):
        tune(dfbp, site, tmp_path)


def test_the_command_prints_the_papers_trial_and_clean_json(dfbp, site, tmp_path):
    dfbp.save(tmp_path / "model")
    command = ["tune", tmp_path / "model", site.train[0].source.parents[1], "--out", tmp_path / "out"]
    table = CliRunner().invoke(app, [*map(str, command), "--trials", "6"]).stdout
    assert "[0.5, 0.3, 0.2]" in table
    assert "verdict: better" in table
    resumed = json.loads(CliRunner().invoke(app, [*map(str, command), "--trials", "8", "--json"]).stdout)
    assert len(resumed["trials"]) == 8


def test_the_papers_partitions_are_in_the_space():
    assert lay_out([1] * 4, 4 / 9) == PARTITIONS["overlap4"]
    assert lay_out([1] * 4, 0) == PARTITIONS["equal4"]
    assert lay_out([24, 56, 48], 0) == PARTITIONS["unequal3"]


@given(st.lists(st.floats(0.55, 1.45), min_size=2, max_size=MAX_PARTS), st.floats(0, 0.6))
def test_every_partition_in_the_space_is_valid_and_covers_the_image(sizes, overlap):
    parts = resolve(lay_out(sizes, overlap))
    assert {row for top, height in parts for row in range(top, top + height)} == set(range(HEIGHT))


def test_a_model_is_tuned_by_a_recipe_that_can_train_it_anew():
    for name in ("fusion", "fusion_fast", "pdh_overlap4"):
        recipe = _subject(reid_zoo.load(name))
        assert (recipe.architecture, recipe.parent) == (name, "")
        assert recipe.learning_rate > 0 and recipe.frozen_stages < 4


def test_the_partition_search_writes_a_recipe_that_train_accepts(site, tmp_path):
    result = tune(SMALL_PDH, site, tmp_path / "out", trials=2, steps=2)

    assert resolve(result.baseline.settings["partition"]) == PARTITIONS["overlap4"]
    assert result.trials[0].map != result.trials[1].map
    written = find_recipe(result.path)
    assert written.settings["partition"] == result.chosen.settings["partition"]
    assert replace(written, settings=SMALL_PDH.settings) == SMALL_PDH
    assert reid_zoo.create(written.architecture, **written.settings).output.shape[1] == 2048
    assert tune(SMALL_PDH, site, tmp_path / "out", trials=2).trials == result.trials


def test_trials_get_the_kernels_that_train_gets(monkeypatch):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    program = "import os, reid_zoo.tuning.tune; assert os.environ['TF_ENABLE_ONEDNN_OPTS'] == '1'"
    subprocess.run([sys.executable, "-c", program], check=True)
