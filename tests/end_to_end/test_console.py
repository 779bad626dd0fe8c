"""The console's three views, in headless Chromium against a real server."""

import httpx2
import pytest
from playwright.sync_api import expect

import synthetic
from common import feedback_records
from pickrank.feedback.live_quality import live_quality
from pickrank.feedback.store import FeedbackStore
from pickrank.serving.server import serving
from servers import api_client, eventually

pytestmark = pytest.mark.slow

MARKUP = "<b>bold</b> parcel"


@pytest.fixture(scope="module")
def folders(support, recommender, tmp_path_factory):
    items = list({c["id"]: c for record in support for c in record["candidates"]}.values())
    named = {"desk": synthetic.fit(support, catalogue=items, epochs=0), "shop": recommender}
    folder = tmp_path_factory.mktemp("models")
    return [
        str(synthetic.saved(m.with_manifest(name=name), folder / name)) for name, m in named.items()
    ]


def is_within_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize(
    ("theme", "in_process"), [("light", True), pytest.param("dark", False, marks=pytest.mark.ray)]
)
def test_one_can_search_and_filter_label_by_keyboard_and_see_the_traffic(
    page, folders, tmp_path, theme, in_process
):
    page.emulate_media(color_scheme=theme)
    with serving(folders, "127.0.0.1", 0, in_process, feedback=True) as url:
        for query in (MARKUP, "I forgot my password", "something else"):
            assert httpx2.post(f"{url}/v1/rank", json={"query": query}, trust_env=False).is_success
        eventually(lambda: httpx2.get(f"{url}/page/queue", trust_env=False).json()[2:])

        page.goto(f"{url}/#review")
        count, query = page.locator("#review-count"), page.locator("#review-query")
        expect(count).to_have_text("0 labelled, 3 waiting")
        while query.text_content() != MARKUP:
            before = query.text_content()
            page.keyboard.press("s")
            expect(query).not_to_have_text(before)
        page.screenshot(path=tmp_path / "review.png")
        assert is_within_the_screen(page)
        for key, labelled in ("n", 1), ("u", 0), ("2", 1):
            page.keyboard.press(key)
            expect(count).to_contain_text(f"{labelled} labelled")
        (record,) = (each for each in feedback_records("desk") if each["chosen"])
        assert record["chosen"] == record["shown"][1:2]
        assert record["lists"].queries.texts.tolist() == [MARKUP]
        # A reviewer's answer neither calibrates nor speaks for the promise.
        assert record["lists"].selected.tolist() == [1]
        assert [each["coverage"] for each in live_quality(FeedbackStore(), "desk").values()] == [
            None
        ]

        page.get_by_role("link", name="Live").click()
        expect(page.locator("#live-view svg")).to_have_count(2)
        expect(page.locator("#trial")).to_contain_text("No challenger")
        page.screenshot(path=tmp_path / "live.png", full_page=True)
        assert is_within_the_screen(page)

        page.get_by_label("Model").select_option("shop")
        expect(page.locator("#model")).to_contain_text("shop")
        page.get_by_role("link", name="Try").click()
        page.get_by_label("History").fill("")
        page.get_by_label("Search the catalogue").fill("s13-12")
        page.get_by_role("button", name="Add to history").click()
        expect(page.get_by_label("History")).to_have_value("s13-12")
        page.get_by_label("Filter").fill('{"shelf": "Shelf 13", "price": {"min": 21}}')
        page.get_by_role("button", name="Rank", exact=True).click()
        expect(page.locator("#results .name")).to_have_count(4)
        assert set(page.locator("#results .name").all_text_contents()) == {
            f"s13-{n}" for n in range(21, 25)
        }
        page.screenshot(path=tmp_path / "try.png", full_page=True)
        assert is_within_the_screen(page)


def test_a_server_that_is_open_to_anyone_shows_nobodys_queries(folders):
    with api_client(folders, host="0.0.0.0", feedback=True, no_auth=True) as client:
        assert client.get("/page/queue").status_code == 403
