"""The page of `serve --gallery`, in real browsers."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait
from served import MARKUP, serving

SEND_FILE = """([type, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "<b>query</b>.jpg"));
    const options = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
    document.body.dispatchEvent(new (type === "drop" ? DragEvent : ClipboardEvent)(type, options));
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def page(browser, site):
    """At a phone's width, and in another time zone than the server."""
    expect.set_options(timeout=30_000)
    with browser.new_page(viewport={"width": 390, "height": 800}, timezone_id="Asia/Tokyo") as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(site)
        expect(page).to_have_title("Search site.gallery")
        yield page
    assert errors == []


def captions(matches):
    return [f"{rank}: {match.distance} bits" for rank, match in enumerate(matches, 1)]


def expect_matches(page, matches):
    expect(page.locator(".tile b")).to_have_text(captions(matches))


def answer(page, action, text=None):
    if text is not None:
        page.locator("#answer").fill(text)
    page.get_by_role("dialog").get_by_role("button", name=action).click()


def test_a_dropped_or_pasted_picture_shows_its_matches_and_names_stay_text(page, gallery, crops):
    for gesture, crop in (("paste", crops[9]), ("drop", crops[0])):
        page.evaluate(SEND_FILE, [gesture, list(crop.read_bytes())])
        expect_matches(page, gallery.search(crop.read_bytes(), 20)[0])
    expect(page.locator("#heading")).to_have_text("<b>query</b>.jpg")
    expect(page.locator("figcaption a", has_text=MARKUP).first).to_be_visible()
    last = page.locator(".tile img").last
    expect(last).to_have_js_property("naturalWidth", 80)
    last.scroll_into_view_if_needed()
    expect(page.locator("#portrait img")).to_be_in_viewport(ratio=1)
    assert page.evaluate(
        "[...document.querySelectorAll('html, figcaption *')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    assert page.title() == "Search site.gallery"


def test_filters_search_again(page, gallery, crops):
    page.set_input_files("#file", crops[5])
    page.get_by_label("Taken by").select_option("front door")
    page.locator("[name=in_camera]").select_option("c2")
    page.get_by_label("One per person").check()
    options = {"camera": "front door", "cameras": "c2", "per_person": True}
    expect_matches(page, gallery.search(crops[5], **options)[0])
    page.get_by_label("From").fill("2026-05-29T17:00")
    expect_matches(page, gallery.search(crops[5], since="2026-05-29T08:00Z", **options)[0])
    page.locator("[name=person]").fill("p002")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_have_text("No entry passes these filters.")


def test_a_result_searches_by_its_stored_code_and_back_returns(page, gallery, crops):
    [matches] = gallery.search(crops[5].read_bytes(), 20)
    page.set_input_files("#file", crops[5])
    result = page.locator(".tile > a").nth(1)
    for choose in (
        result.click,
        lambda: result.press("Enter"),
        lambda: result.drag_to(page.locator(".tile img").first),
    ):
        expect_matches(page, matches)
        choose()
        expect(page.locator("#heading")).to_have_text(f"Entry {matches[1].id}")
        expect_matches(page, gallery.similar(matches[1].id, 20))
        page.go_back()
    expect(page.locator("#heading")).to_have_text(crops[5].name)


def test_people_are_named_merged_and_erased(page, gallery):
    status = page.locator("#status")
    page.get_by_role("link", name="People").click()
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator(".lane")).to_have_count(2)
    expect(page.locator(".lane a")).to_have_count(4)
    page.get_by_role("button", name="Name", exact=True).first.click()
    answer(page, "Save", "ann")
    expect(status).to_have_text("Entry 1 now has the name ann.")
    page.get_by_role("button", name="Rename or merge").click()
    answer(page, "Save", "p002")
    answer(page, "Merge")
    expect(page.locator(".tile")).to_have_count(7)
    page.get_by_role("button", name="Erase", exact=True).first.click()
    answer(page, "Erase")
    expect(status).to_have_text("Erased entry 2.")
    for action in ("Cancel", "Erase"):
        page.get_by_role("button", name="Erase this person").click()
        assert len(gallery) == 23
        answer(page, action)
    expect(status).to_have_text("Erased 6 entries of p002.")
    assert gallery.people() == ["ann", "p003", "p004", "p005", "p006"]


def test_failures_are_plain_and_a_reader_gets_no_buttons(page, gallery, crops, tmp_path):
    status = page.locator("#status")
    with serving(tmp_path, gallery=gallery.path) as url:
        page.goto(f"{url}/#entries")
        expect(page.locator(".tile")).to_have_count(24)
        expect(page.locator("#view button")).to_have_count(0)
        page.set_input_files("#file", __file__)
        expect(status).to_contain_text("is not a picture")
        page.get_by_label("From").press_sequentially("0529")
        page.get_by_label("Matches").focus()
        expect(status).to_contain_text("both a date and a time")
        page.get_by_label("Matches").fill("0")
        page.keyboard.press("Enter")
        expect(status).to_have_text("Matches must be a whole number from 1 to 200.")
    page.get_by_role("link", name="People").click()
    expect(status).to_contain_text("The server cannot be reached.")


@pytest.mark.skipif(not shutil.which("geckodriver"), reason="Firefox's geckodriver is not on PATH")
def test_firefox(site, gallery, crops):
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(shutil.which("geckodriver"))) as firefox:

        def find(selector):
            return firefox.find_element("css selector", selector)

        def wait_for(selector, texts):
            script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)"
            WebDriverWait(firefox, 30, 0.1).until(lambda _: firefox.execute_script(script, selector) == texts)

        firefox.get(site)
        find("#file").send_keys(str(crops[5]))
        wait_for(".tile b", captions(gallery.search(crops[5].read_bytes(), 20)[0]))
        find("[name=in_camera] [value=c2]").click()
        [matches] = gallery.search(crops[5].read_bytes(), 20, cameras="c2")
        wait_for(".tile b", captions(matches))
        find(".tile:nth-child(2) > a").click()
        wait_for(".tile b", captions(gallery.similar(matches[1].id, 20, cameras="c2")))
        firefox.back()
        wait_for(".tile b", captions(matches))
        find("figcaption a").click()
        wait_for(".timeline > span", ["c1", "c2"])
        find("#view > .actions button").click()
        find("#answer").send_keys("ann\ue007")  # Enter
        wait_for("#heading", ["ann"])
    assert len(gallery.entries(people="ann")) == 4
