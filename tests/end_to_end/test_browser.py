"""The page, the API's reference and the report, in headless Chromium against a real server."""

import re
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

import pickrank
import synthetic
from common import feedback_records
from pickrank import InputError
from pickrank.feedback.store import FeedbackStore
from servers import api_client, api_server, eventually

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"
PHONE_WIDTH = 360


@pytest.fixture(scope="module")
def catalogue_folder(support, tmp_path_factory):
    items = list({c["id"]: c for record in support for c in record["candidates"]}.values())
    model = synthetic.fit(support, catalogue=items, epochs=0, adapter_epochs=0)
    return synthetic.saved(model, tmp_path_factory.mktemp("model") / "catalogue")


def opened(page, url):
    page.goto(url)
    expect(page.locator("#results li").first).to_be_visible()


def rank(page, query, *candidates):
    page.get_by_label("Query", exact=True).fill(query)
    page.get_by_label("Candidates").fill("\n".join(candidates))
    page.get_by_role("button", name="Rank").click()


def records(model="test"):
    try:
        return list(feedback_records(model))
    except InputError:
        return []


def picks():
    return [record["chosen"] for record in records()]


def test_the_page_ranks_explains_and_sends_a_pick_by_keyboard(page, text_folder):
    with api_server(text_folder, feedback=True) as url:
        opened(page, url)
        page.get_by_label("Query", exact=True).fill("The mitochondrion makes the cell's ATP")
        page.get_by_label("Candidates").fill(f"Cell biology\n{MARKUP}")
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#results .name")).to_have_text(["Cell biology", MARKUP])
        expect(page.locator("#novelty")).to_be_visible()
        expect(page.locator("#action")).to_have_text("Hand over to a person")
        expect(page.locator("#results .reasons").first).to_contain_text("base ranker +")
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#results .outcome").last).to_have_text("Your pick is recorded.")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
    assert page.title() == "pickrank"
    assert all(requested.startswith((url, "data:")) for requested in page.requested)
    # The example that the page opened with is not among them.
    assert picks() == [["1"]]


def test_results_go_when_the_form_changes_and_the_example_is_no_traffic(page, text_folder):
    with api_server(text_folder, feedback=True) as url:
        opened(page, url)
        page.get_by_label("Query", exact=True).fill("another query")
        expect(page.locator("#results li")).to_have_count(0)
        expect(page.locator("#reply")).to_be_hidden()
        assert page.request.head(url).status == 200
        page.get_by_role("button", name="Rank").click()
        expect(page.locator("#results li").first).to_be_visible()
        counted = re.compile(r"^pickrank_rankings_total\{.*\} 1\.0$", re.M)
        eventually(lambda: counted.search(page.request.get(f"{url}/metrics").text()))


def test_a_pick_can_be_changed_undone_or_none_and_a_failed_one_says_so_beside_it(page, text_folder):
    with api_server(text_folder, feedback=True) as url:
        opened(page, url)
        opened(page, url)
        assert picks() == []
        rows, outcomes = page.locator(".result"), page.locator(".outcome:not(:empty)")
        for name, said, stored in [
            ("Pick Track an order", "recorded", ["3"]),
            ("Pick Close your account", "recorded", ["2"]),
            ("Pick Close your account", "taken back", []),
            ("Pick Track an order", "recorded", ["3"]),
            ("Pick none of these", "recorded", []),
        ]:
            page.get_by_role("button", name=name).click()
            expect(outcomes).to_have_text([f"Your pick is {said}."])
            eventually(lambda stored=stored: picks() == [stored])
            # A pick that is taken back does not say that nothing was right.
            assert [r["is_waiting"] for r in feedback_records("test")] == [said == "taken back"]
    page.get_by_role("button", name="Pick Track an order").click()
    expect(rows.filter(has_text="Track an order")).to_contain_text(
        "It may not have been recorded: The server cannot be reached."
    )


