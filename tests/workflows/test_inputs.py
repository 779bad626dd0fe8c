from dataclasses import replace

import pytest

import synthetic
from pickrank.data.prepared import save_prepared
from pickrank.recipe import Recipe
from pickrank.system.storage import Location
from pickrank.workflows.inputs import read_dataset

SHOWN = [{"id": "a", "text": "apples"}, {"id": "b", "text": "bread"}]
CLICKS = [{"query_id": "0", "candidate_id": "a"}]
LOGS = {
    "records": ([{"query_id": n, "query": "food", "candidates": SHOWN} for n in "01"], CLICKS),
    "table": (
        [
            {"query_id": n, "query": "food", "candidate_id": item["id"], "candidate": item["text"]}
            for n in "01"
            for item in SHOWN
        ],
        CLICKS,
    ),
    "metarank": (
        [
            *({"event": "ranking", "id": n, "timestamp": 1e9, "items": SHOWN} for n in "01"),
            {"event": "interaction", "ranking": "0", "item": "a", "type": "click"},
        ],
        None,
    ),
}


def no_picks(data, spill, reading, **keys):
    (lists,) = read_dataset(data, reading, Location.of(spill), "learn", recipe=Recipe(**keys))
    return lists.is_no_pick.tolist()


@pytest.mark.parametrize("name", LOGS)
def test_an_impression_without_a_click_is_unknown_also_once_prepared(name, tmp_path):
    log, clicks = LOGS[name]
    reading = {"clicks": clicks, "catalogue": SHOWN}
    save_prepared([synthetic.read_lists(log, **reading)], Location.of(tmp_path / "prepared"))
    for data, options in ((log, reading), (tmp_path / "prepared", {})):
        assert no_picks(data, tmp_path, options) == [False, False]
        assert no_picks(data, tmp_path, options, silence_is_no_pick=True) == [False, True]


def test_only_an_empty_chosen_says_that_nothing_fitted(tmp_path):
    shown = {"query": "food", "candidates": SHOWN}
    log = [shown | {"query_id": "0"}, shown | {"query_id": "1", "chosen": []}]
    assert no_picks(log, tmp_path, {"clicks": CLICKS}) == [False, True]
    # A record with no `chosen` is a request, and no impression that stayed silent.
    assert no_picks(log, tmp_path, {}, silence_is_no_pick=True) == [False, True]


def test_a_tables_blanks_are_silence_and_its_zeros_are_no_pick(tmp_path):
    rows = ["0,food,apples,1", "0,food,bread,", "1,tea,apples,", "1,tea,bread,"]
    rows += ["2,ink,apples,0", "2,ink,bread,0"]
    (table := tmp_path / "log.csv").write_text(
        "\n".join(["query_id,query,candidate,chosen", *rows])
    )
    assert no_picks(table, tmp_path, {}) == [False, False, True]
    assert no_picks(table, tmp_path, {}, silence_is_no_pick=True) == [False, True, True]


@pytest.mark.parametrize("has_items_of_logs", [False, True])
def test_a_continued_model_keeps_its_items_and_only_those_of_logs_come_back(
    recommender, tmp_path, has_items_of_logs
):
    parent = replace(recommender, catalogue=recommender.catalogue.with_retired({"s1-1", "s1-2"}))
    parent = parent.with_manifest(has_items_of_logs=has_items_of_logs)
    log = [{"user": "a", "item": i, "time": 1.8e9, "title": "Tea"} for i in ("s1-1", "s1-3", "new")]
    items = read_dataset(log, {}, Location.of(tmp_path), "learn", parent).catalogue
    assert set(items.ids[len(items) :]) == ({"s1-2"} if has_items_of_logs else {"s1-1", "s1-2"})
    assert items.contents.features.rows()[items.row_of["s1-3"]]["price"] == 3
    assert items.contents.texts[items.row_of["new"]] == "Tea"
