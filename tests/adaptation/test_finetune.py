import json
import logging
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import reid_zoo
from reid_zoo.adaptation import finetune as finetuning
from reid_zoo.adaptation.finetune import finetune
from reid_zoo.adaptation.site_data import usable
from reid_zoo.cli.main import app
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.provenance import trained_people, training_entry
from reid_zoo.data.records import Dataset, people_of
from reid_zoo.errors import ReidError
from reid_zoo.evaluation import significance
from reid_zoo.evaluation.evaluate import evaluate
from reid_zoo.evaluation.matches import OUTCOME
from reid_zoo.retrieval.identity import compare


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finetune") / "site"
    draw_people(folder, people=50, images=6, cameras=3)
    return folder


@pytest.fixture(scope="module")
def site(folder):
    return open_dataset(folder)


@pytest.fixture
def unconverted(tiny_model, monkeypatch):
    """A copy of the tiny model. It and its children run on Keras, which spares converting each."""
    monkeypatch.setenv("REID_ZOO_ENGINE", "keras")
    return tiny_model.with_card()


def test_the_command_writes_a_better_model_whose_report_evaluate_confirms(tiny_model, folder, site, tmp_path):
    earlier = {"dataset": "earlier", "people": ["x"]}
    tiny_model.with_card(terms="Research only.", scores={}, trained_on=[earlier]).save(tmp_path / "tiny")
    command = ["finetune", tmp_path / "tiny", folder, "--out", tmp_path / "ours", "--json"]
    report = json.loads(CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False).stdout)
    model = reid_zoo.load(tmp_path / "ours")

    assert report["verdict"] == "better"
    assert (model.name, model.bits, model.cameras) == ("ours", 256, ("c1", "c2", "c3"))
    assert model.card["terms"] == "Research only."
    assert model.card["trained_on"][0] == earlier
    assert "scores" not in model.card
    assert set(report["held_out"]) == set(people_of(site.train)) - trained_people(model.card, site)
    for stage, scored in (("before", tiny_model), ("after", model)):
        scores = evaluate(scored, site, same_people_as=model).scores
        assert (report[stage]["rank1"], report[stage]["map"]) == pytest.approx(
            (scores.rank1, scores.map), abs=0.01
        )
    assert model.card["calibration"]["people"] == len(report["held_out"]) == 10
    assert compare(model, site.train[0].source, site.train[0].source).same


def test_a_result_that_is_no_better_keeps_the_original_weights(unconverted, site, monkeypatch, caplog):
    network = unconverted.to_keras()
    network.get_layer("hash").kernel.assign(np.ones((64, 256)))
    ruined = reid_zoo.Encoder.from_keras(network, {"finetuning": {}})
    monkeypatch.setattr(finetuning, "_train", lambda *_: ruined)
    with caplog.at_level(logging.WARNING):
        model = finetune(unconverted, site)
    assert model.fingerprint == unconverted.fingerprint
    assert model.card["finetuning"]["verdict"] == "no better"
    assert "no better than tiny" in caplog.text


def test_few_people_without_cameras_in_any_script_and_with_single_images(unconverted, site, tmp_path):
    names = ["Zoë", "李雷", "Иван", "مريم", "o'neil", "alone"]
    for number, record in enumerate(site.train[:31]):
        (home := tmp_path / "site" / names[number // 6]).mkdir(parents=True, exist_ok=True)
        shutil.copy(record.source, home / f"{number}.jpg")
    card = finetune(unconverted, tmp_path / "site", epochs=2).card
    assert card["finetuning"]["people"] == 2
    assert "alone" not in card["finetuning"]["held_out"]
    assert "calibration" not in card
    assert "two cameras" in card["finetuning"]["notes"][1]
    assert "No threshold" in card["finetuning"]["notes"][2]


@pytest.mark.parametrize("crossing", [0, 1, 3, 4, 12, 50])
def test_everybody_held_out_can_be_scored_and_is_new_to_the_model(site, crossing):
    """Only the first `crossing` people are seen under more than one camera."""
    records = [
        r if number < 6 * crossing else replace(r, camera="c12") for number, r in enumerate(site.train)
    ]
    training, held = finetuning._split(Dataset("site", tuple(records)), {"p002"}, 0.2, seed=0)
    assert len(training) + len(held) == len(records)
    assert set(people_of(held)).isdisjoint({"p002", *people_of(training)})
    assert len(set(people_of(held))) == {4: 2, 12: 6}.get(crossing, 10)
    assert len({len({r.camera for r in held if r.person == person}) for person in people_of(held)}) == 1


def test_unreadable_copied_and_disputed_images_are_left_out(site, caplog):
    first, second, third = site.train[:3]
    broken = replace(first, name="broken.jpg", source=b"")
    records = [first, second, third, broken, replace(first, name="copy.jpg"), replace(second, person="other")]
    assert usable(records) == (first, third)
    assert all(name in caplog.text for name in ("broken.jpg", "copy.jpg", second.name))


def test_mistakes_are_named_before_any_training(tiny_model, folder, site):
    with pytest.raises(ReidError, match=r"at least 4 people .* has 3, in 19 training images of 4 people"):
        finetune(tiny_model, Dataset("few", site.train[:19]))
    with pytest.raises(ReidError, match="trained on 50 of the 50"):
        finetune(tiny_model.with_card(trained_on=[training_entry(site, site.train)]), site)
    with pytest.raises(ReidError, match="already exists"):
        finetune(tiny_model, site, folder)
    for wrong in ({"held_out": 1}, {"epochs": 0}, {"false_match_rate": 5}):
        with pytest.raises(ReidError, match=r"held_out|false-match"):
            finetune(tiny_model, site, **wrong)


def outcomes(precisions):
    result = np.zeros(len(precisions), OUTCOME)
    result["first_rank"], result["ap"] = 1, precisions
    return result


def test_margins_are_scipys_paired_interval_over_people_however_many_images_each_has():
    before, after = np.random.default_rng(0).random((2, 12))
    low, high = stats.ttest_rel(100 * after, 100 * before).confidence_interval()
    for images in (1, 20):
        people = np.arange(12).repeat(images).astype(str)
        change = significance.compare(
            outcomes(before.repeat(images)), outcomes(after.repeat(images)), people
        )["change"]
        assert (change["map"], change["map_margin"]) == pytest.approx(
            ((low + high) / 2, (high - low) / 2), abs=0.01
        )


@pytest.mark.parametrize(
    ("change", "verdict"),
    [([0.1, 0.11, 0.12], "better"), ([0.2, 0, -0.1], "unclear"), ([0, 0, 0], "no better")],
)
def test_only_a_gain_beyond_its_margin_is_called_better(change, verdict):
    before = np.full(3, 0.5)
    assert (
        significance.compare(outcomes(before), outcomes(before + change), list("abc"))["verdict"] == verdict
    )


def test_a_transformer_trains_by_its_own_recipe_and_gets_a_projection(site):
    from networks import small_fusion

    from reid_zoo.training.distributed import TensorFlowRunner

    parent = reid_zoo.Encoder.from_keras(small_fusion())
    tuned = finetuning._train(parent, site, {"name": "site"}, 0.5, 0, TensorFlowRunner())
    assert "prototype" in tuned.card["finetuning"]["recipe"]["losses"]
    assert tuned.cameras and len(tuned.to_keras().layers) > len(parent.to_keras().layers)