def test_the_page_and_a_locked_store_agree_even_once_the_user_types(page, text_folder, home):
    with api_server(text_folder, feedback=True) as url:
        opened(page, url)
        rank(page, "where is my parcel", "Track an order", "Close your account")
        eventually(lambda: page.wait_for_timeout(20) or picks())
        with closing(sqlite3.connect(home / "feedback.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            page.get_by_role("button", name="Pick Track an order").click()
            page.get_by_label("Query", exact=True).fill("another query")
            failure = page.get_by_role("alert")
            expect(failure).to_contain_text("“Track an order” failed. Nothing was recorded")
            expect(failure).to_be_in_viewport()
        page.wait_for_timeout(500)  # A write that still waited for the lock would go through now.
        assert picks() == [[]]
        page.get_by_role("button", name="Try again").click()
        expect(failure).to_have_count(0)
        assert picks() == [["0"]]


@pytest.mark.parametrize("delay", [0, 150])
def test_a_double_click_counts_once(page, text_folder, delay):
    with api_server(text_folder, feedback=True) as url:
        opened(page, url)
        page.get_by_role("button", name="Rank").dblclick(delay=delay)
        page.get_by_role("button", name="Pick Track an order").dblclick(delay=delay)
        expect(page.locator(".outcome:not(:empty)")).to_have_text(["Your pick is recorded."])
    assert picks() == [["3"]]


def test_an_answer_is_only_of_the_results_that_could_be_seen(page, shop_folder):
    with api_server(shop_folder, feedback=True) as url:
        opened(page, url)
        page.get_by_label("Candidates").fill("")
        page.get_by_role("button", name="Rank").click()
        expect(page.locator("#notes")).to_contain_text("4 more results are not shown")
        seen = page.locator("#results .name").all_inner_texts()
        for name, chosen in [("none of these", []), (seen[-1], seen[-1:])]:
            button = page.get_by_role("button", name=f"Pick {name}", exact=True)
            button.click()
            expect(button).to_have_text("Undo")
            (record,) = records()
            assert (record["shown"], record["chosen"]) == (seen, chosen)


def test_the_form_follows_a_promotion_and_the_example_is_stored_as_shown(
    page, register, model, shop, mlflow_client
):
    first, second = register(model), register(shop)
    mlflow_client.set_registered_model_alias("shop", "champion", first)
    with api_server("shop", feedback=True) as url:
        opened(page, url)
        seen = page.locator("#results .name").all_inner_texts()
        mlflow_client.set_registered_model_alias("shop", "champion", second)
        expect(page.locator("#candidates-hint")).to_contain_text("all 24 items")
        expect(page.get_by_label("History")).to_be_visible()
        page.locator("#results .pick").last.click()
        expect(page.locator("#results .outcome").last).to_have_text("Your pick is recorded.")
        (record,) = records("shop")
        assert (record["shown"], record["chosen"]) == (seen, seen[-1:])
        assert list(FeedbackStore().pick_counts()) == [("shop", "1")]
        page.get_by_role("button", name="Load its example").click()
        expect(page.locator("#results .values").first).to_contain_text("brand: ")
        expect(page.locator("#model")).to_have_text("shop, version 2")


def test_fields_can_be_seen_and_edited_and_a_model_without_queries_asks_for_none(page, shop_folder):
    with api_server(shop_folder) as url:
        opened(page, url)
        expect(page.locator("#query")).to_be_hidden()
        page.get_by_label("Candidates").fill('p1\n{"id": "p2", "price": 0.5}')
        expect(page.locator("#fields legend")).to_have_text(["p1", "p2"])
        p1, p2 = page.locator("#fields fieldset").all()
        expect(p1.get_by_label("brand")).to_have_value("bolt")
        expect(p2.get_by_label("price")).to_have_value("0.5")
        for prices, first in [(("90", "5"), "p2"), (("5", "90"), "p1")]:
            for row, price in zip((p1, p2), prices, strict=True):
                row.get_by_label("price").fill(price)
            page.keyboard.press("Enter")
            expect(page.locator("#results .name").first).to_have_text(first)
            expect(page.locator("#results .values").first).to_contain_text("price: 5")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH


def test_a_form_that_cannot_be_ranked_takes_the_old_results_away(page, text_folder):
    with api_server(text_folder, feedback=True) as url:
        for query, candidates, cause in [
            (" ", ["a", "b"], "Type a query first"),
            ("hi", ["a", "", '{"text": "b"'], "Line 3 of the candidates starts with { but is not"),
            ('{"text": ', ["a"], "The query starts with { but is not"),
            ("hi", [], "Give some candidates"),
            ("hi", ['{"id": "unknown"}'], "there is no catalogue"),
        ]:
            opened(page, url)
            rank(page, query, *candidates)
            expect(page.get_by_role("alert")).to_contain_text(cause)
            expect(page.get_by_role("alert")).to_be_in_viewport()
            expect(page.locator(".pick:visible")).to_have_count(0)
    assert picks() == []


def test_it_shows_that_it_is_busy_and_rounds_no_chance_to_certainty(page, text_folder):
    held = []
    with api_server(text_folder) as url:
        opened(page, url)
        page.route("**/v1/rank", lambda route: held.append(route))
        rank(page, "I forgot my password", "reset my password")
        expect(page.get_by_text("Ranking…")).to_be_visible()
        eventually(lambda: page.wait_for_timeout(20) or held)[0].continue_()
        expect(page.locator("#summary")).to_have_text(re.compile(r"a chance of >99.9%\.$"))
        expect(page.get_by_text("Ranking…")).to_be_hidden()
        expect(page.locator("#action")).to_have_text("Suggest the first result")
        assert "`" not in page.locator("#reply").inner_text()
        # This model takes no image and no history, and feedback is off.
        for absent in ("#image", "#history", "#features", ".pick >> nth=0"):
            expect(page.locator(absent)).to_be_hidden()


def test_catalogue_items_go_by_their_ids_and_show_their_texts(page, catalogue_folder):
    with api_server(catalogue_folder) as url:
        opened(page, url)
        rank(page, "I want my money back", '{"id": "1", "text": "Our history"}', "rfund", "refund")
        expect(page.locator("#results .name")).to_have_count(3)
        expect(page.locator("#results")).to_contain_text("Start a return and refund")
        expect(page.locator("#notes")).to_contain_text("ranked as text: “rfund”.")
        rank(page, "I forgot my password")
        expect(page.locator("#results .name").first).to_have_text("Send a password reset link")


def test_features_and_a_history_reach_the_model(page, shop_folder):
    with api_server(shop_folder) as url:
        opened(page, url)
        page.get_by_label("History").fill("p1, p5")
        page.get_by_label("Precision").select_option("70%")
        with page.expect_request("**/v1/rank") as sent:
            page.get_by_role("button", name="Rank").click()
        expect(page.locator("#results")).to_contain_text("history +")
        assert (sent.value.post_data_json["history"], sent.value.post_data_json["precision"]) == (
            ["p1", "p5"],
            0.7,
        )


@pytest.mark.parametrize(("path", "shown"), [("/", "#results li"), ("/docs", ".route")])
def test_both_pages_ask_for_the_key_and_tell_a_wrong_one(
    page, bundle_folder, monkeypatch, path, shown
):
    monkeypatch.setenv("PICKRANK_API_KEY", "secret")
    with api_server(bundle_folder) as url:
        page.goto(url + path)
        for said, key in [
            ("This server needs its API key.", "guess"),
            ("That key is wrong.", "“secret”"),
            ("That key is wrong.", "secret"),
        ]:
            expect(page.get_by_role("alert")).to_have_text(said)
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
        expect(page.locator(shown).first).to_be_visible()
        # The tab remembers it on the other page, and on the way back.
        page.locator("header a").click()
        expect(page.locator(".route" if path == "/" else "#results li").first).to_be_visible()
        page.go_back()
        expect(page.locator(shown).first).to_be_visible()
        expect(page.locator("#key-form:visible, .error:visible")).to_have_count(0)


def test_the_reference_needs_no_other_host_and_its_bodies_are_answered(page, text_folder):
    with api_server(text_folder, feedback=True) as url:
        page.goto(f"{url}/docs")
        expect(page.locator(".route").first).to_contain_text("POST /v1/rank")
        for route in page.locator(".route").all():
            route.locator("summary").click()
            if (title := route.locator("summary").inner_text()).startswith("PUT"):
                route.locator("textarea").fill('{"items": [{"id": "a/b?", "text": "A kettle"}]}')
            elif title.startswith("DELETE"):
                route.get_by_label("The item's id").fill("a/b?")
            route.get_by_role("button", name="Send").click()
            expect(route.locator("pre")).to_have_text(re.compile(r"^200\n"))
            assert "`" not in "".join(route.locator("summary, table").all_inner_texts())
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
    assert all(requested.startswith((url, "data:")) for requested in page.requested)


def test_the_report_stands_alone_explains_itself_and_fits_a_phone(
    page, text_folder, support, tmp_path
):
    wrong = {"query": MARKUP, "candidates": [MARKUP, "Track an order"], "chosen": [1]}
    with api_client(text_folder, feedback=True) as client:
        client.post("/v1/rank", json={"query": "hi", "candidates": ["a", "b"]})
    data = [synthetic.write_jsonl(tmp_path / "lists.jsonl", [*support, wrong]), "feedback:test"]
    result = pickrank.evaluate(text_folder, data, report=tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.get_by_text(MARKUP, exact=True).last).to_be_visible()
    expect(page.locator("table").first).to_contain_text(f"{result['model']['ndcg@10']:.3f}")
    body = page.locator("body")
    expect(body).to_contain_text(
        "rest on the 97 lists that prefer one candidate to another. The data has 1 more"
    )
    for part in (
        "Thresholds of your own",
        "If it had been served",
        "By the picked item",
        "lost the most",
    ):
        expect(body).to_contain_text(part)
    assert page.locator("dt").all_inner_texts() == list(result["model"])
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    assert len([url for url in page.requested if not url.startswith("data:")]) == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
    # A word of the data's path may be longer than a line.
    assert [word for word in page.evaluate(SPLIT_WORDS) if word not in str(tmp_path)] == []
    expect(body).to_contain_text(f"The data is {data[0]} and feedback:test.")
    for width in (PHONE_WIDTH, 390, 769, 1200):
        page.set_viewport_size({"width": width, "height": 740})
        assert page.evaluate(CUT_CELLS) == []
    page.set_viewport_size({"width": 390, "height": 740})
    label = "cell => getComputedStyle(cell, '::before').content"
    assert page.locator("td").nth(2).evaluate(label) == '"gain over the base"'


def test_a_report_on_feedback_names_typed_candidates_by_their_texts(text_folder):
    with api_client(text_folder, feedback=True) as client:
        for texts in (["Bananas", "Reset your password"], ["Pears", "Unlock your account"]):
            request = {"query": "I forgot my password", "candidates": texts}
            reply = client.post("/v1/rank", json=request).json()
            client.post("/v1/feedback", json={"request_id": reply["request_id"], "chosen": ["0"]})
    result = pickrank.evaluate(text_folder, "feedback:test", by="item")
    assert [row["value"] for row in result["slices"]["item"]] == ["Bananas", "Pears"]
    assert result["confusions"][0]["first"] == "Reset your password"


CUT_CELLS = """() => [...document.querySelectorAll("td, tbody th")]
  .filter((cell) => cell.scrollWidth > cell.clientWidth + 1
    || cell.getBoundingClientRect().right > innerWidth)
  .map((cell) => cell.textContent)"""

SPLIT_WORDS = r"""() => {
  const split = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/\w+/g)) {
      const range = document.createRange();
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (range.getClientRects().length > 1) split.push(word[0]);
    }
  }
  return split;
}"""
