import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from labelled import site
from PIL import Image
from playwright.sync_api import sync_playwright
from sites import TINY
from typer.testing import CliRunner

import reid_zoo
from reid_zoo.cli.main import app
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.records import by_person
from reid_zoo.pages import groups as groups_page
from reid_zoo.retrieval.labelling import File

ODD = "=<img src=x onerror=alert(1)>,é"


@pytest.fixture
def crops(tmp_path, monkeypatch):
    """Six crops each of five people, as CAMERA/NUMBER.jpg."""
    monkeypatch.chdir(tmp_path)
    paths = []
    for number, path in enumerate(draw_people("drawn", people=5, images=6, cameras=2)):
        paths.append(Path("crops", ("door", "hall")[number % 2], f"{number:02}.jpg"))
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        path.rename(paths[-1])
    return paths


def groups_in(table):
    people = by_person(reid_zoo.open_dataset(table).records)
    return {person: sorted(int(Path(record.name).stem) for record in own) for person, own in people.items()}


def test_the_command_writes_data_and_names_a_bad_image(crops):
    Path("crops/door/bad.jpg").write_text("no image")
    arguments = [
        "cluster",
        "crops",
        "--out",
        "people.csv",
        "--pattern",
        "{camera}/*",
        "--model",
        TINY,
        "--json",
    ]
    result = CliRunner().invoke(app, [*arguments, "--html", "page.html"], catch_exceptions=False)

    groups = groups_in("people.csv").values()
    counts = {"images": 30, "people": len(groups), "ungrouped": 30 - sum(map(len, groups))}
    assert (result.exit_code, json.loads(result.stdout)) == (1, counts)
    assert "bad.jpg" in result.stderr
    assert Path("people.csv").read_text().startswith("path,person,camera\ncrops/door/00.jpg,p001,door\n")
    assert 5 <= len(groups) <= 7
    assert all(group[0] // 6 == group[-1] // 6 for group in groups)
    assert Path("page.html").stat().st_mode & 0o077 == 0
    with pytest.raises(reid_zoo.ReidError, match="already exists"):
        reid_zoo.cluster("crops", "people.csv")


def test_tables_and_images_in_memory_are_grouped_alike(crops, tiny_model):
    Path("list.csv").write_text("path;camera\n" + "".join(f"{path};{path.parent.name}\n" for path in crops))
    listed = reid_zoo.cluster("list.csv", model=tiny_model)
    arrays = [np.asarray(Image.open(image.path)) for image in listed]
    found = reid_zoo.cluster(arrays, model=tiny_model, camera=[image.camera for image in listed])
    assert [image.person for image in found] == [image.person for image in listed]
    assert {image.camera for image in found} == {"door", "hall"}
    with pytest.raises(reid_zoo.ReidError, match="in memory"):
        reid_zoo.cluster(arrays, "people.csv")


def test_the_page_merges_splits_names_and_saves(crops, monkeypatch):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH")
    monkeypatch.setattr(groups_page, "MAX_TILES", 20)  # so that each group hides two of its six crops
    files = [File(str(path), f"p00{number // 6 + 1}", ODD) for number, path in enumerate(crops)]
    groups_page.write_groups(
        "page.html", [files[first : first + 6] for first in range(0, 30, 6)], "fixed.csv"
    )
    events = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"]).new_page()
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda item: events.append(item))
        page.on("request", lambda request: request.url.startswith("http") and events.append(request))
        page.goto(Path("page.html").absolute().as_uri())
        cards = page.locator(".group")
        cards.nth(1).locator(".name").fill(ODD)
        cards.nth(1).locator(".tick").click()
        cards.nth(0).locator(".tick").click()
        page.click("#merge")
        for number in (12, 13):
            page.click(f".crop[title$='{number}.jpg']")
        page.click("#split")
        page.click(".crop[title$='18.jpg']")
        page.click("#drop")
        cards.nth(4).locator(".tick").click()
        page.click("#drop")
        page.click("#undo")
        assert page.inner_text("#status") == "5 groups, not saved yet"
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(saved := Path("downloads", download.value.suggested_filename))

    assert events == []
    assert f'"\'{ODD}","\'{ODD}"' in saved.read_text("utf-8")
    assert groups_in("downloads/fixed.csv") == {
        ODD: [*range(12)],
        "split1": [12, 13],
        "p003": [*range(14, 18)],
        "p004": [*range(19, 24)],
        "p005": [*range(24, 30)],
    }


def test_a_pattern_reads_the_files_of_an_iterator(tiny_model, tmp_path):
    site(tmp_path, pattern="{camera}/{person}_{shot}.jpg", cameras=("gate", "hall"))
    found = reid_zoo.cluster(tmp_path.rglob("*.jpg"), model=tiny_model, pattern="{camera}/*")
    assert {image.camera for image in found} == {"gate", "hall"}
