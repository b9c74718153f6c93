import json
import re
import shutil
from dataclasses import replace

import labelled
import numpy as np
import pytest
from typer.testing import CliRunner

from reid_zoo import Gallery
from reid_zoo.cli.evaluate import app
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.provenance import trained_people, training_entry
from reid_zoo.data.records import cameras_of, people_of, sources_of
from reid_zoo.errors import ReidError
from reid_zoo.evaluation import evaluate as evaluating
from reid_zoo.evaluation import features
from reid_zoo.evaluation.evaluate import evaluate
from reid_zoo.evaluation.metrics import score_mixed
from reid_zoo.evaluation.report import write_report
from reid_zoo.zoo.interface import ImageEncoder


class Watched(ImageEncoder):
    """A model with a given training history, which notes what it is shown."""

    name, bits, fingerprint = "watched", 256, "0" * 64

    def __init__(self, model, *trained_on):
        self.model, self.card, self.shown = model, {"trained_on": trained_on}, []

    def embed_each(self, sources, cameras):
        self.shown += zip(sources, cameras, strict=True)
        return self.model.embed_each(sources, cameras)


@pytest.fixture
def run(tiny_model, tmp_path):
    tiny_model.save(tmp_path / "model")

    def invoke(command, *arguments):
        model = [tmp_path / "model"] * (command == "evaluate")
        return (
            CliRunner().invoke(app, [command, *map(str, (*model, *arguments))], catch_exceptions=False).stdout
        )

    return invoke


def test_the_fair_scores_are_those_of_a_gallerys_search(run, tiny_model, tmp_path):
    paths = draw_people(tmp_path / "site", people=20, images=6, cameras=2)
    gallery = Gallery(tmp_path / "g", tiny_model)
    gallery.add(paths, [path.parent.name for path in paths])
    result = json.loads(run("evaluate", tmp_path / "site", "--json"))
    for scores, fair in ((result, False), (result["fair"], True)):
        hits = [
            next(m for m in found if (m.person, m.camera) != (own.person, own.camera)).person == own.person
            for own, found in zip(gallery.entries(), gallery.search(paths, fair=fair), strict=True)
        ]
        assert scores["rank1"] == pytest.approx(100 * sum(hits) / len(hits))
    assert result["fair"]["map"] != result["map"]
    assert "fair" not in json.loads(run("evaluate", tmp_path / "site", "--json", "--float"))


@pytest.mark.parametrize(("options", "bits"), [((), 256), (("--bits", 32), 32), (("--float",), None)])
def test_real_images_score_as_their_features_do(run, tiny_model, pku, options, bits):
    result, records = json.loads(run("evaluate", pku, "--json", *options)), open_dataset(pku).train
    found = tiny_model.encode(sources_of(records), bits) if bits else tiny_model.embed(sources_of(records))
    expected = score_mixed(found, people_of(records), cameras_of(records))
    assert [result[key] for key in ("rank1", "map", "map_step")] == [
        expected.rank1,
        expected.map,
        expected.map_step,
    ]
    assert (result["protocol"], result["bits"], result["queries"]) == ("mixed", bits, 1184)
    assert result["across"]["rank1"] > result["rank1"]


def test_market_counts_junk_without_encoding_it(tiny_model, tmp_path):
    model = Watched(tiny_model)
    result = evaluate(model, labelled.market(tmp_path)).to_dict()
    assert [result[key] for key in ("rank1", "queries", "gallery", "junk", "distractors")] == [
        100,
        4,
        12,
        4,
        4,
    ]
    assert len(model.shown) == 16
    assert all(f"_{camera}s1_" in path.name for path, camera in model.shown)


def test_multi_query_pools_the_hand_drawn_boxes_of_the_querys_camera(tiny_model, tmp_path):
    root, model = labelled.market(tmp_path), Watched(tiny_model)
    labelled.write(root / "query", {path.name: "unrecognisable" for path in root.glob("query/*.jpg")})
    assert evaluate(model, root, multi_query="mean").scores.map == 100
    assert {camera for path, camera in model.shown if path.parent.name == "gt_bbox"} == {"c1", "c2"}
    assert evaluate(model, root).scores.map < 100


