"""The page and the report, in headless Chromium."""

import shutil

import PIL.Image
import pytest
from playwright.sync_api import expect, sync_playwright

import pickrank
from pickrank.feedback.export import feedback_records
from servers import api_server

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 360, "height": 740})
        page.requested = []
        page.on("request", lambda request: page.requested.append(request.url))
        expect.set_options(timeout=30_000)
        yield page


def test_the_page_ranks_and_sends_a_pick_by_keyboard(page, text_folder, tmp_path):
    with api_server(text_folder, feedback=True) as url:
        page.goto(url)
        expect(page.locator("#results li")).to_have_count(4)
        page.get_by_label("Query", exact=True).fill("The mitochondrion makes the cell's ATP")
        page.get_by_label("Candidates").fill(f"Cell biology\n{MARKUP}")
        for key in ("Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#results .name")).to_have_text(["Cell biology", MARKUP])
        expect(page.locator("#novelty")).to_be_visible()
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("status")).to_have_text("Your pick is recorded.")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        PIL.Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
        page.get_by_label("or drop in an image").set_input_files(tmp_path / "a.png")
        expect(page.get_by_role("alert")).to_contain_text("reads no images")
    assert page.title() == "pickrank"
    assert all(requested.startswith((url, "data:")) for requested in page.requested)
    assert [record["chosen"] for record in feedback_records("test")] == [[], ["1"]]


def test_the_page_opens_with_an_example_for_vectors_and_asks_for_the_key(
    page, bundle_folder, monkeypatch
):
    monkeypatch.setenv("PICKRANK_API_KEY", "secret")
    with api_server(bundle_folder) as url:
        page.goto(url)
        page.get_by_label("API key").fill("secret")
        page.keyboard.press("Enter")
        expect(page.locator("#results li")).to_have_count(4)


def test_the_report_stands_alone_and_shows_text_as_text(page, text_folder, support, tmp_path):
    wrong = {"query": MARKUP, "candidates": [MARKUP, "Track an order"], "chosen": [1]}
    result = pickrank.evaluate(text_folder, [*support, wrong], report=tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.get_by_text(MARKUP, exact=True)).to_have_count(2)
    expect(page.locator("table").first).to_contain_text(f"{result['model']['ndcg@10']:.3f}")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    assert len([url for url in page.requested if not url.startswith("data:")]) == 1
