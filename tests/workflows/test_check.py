import json

import pytest

import shoppers
import synthetic
from common import written
from pickrank.system.storage import Location
from synthetic import write_jsonl


def test_check_counts_each_kind_of_problem(cli, tmp_path):
    good = [record | {"group": n} for n, record in enumerate(synthetic.records(1) * 40)]
    first, second, *_ = good[0]["candidates"]
    loser = first if [first["id"]] != good[0]["chosen"] else second
    odd = [
        good[0] | {"chosen": []},
        good[0] | {"chosen": [loser["id"]]},
        good[0] | {"chosen": ["nowhere"]},
        good[0] | {"candidates": [first, first]},
    ]
    path = write_jsonl(tmp_path / "a.jsonl", good + odd)
    finished = cli("check", path, "--json")
    result = json.loads(finished.out)
    counts = {problem["kind"]: problem["count"] for problem in result["problems"]}
    assert finished.status == 2
    # The first two odd records can be read, and only the second of them has a pick.
    assert result["lists"] == 40 + 2
    assert result["picks"] == 40 + 1
    assert counts.pop("list_on_both_sides") > 0
    assert counts == {
        "duplicate_id": 1,
        "pick_not_shown": 1,
        "no_pick": 1,
        "contradictory_pair": 40 + 1,
    }

    finished = cli("check", path, "--json", "--skip-bad")
    skipped = Location(json.loads(finished.out)["skipped_file"]).read_bytes().splitlines()
    assert finished.status == 0
    assert [json.loads(line)["record"]["chosen"] for line in skipped] == [
        record["chosen"] for record in odd[2:]
    ]


def test_check_says_how_it_read_the_file_before_it_loads_an_encoder(cli, tmp_path):
    rows = ["Text,Category,Agent", "it has not come,card_arrival,kim", "add money,top_up,lee"]
    # No such encoder can be loaded, so all that is printed needed none.
    finished = cli("check", written(tmp_path, "a.csv", *rows), f"--encoder={tmp_path}/no/such/one")
    assert finished.out.splitlines()[:10] == [
        "Format: labels (2 rows)",
        "  used: text → query, category → chosen",
        "  not used: 'agent'",
        "",
        f"{tmp_path}/a.csv line 2, as read:",
        '  query: {"text": "it has not come"}',
        "  candidates:",
        '    {"id": "card_arrival", "text": "card arrival"}',
        '    {"id": "top_up", "text": "top up"}',
        '  chosen: ["card_arrival"]',
    ]
    assert "2 lists, 4 candidates, 2 picks" in finished.out
    assert "2 categories that only one row has" in finished.out
    assert (finished.status, "Cannot measure the base" in finished.err) == (0, True)


@pytest.mark.parametrize(("sign", "is_reversed"), [(1, False), (-1, True)])
def test_a_base_score_that_is_a_distance_is_reported(cli, tmp_path, caplog, sign, is_reversed):
    records = synthetic.records(60)
    for record in records:
        for candidate in record["candidates"]:
            candidate["base_score"] = sign * (candidate["id"] in record["chosen"])
    synthetic.plan(records)
    assert ("seems reversed" in caplog.text) == is_reversed
    assert (
        "seems reversed" in cli("check", write_jsonl(tmp_path / "a.jsonl", records)).out
    ) == is_reversed


@pytest.mark.slow
def test_check_counts_the_texts_that_are_cut(cli, tmp_path):
    queries, candidates = ["word " * 250, "word " * 260], ["word " * 4_096, "word " * 4_097]
    records = [{"query": query, "candidates": candidates, "chosen": 0} for query in queries]
    result = json.loads(cli("check", write_jsonl(tmp_path / "a.jsonl", records), "--json").out)
    counts = {problem["kind"]: problem["count"] for problem in result["problems"]}
    # A query is read at once, and a candidate in parts.
    assert counts["cut_text"] == 1 + 1


def test_check_describes_each_feature_and_warns_of_one_that_gives_the_pick_away(cli, tmp_path):
    records = shoppers.records(50)
    for record in records:
        for at, candidate in enumerate(record["candidates"]):
            is_picked = candidate["id"] in record["chosen"]
            candidate["features"] = {"dwell_time": 30 if is_picked else None, "tags": [f"t{at}"]}
    result = json.loads(cli("check", write_jsonl(tmp_path / "a.jsonl", records), "--json").out)
    assert [tuple(row.values()) for row in result["features"]] == [
        ("candidate", "dwell_time", "number", 3 / 4, 1),
        ("candidate", "tags", "tags", 0, 4),
        ("query", "device", "category", 0, 2),
    ]
    (leak,) = (row for row in result["problems"] if row["kind"] == "leaky_feature")
    assert leak["examples"] == ["'dwell_time', as it is present almost only for picks"]
    assert (
        "give the pick away"
        not in cli("check", write_jsonl(tmp_path / "b.jsonl", shoppers.records(50))).out
    )
