"""`serve --gallery`: its endpoint, and its page in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from served import http, serving

import reid_zoo
from reid_zoo.serving.client import RemoteEncoder

MARKUP = "<img src=x onerror=\"document.title='run'\">"
SEND_FILE = """([type, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "<b>query</b>.jpg"));
    const options = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
    document.body.dispatchEvent(new (type === "drop" ? DragEvent : ClipboardEvent)(type, options));
}"""


@pytest.fixture(scope="module")
def gallery(tmp_path_factory, site_model, crops):
    gallery = reid_zoo.Gallery(tmp_path_factory.mktemp("page") / "site.gallery", site_model)
    gallery.add(crops[0], MARKUP, "</span><script>")
    gallery.add(crops[1:], [path.parent.name for path in crops[1:]], "c2")
    return gallery


@pytest.fixture(scope="module")
def site(gallery):
    with serving(gallery.path.parent / "no exports", gallery=gallery.path) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def page(browser, site):
    expect.set_options(timeout=30_000)
    with browser.new_page() as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(site)
        yield page
    assert errors == []


def test_search_answers_as_the_gallery_does(site, gallery, crops):
    reply = http.post(f"{site}/search?k=4&camera=1&per_person=true", content=crops[2].read_bytes()).json()
    [matches] = gallery.search(crops[2], 4, "c1", per_person=True)
    assert reply == {"bits": 256, "matches": [match.to_dict() for match in matches]}


def test_bad_searches(site, crops):
    for query in ("k=0", "k=many", "k=100000"):
        reply = http.post(f"{site}/search?{query}", content=crops[0].read_bytes())
        assert reply.status_code == 400 and reply.json()["error"].startswith("k: ")
    assert "cannot read" in http.post(f"{site}/search", content=str(crops[0])).json()["error"]
    assert http.post(f"{site}/search", headers={"Origin": "http://site.example"}).status_code == 403
    assert http.get(site, headers={"Host": "site.example"}).status_code == 403


def test_only_the_pictures_that_were_added_are_shown(tiny_model, crops, tmp_path):
    gallery = reid_zoo.Gallery(tmp_path / "g", tiny_model)
    gallery.add(
        [shutil.copy(crops[0], tmp_path / "kept.jpg"), shutil.copy(crops[1], tmp_path / "swapped.jpg")]
    )
    shutil.copy(crops[2], tmp_path / "swapped.jpg")
    with serving(tmp_path, gallery=gallery.path) as url:
        gallery.add(crops[3].read_bytes(), source=str(crops[3]))  # while serving, and naming a file
        html = http.post(f"{url}/search.html", content=crops[0].read_bytes()).text
        assert (html.count("<img "), html.count("no picture")) == (2, 2)
        assert http.get(f"{url}/kept.jpg").status_code == 404


def test_a_gallery_filled_through_a_server_uses_the_exports_model(server, exports, crops, tmp_path):
    reid_zoo.Gallery(tmp_path / "g", RemoteEncoder(f"{server}/v1/models/tiny")).add(crops[:3])
    with serving(exports, gallery=tmp_path / "g") as url:
        assert http.post(f"{url}/search", content=crops[1].read_bytes()).json()["matches"][0]["distance"] == 0


@pytest.mark.parametrize("gesture", ["drop", "paste"])
def test_a_picture_shows_its_matches_and_names_stay_text(page, crops, gesture):
    page.evaluate(SEND_FILE, [gesture, list(crops[0].read_bytes())])
    tiles = page.locator(".results .tile")
    expect(tiles).to_have_count(20)
    assert tiles.first.locator("figcaption > *").all_text_contents() == [
        "1: 0 bits",
        MARKUP,
        "</span><script>",
    ]
    expect(page.locator("#status")).to_have_text("Matches for <b>query</b>.jpg")
    expect(tiles.last.locator("img")).to_have_js_property("naturalWidth", 80)
    assert page.title() == "Search site.gallery"


def test_options_search_again_and_a_bad_file_is_explained(page, crops):
    page.set_input_files("#file", crops[5])
    page.get_by_label("One per person").check()
    expect(page.locator(".results .tile")).to_have_count(7)
    page.get_by_label("Taken by").select_option("front door")
    expect(page.locator(".results .tile b").first).not_to_have_text("1: 0 bits")
    page.set_input_files("#file", __file__)
    expect(page.locator("#status")).to_contain_text("cannot read")
    expect(page.locator(".tile")).to_have_count(0)
