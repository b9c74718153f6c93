import json
import shutil
from html.parser import HTMLParser

import pytest
from sites import TINY
from typer.testing import CliRunner

from reid_zoo import ReidError
from reid_zoo.cli.main import app
from reid_zoo.data.drawn import draw_people


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def answer(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def tags_of(page):
    parser, tags = HTMLParser(), []
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page.read_text())
    return tags


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draw_people("people", people=6, images=4, cameras=2)
    run("index", "people", "--gallery", "g", "--model", TINY)


def test_search_prints_filtered_results():
    (found,) = answer("search", "people/p002/c1_001.jpg", "--gallery", "g", "-k", 3)
    assert found["results"][0].items() >= {"person": "p002", "distance": 0}.items()
    (found,) = answer("search", "people/p002", "-g", "g", "--pool", "mean", "--per-person", "--in-camera", 2)
    assert sorted((m["person"], m["camera"]) for m in found["results"]) == [
        (f"p00{n}", "c2") for n in range(1, 7)
    ]
    assert len(run("search", "people/p002", "-g", "g", "-k", 2, "--fast").stdout.splitlines()) == 1 + 4 * 2


def test_the_page_is_self_contained_and_names_stay_text(tmp_path):
    run("gallery", "label", "g", '"><script>alert(1)</script>', "--person", "p001")
    (tmp_path / "people/p003/c1_001.jpg").unlink()
    run("search", "people/p001/c1_001.jpg", "-g", "g", "-k", 30, "--html", "out.html")
    tags = tags_of(tmp_path / "out.html")
    sources = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert len(sources) == 1 + 23
    assert all(source.startswith("data:image/jpeg") for source in sources)
    assert "script" not in dict(tags)
    assert (tmp_path / "out.html").stat().st_mode & 0o077 == 0


def test_a_bad_image_sets_the_exit_status(tmp_path):
    (tmp_path / "people/p001/bad.jpg").write_text("no image")
    draw_people("more", people=1, images=1, seed=1)[0].rename("people/p001/good.jpg")
    result = run("index", "people", "-g", "g", "--json", status=1)
    assert "bad.jpg" in result.stderr
    assert json.loads(result.stdout).items() >= {"added": 1, "unchanged": 24, "failed": 1}.items()


@pytest.mark.parametrize("command", ["search", "identify"])
def test_an_unreadable_query_is_named_and_the_rest_are_answered(tmp_path, command):
    (tmp_path / "people/p001/bad.jpg").write_text("no image")
    result = run(command, "people/p001", "-g", "g", "--json", status=1)
    assert "bad.jpg" in result.stderr
    answers = [row for row in json.loads(result.stdout) if row.get("status") != "unreadable"]
    nearest = [row.get("nearest") or row["results"][0] for row in answers]
    assert [match["source"] for match in nearest] == [str(tmp_path / row["query"]) for row in answers]
    assert len(answers) == 4


def test_a_first_index_that_reads_nothing_leaves_no_gallery(tmp_path):
    (tmp_path / "bad.jpg").write_text("no image")
    run("index", "bad.jpg", "-g", "new", "--model", TINY, status=1)
    assert not (tmp_path / "new").exists()
    run("index", "bad.jpg", "people", "-g", "new", "--model", TINY, status=1)
    assert answer("gallery", "info", "new")["entries"] == 24


def test_index_reads_a_pattern_and_says_what_it_read(caplog):
    caplog.set_level("INFO", "reid_zoo")
    assert answer("index", "people", "-g", "g", "--pattern", "{camera}/{person}_*")["updated"] == 24
    assert answer("gallery", "info", "g")["people"] == 2
    assert "2 people" in caplog.text


def test_erasing_can_be_tried_first_and_lasts_until_it_is_undone():
    assert answer("gallery", "remove", "g", "--person", "p001", "--dry-run") == {
        "would_remove": 4,
        "entries": 24,
    }
    run("gallery", "remove", "g", "--person", "p001")
    assert "--restore" in run("index", "people", "-g", "g").stderr
    assert answer("index", "people", "-g", "g", "--restore").items() >= {"added": 4, "entries": 24}.items()


def test_calibrating_a_model_or_a_gallery_turns_distances_into_answers():
    pair = ["people/p001/c1_001.jpg"] * 2
    assert "reid-zoo calibrate" in run("compare", *pair, "--model", TINY).stderr
    assert "reid-zoo calibrate" in run("identify", pair[0], "-g", "g").stderr
    assert "Nothing is stored" in run("calibrate", TINY, "people").stderr
    fitted = answer("calibrate", TINY, "people", "--rate", 0.2, "--out", "calibrated")
    assert answer("compare", *pair, "--model", "calibrated")["threshold"] == fitted["threshold"]
    assert answer("calibrate", "g", "--rate", 0.2)["threshold"] == fitted["threshold"]
    assert "same person" in run("compare", *pair, "-g", "g").stdout
    assert answer("identify", pair[0], "-g", "g")[0]["person"] == "p001"
    assert "20% false matches" in run("gallery", "info", "g").stdout


def test_enrolling_starts_from_no_gallery(tmp_path):
    assert "false matches  missed" in run("calibrate", TINY, "people", "--out", "calibrated").stdout
    image = "people/p001/c1_001.jpg"
    for name, options in (("a", ("--model", "calibrated")), ("b", ("--model", TINY, "--threshold", 20))):
        new, back = (answer("identify", image, "-g", name, "--enrol", *options)[0] for _ in "12")
        assert (new["status"], back["status"], back["person"]) == ("enrolled", "match", new["person"])
    with pytest.raises(ReidError, match="--threshold"):
        run("identify", image, "-g", "c", "--enrol", "--model", TINY)
    assert not (tmp_path / "c").exists()


