"""The marks and notes of `search --html`."""

import re
import shutil

import pytest
from typer.testing import CliRunner

import reid_zoo
from reid_zoo.cli.main import app
from reid_zoo.data.drawn import draw_people


@pytest.fixture
def search(tmp_path, monkeypatch, tiny_model):
    """Searches two people's four pictures each, and gives the page."""
    monkeypatch.chdir(tmp_path)
    draw_people("people", people=2, images=4, cameras=2)
    reid_zoo.Gallery("g", tiny_model).index("people", labels=True)

    def search(*arguments):
        command = ["search", *arguments, "-g", "g", "--html", "out.html"]
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
        return (tmp_path / "out.html").read_text()

    return search


def marks(html):
    """How many results are right, wrong and the query itself."""
    verdicts = re.findall(r'class="tile (right|wrong)"', html)
    return verdicts.count("right"), verdicts.count("wrong"), html.count("same as the query")


def test_a_file_is_marked_but_not_for_finding_itself(search):
    assert marks(search("people/p001/c1_001.jpg")) == (3, 4, 1)
    assert marks(search(shutil.copy("people/p001/c1_001.jpg", "copy.jpg"))) == (3, 4, 1)
    assert marks(search("people/p001", "--pool", "mean")) == (0, 4, 4)
    reid_zoo.Gallery("g").label("ann", people="p001")
    assert marks(search("people/p001/c1_001.jpg")) == (3, 4, 1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("q/p002/a.jpg", (4, 4, 0)), ("p002_c1_9.jpg", (4, 4, 0)), ("q/nobody/a.jpg", (0, 0, 0))],
)
def test_a_new_file_is_named_by_its_path(search, tmp_path, name, expected):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    draw_people("more", people=1, images=1, seed=3)[0].rename(name)
    assert marks(search(name)) == expected


def test_the_filters_are_stated(search):
    assert "with no filter" in search("people/p001")
    html = search("people/p001", "--in-camera", "c2", "--person", "<b>", "--since", "2026-05-31", "--fast")
    assert "Only entries from camera c2, of &lt;b&gt;, taken at or after 2026-05-31 were searched." in html
    assert "fast search" in html