def test_distractors_are_scored_step_by_step(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "DISTRACTOR_BATCH", 2)
    monkeypatch.setattr(evaluating, "DISTRACTOR_STEP", 4)
    root = labelled.market(tmp_path)
    labelled.write(tmp_path / "more/images", {f"0000_c1s1_{n}_0.jpg": n for n in range(8)})
    shutil.copy(root / "query/0001_c1s1_001051_00.jpg", tmp_path / "more/images/twin.jpg")
    result = evaluate(
        tiny_model, root, distractors=shutil.make_archive(tmp_path / "d", "zip", tmp_path / "more")
    )
    assert {added: step.gallery for added, step in result.with_distractors.items()} == {4: 16, 8: 20, 9: 21}
    assert result.with_distractors[9].rank1 < result.scores.rank1 == 100


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("{person}/{camera}{shot}.jpg", "has no cameras"),
        ("{person}/c1_{camera}{shot}.jpg", "under two cameras"),
    ],
)
def test_one_camera_or_none_is_scored_and_says_how(run, tiny_model, tmp_path, pattern, cause):
    root = labelled.site(tmp_path / "site", pattern=pattern)
    output = run("evaluate", root)
    assert re.search(r"rank-1 +100.00\n", output)
    assert f"{cause}, so it is scored without the same-camera rule" in output
    for options in ({"multi_query": "max"}, {"protocol": "across"}, {"protocol": "single-shot"}):
        with pytest.raises(ReidError, match="two cameras"):
            evaluate(tiny_model, root, **options)


def test_own_data_is_scored_without_the_people_trained_on(tiny_model, tmp_path):
    site = open_dataset(labelled.site(tmp_path / "site"))
    model = Watched(tiny_model, training_entry(site, site.train[:8]))
    result = evaluate(model, (tmp_path / "site").rename(tmp_path / "renamed"))
    assert set(people_of(result.selection.gallery)) == {"ann", "山田"}
    assert "Left out 2 of the 4 people" in result.notes[0]
    assert evaluate(tiny_model, tmp_path / "renamed", same_people_as=model).selection == result.selection
    elsewhere = open_dataset(labelled.site(tmp_path / "other", pattern="{person}/cam{camera}_{shot}.jpg"))
    assert trained_people(model.card, elsewhere) == set()


def test_people_are_known_again_under_other_names(tmp_path):
    site = open_dataset(labelled.site(tmp_path / "site"))
    card = {"trained_on": [training_entry(site, site.train[:4])]}
    relabelled = replace(site, name="x", train=tuple(replace(r, person=f"p{r.person}") for r in site.train))
    assert trained_people(card, relabelled) == {"p007"}


def test_a_benchmark_with_people_trained_on_is_refused_or_flagged(tiny_model, tmp_path):
    classic = open_dataset(labelled.cuhk03_mat(tmp_path))
    model, root = Watched(tiny_model, training_entry(classic, classic.train)), labelled.cuhk03_np(tmp_path)
    with pytest.raises(ReidError, match="trained on 1 of the 2 people"):
        evaluate(model, root)
    assert not model.shown
    flagged = evaluate(model, root, include_trained=True).to_dict()
    assert flagged["trained_people"] == 1 and "INFLATED" in flagged["notes"][0]


def test_only_the_classic_splits_a_model_has_not_seen_are_scored(tiny_model, tmp_path):
    classic = open_dataset(labelled.cuhk03_mat(tmp_path))
    fresh = evaluate(Watched(tiny_model), classic).to_dict()
    assert [fresh[key] for key in ("protocol", "runs", "gallery", "rank1")] == ["single-shot", 20, 6, 100]
    trained = evaluate(
        Watched(tiny_model, training_entry(classic, classic.train)), classic, protocol="multi-shot"
    )
    assert len(trained.scores.runs) == 1 and "1 of the 2 classic splits" in trained.notes[0]
    with pytest.raises(ReidError, match="all 2 classic splits"):
        evaluate(Watched(tiny_model, {"dataset": "cuhk03-np", "people": ["0001", "0002"]}), classic)


def test_classic_protocols_say_when_their_test_sets_are_drawn(tiny_model, tmp_path):
    result = evaluate(tiny_model, labelled.cuhk03_np(tmp_path), protocol="single-shot", rerank=True)
    assert result.selection.test_sets == ({"0002", "0003"},)
    assert "official test sets" in result.notes[0]