def test_search_explains_a_fair_order_and_offers_the_plain_one():
    assert "each camera" in run("search", "people", "-g", "g", "-k", 24).stderr
    for found in answer("search", "people", "-g", "g", "-k", 24, "--plain"):
        distances = [match["distance"] for match in found["results"]]
        assert distances == sorted(distances)


def test_a_gallery_is_looked_after(tmp_path):
    assert answer("gallery", "remove", "g", "--person", "p001") == {"removed": 4, "entries": 20}
    assert answer("gallery", "remove", "g", "--older-than", "30d")["removed"] == 0
    assert [entry["id"] for entry in answer("gallery", "list", "g", "--limit", 2)] == [5, 6]
    assert answer("gallery", "export", "g", "--out", "g.csv") == {"exported": 20}
    shutil.rmtree("people/p002")
    assert run("gallery", "reencode", "g", TINY, "--drop-missing").stderr.count("(p002)") == 4
    assert answer("gallery", "info", "g").items() >= {"entries": 16, "cameras": {"c1": 8, "c2": 8}}.items()


def test_every_command_takes_a_url_and_prints_no_password(postgresql, tmp_path):
    url, image, printed = postgresql.url(), "people/p001/c1_001.jpg", []

    def ask(*arguments):
        printed.append(run(*arguments).output)
        return answer(*arguments)

    assert answer("gallery", "copy", "g", url)["copied"] == 24
    assert ask("index", "people", "-g", url)["unchanged"] == 24
    assert ask("search", image, "-g", url, "--html", "out.html") == answer("search", image, "-g", "g")
    assert ask("calibrate", url)["threshold"] == ask("calibrate", TINY, "people", "-g", url)["threshold"]
    assert ask("identify", image, "-g", url)[0]["person"] == "p001"
    assert ask("compare", image, image, "-g", url)["same"]
    assert ask("gallery", "label", url, "ann", "--entry", 1) == {"labelled": 1}
    assert ask("gallery", "list", url, "--person", "ann")[0]["id"] == 1
    assert ask("gallery", "export", url, "--out", "g.csv") == {"exported": 24}
    assert ask("gallery", "reencode", url, TINY)["reencoded"] == 24
    assert ask("gallery", "remove", url, "--older-than", "0d")["entries"] == 0
    printed += [str(ask("gallery", "info", url)), run("search", image, "-g", url).output]
    printed += [run("gallery", "copy", url, postgresql.url()).output, (tmp_path / "out.html").read_text()]
    new = postgresql.url()
    for mistake in (
        ("index", "nowhere", "-g", new, "--model", TINY),
        ("gallery", "info", new),
        ("calibrate", new),
        ("calibrate", url, "-g", "g"),
        ("gallery", "copy", "g", url),
        ("gallery", "export", "g", "--out", url),
    ):
        with pytest.raises(ReidError) as error:
            run(*mistake)
        printed.append(str(error.value))
    assert not [text for text in printed if "hunter2" in text]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["g", "g.csv", "out.html", "people"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("search people -g typo", "there is no gallery typo"),
        ("search people -g g --html g", "end it in .html"),
        ("search people -g g --since noon", "is no time"),
        (f"index nowhere -g typo --model {TINY}", "does not exist"),
        (f"index people -g typo --time noon --model {TINY}", "is no time"),
        (f"calibrate {TINY} people -g typo --rate 5", "a fraction"),
        ("gallery remove typo --person p001", "there is no gallery typo"),
        ("gallery remove g --before 202605311430", "is no time"),
        ("gallery remove g --person p001 --person P002", "no person 'P002'; did you mean 'p002'"),
        ("gallery remove g --person p01 --older-than 0d", "no person 'p01'"),
        ("gallery remove g --entry 1 --entry 99", "no entry 99"),
        ("gallery remove g --entry 1 --person p002", "other people"),
        ("gallery label g ann --person p01", "no person 'p01'"),
        ("gallery remove g", "say which"),
        ("gallery remove g --person p01", "no person 'p01'"),
        ("gallery remove g --older-than 3m", "is no age"),
        ("gallery export g --out g", "the gallery itself"),
        ("gallery export g --out g.xlsx", "end its name in"),
        ("compare people people -g g", "two images"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(tmp_path, command, message):
    with pytest.raises(ReidError, match=message):
        run(*command.split())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["g", "people"]
    assert answer("gallery", "info", "g")["entries"] == 24


@pytest.mark.parametrize(("folder", "queries"), [((), 8), (("people",), 6), (("people/p001",), 2)])
def test_the_demo_writes_a_page(tmp_path, folder, queries):
    result = run("demo", *folder, "--model", TINY)
    assert [tag for tag, _ in tags_of(tmp_path / "demo.html")].count("section") == queries
    assert ("are drawn" in (tmp_path / "demo.html").read_text()) == (not folder)
    assert (tmp_path / "demo-linked.html").exists() == ("linked person" in result.stdout) == (not folder)
    if not folder:
        assert result.stdout.count("cam1:") == result.stdout.count("cam2:") == 16
        assert [tag for tag, _ in tags_of(tmp_path / "demo-linked.html")].count("img") == 32
