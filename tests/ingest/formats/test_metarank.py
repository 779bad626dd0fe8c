import random

import pytest

from common import (
    SHOP_ITEMS,
    SHOP_SHOWN,
    SHOP_TIMES,
    TOOLS,
    as_read,
    assert_reads_as_shop,
    item_event,
    metarank_fields,
    problems_in,
)
from pickrank.ingest.reader import Reader
from pickrank.system.storage import Location
from synthetic import read_lists, write_jsonl


def metarank():
    def event(kind, id_, **cells):
        return {"event": kind, "id": id_, "timestamp": SHOP_TIMES.get(id_, "1700000000000")} | cells

    events = [
        event("item", "e", item=i, fields=metarank_fields(title=t, price=3))
        for i, t in SHOP_ITEMS.items()
    ]
    for id_, query, items, picks in SHOP_SHOWN:
        shown = [{"id": item} for item in items]
        events.append(event("ranking", id_, fields=metarank_fields(query=query), items=shown))
        events.append(event("interaction", "c", ranking=id_, type="click", item=picks[0]))
    return events


@pytest.mark.parametrize("seed", range(3))
def test_metarank_events_in_any_order_and_repeated(tmp_path, seed):
    events = metarank() * 2
    random.Random(seed).shuffle(events)
    write_jsonl(tmp_path / "a.jsonl", events[:7])
    write_jsonl(tmp_path / "b.jsonl", events[7:])
    assert_reads_as_shop(tmp_path)


def search(items, pick="awl", id_="r", timestamp="2026-01-15T00:00:00Z"):
    shown = [{"id": item} if isinstance(item, str) else item for item in items]
    ranking = {"event": "ranking", "id": id_, "timestamp": timestamp, "items": shown}
    click = {"event": "interaction", "id": "c", "timestamp": timestamp, "type": "click"}
    return [
        ranking | {"fields": metarank_fields(query="mark")},
        click | {"ranking": id_, "item": pick},
    ]


TITLES = [item_event("saw", title="Hand saw"), item_event("awl", title="Scratch awl")]
READ = [("mark", ["Hand saw", "Scratch awl"], [0, 1])]


def test_relevancy_among_an_items_fields_is_its_base_score():
    shown = [{"id": "saw", "fields": metarank_fields(relevancy=4.5)}, {"id": "awl", "relevancy": 0}]
    assert read_lists(TITLES + search(shown)).base_scores.tolist() == [4.5, 0]


def test_fields_that_are_not_descriptions_do_not_replace_the_catalogues_texts():
    shown = [{"id": id_, "fields": metarank_fields(ranker_name="knn")} for id_ in ("saw", "awl")]
    assert as_read(search(shown), catalogue=TOOLS) == READ
    assert read_lists(search(shown), catalogue=TOOLS).features.rows()[0] == {"ranker_name": "knn"}
    assert as_read(search(shown))[0][1] == ["knn", "knn"]  # Nothing else describes them.
    shelves = [item_event(id_, shelf="top", stock="sold out") for id_ in ("saw", "awl")]
    assert as_read(shelves + search(["saw", "awl"]), catalogue=TOOLS) == READ


def test_an_item_is_as_it_was_when_shown_and_the_catalogue_has_it_as_it_is_now(tmp_path):
    log = [item_event("saw", "2026-06-01", title="Pull saw"), *TITLES, *search(["saw", "awl"])]
    log += search(["saw", "awl"], id_="july", timestamp="2026-07-01T09:00:00+02:00[Europe/Paris]")
    log += search(["saw", "awl"], id_="before any item", timestamp="2025-01-01T00:00:00Z")
    assert [texts[0] for _, texts, _ in as_read(log)] == ["Hand saw", "Hand saw", "Pull saw"]
    for reader, data in ((Reader(), log), (Reader({"catalogue": log}), search(["saw", "awl"]))):
        catalogue = reader.dataset(data, Location.of(tmp_path)).catalogue
        texts = dict(zip(catalogue.ids, catalogue.contents.texts, strict=True))
        assert texts == {"awl": "Scratch awl", "saw": "Pull saw"}


def test_a_click_is_used_unless_grades_override_it():
    assert as_read(TITLES + search([{"id": "saw", "label": 0}, "awl"])) == READ
    graded = TITLES + search([{"id": "saw", "label": 2}, "awl"])
    assert as_read(graded)[0][2] == [2, 0]
    assert problems_in(graded) == {"overridden_pick": (1, "record 3 (query_id 'r') (item 'awl')")}


def test_item_user_and_ranking_fields_are_features_as_they_were_then():
    def user(day, **fields):
        return item_event("", day, **fields) | {"event": "user", "user": "kim"}

    ranking, click = search([{"id": "saw", "fields": metarank_fields(stock=3)}, "awl"])
    ranking |= {"user": "kim", "fields": metarank_fields(page="home")}
    prices = [item_event("saw", price=20), item_event("saw", "2026-06-01", price=30)]
    users = [user("2026-01-01", plan="free"), user("2026-06-01", plan="paid")]
    lists = read_lists([ranking, click, *prices, item_event("awl", price=4), *users])
    assert lists.query_features.rows() == [{"page": "home", "plan": "free"}]
    assert lists.candidate_features.rows() == [{"price": 20, "stock": 3}, {"price": 4}]
    assert not lists.queries.needs_encoder
    assert not lists.items.needs_encoder