def test_a_damaged_member_of_a_zip_is_named(tiny_model, tmp_path):
    (labelled.site(tmp_path / "site") / "ann/c1_2.jpg").write_bytes(b"")
    with pytest.raises(ReidError, match=r"ann/c1_2\.jpg"):
        evaluate(tiny_model, shutil.make_archive(tmp_path / "site", "zip", tmp_path / "site"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 12}, "multiple of 8"),
        ({"bits": 8, "use_float": True}, "not both"),
        ({"protocol": "mixd"}, "did you mean mixed"),
        ({"protocol": "standard"}, "no queries of its own"),
        ({"multi_query": "sum"}, "'mean' or 'max'"),
        ({"distractors": ".", "rerank": True}, "without re-ranking"),
    ],
)
def test_a_bad_request_is_refused_before_encoding(tiny_model, tmp_path, options, message):
    model = Watched(tiny_model)
    with pytest.raises(ReidError, match=message):
        evaluate(model, labelled.site(tmp_path), **options)
    assert not model.shown


def test_split_writes_a_table_that_evaluate_reads(run, tmp_path):
    root, out = labelled.site(tmp_path / "site"), tmp_path / "split.csv"
    counts = json.loads(run("split", root, "--out", out, "--json"))
    assert [(role["images"], role["people"]) for role in counts.values()] == [(8, 2), (4, 2), (4, 2)]
    result = json.loads(run("evaluate", out, "--json", "--camera-matrix", "--rerank"))
    assert (result["protocol"], result["queries"], result["skipped"]) == ("standard", 4, 0)
    assert result["camera_matrix"]["queries"] == [[2, 2], [2, 2]]
    with pytest.raises(ReidError, match="already exists"):
        run("split", root, "--out", out)


@pytest.mark.parametrize("options", [{}, {"use_float": True, "rerank": True}, {"protocol": "single-shot"}])
def test_the_report_is_private_and_self_contained_and_keeps_names_as_text(tiny_model, tmp_path, options):
    root = labelled.site(tmp_path / "site", ["<script>", "=1+1", "b", "c"])
    write_report(evaluate(tiny_model, root, **options), page := tmp_path / "report.html")
    html = page.read_text()
    assert "<script" not in html and "&lt;script&gt;" in html
    assert set(re.findall(r'(?:src|href)="([a-z]*)', html)) == {"data"}
    assert (html.count("data:image/svg"), html.count('class="matrix"')) == (2, 2)
    # Four people as best and as worst queries; each has two right answers, ranked first.
    verdicts = np.reshape(re.findall(r'class="tile (right|wrong)"', html), (8, 10))
    assert (verdicts == ["right"] * 2 + ["wrong"] * 8).all()
    assert page.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("cameras", [(1, 2), (1,)])
def test_the_report_says_whether_the_own_camera_is_skipped(tiny_model, tmp_path, cameras):
    result = evaluate(tiny_model, labelled.site(tmp_path / "site", ["a", "b", "c"], cameras=cameras))
    write_report(result, page := tmp_path / "report.html")
    html = page.read_text()
    assert ("own camera are skipped" in html) == (len(cameras) == 2)
    assert f">{result.scores.map:.2f}%<" in html and f">{result.scores.queries}<" in html
    assert "Protocol: mixed, which is every image against all the others." in html


@pytest.mark.parametrize("nobody", ["0000", "-2", "distractors"])
def test_nobody_is_a_wrong_answer_and_never_a_query(tiny_model, tmp_path, nobody):
    names = "{person}_c{camera}s1_00100{shot}_00.jpg"
    for folder in ("query", "gallery"):
        labelled.site(tmp_path / folder, ["0003", "0004", nobody], names, (1, 2))
    for protocol, queries in (("standard", 8), ("mixed", 16), ("across", 16)):
        result = evaluate(tiny_model, tmp_path, protocol=protocol).to_dict()
        assert (result["queries"], result["people"], result["distractors"]) == (queries, 2, 4)


def test_a_pattern_reaches_the_data(tiny_model, tmp_path):
    labelled.site(tmp_path, pattern="{camera}/{person}-{shot}.jpg", cameras=("lobby", "gate"))
    scores = evaluate(tiny_model, tmp_path, pattern="{camera}/{person}-*").scores
    assert (scores.queries, scores.same_camera_rule) == (16, True)


def test_missing_distractors_are_a_users_mistake(tiny_model, tmp_path):
    with pytest.raises(ReidError, match="absent does not exist"):
        evaluate(tiny_model, labelled.site(tmp_path / "site"), distractors=tmp_path / "absent")
