"""Slices, confusions and the lists that got worse, against evaluating the parts one by one."""

import json
from collections import Counter

import pytest
import yaml

import pickrank
import shoppers
import synthetic
from pickrank import InputError, Ranker


def with_query_features(record, **features):
    return record | {"query": record["query"] | {"features": features}}


RECORDS = [
    with_query_features(
        record, device=["phone", "desk", None][n % 3], age=n, tags=["a", "b"][: n % 3]
    )
    for n, record in enumerate(synthetic.records(240, seed=8))
]


def test_a_slice_has_the_metrics_of_its_own_lists(ranker):
    slices = pickrank.evaluate(ranker, RECORDS, by=["device", "item", "age", "tags"])["slices"]
    parts = {
        ("device", "phone"): RECORDS[::3],
        ("device", "(missing)"): RECORDS[2::3],
        ("age", "0 to 59"): RECORDS[:60],
        ("tags", "b"): RECORDS[2::3],
    }
    item = slices["item"][0]["value"]
    parts["item", item] = [record for record in RECORDS if record["chosen"] == [item]]
    for (name, value), records in parts.items():
        (row,) = (row for row in slices[name] if row["value"] == value)
        alone = pickrank.evaluate(ranker, records)
        assert (row["lists"], row["base"]) == (len(records), pytest.approx(alone["base"]))
        assert row["model"]["ndcg@10"] == pytest.approx(alone["model"]["ndcg@10"])
        assert row["interval"][0] <= row["model"]["ndcg@10"] <= row["interval"][1]
    assert [row["value"] for row in slices["age"]][1:] == [
        "over 59 to 119",
        "over 119 to 179",
        "over 179 to 239",
    ]


def test_new_and_known_users_queries_and_items(ranker):
    records = [
        r | {"group": n % 7, "timestamp": f"2026-01-{1 + n:02}"}
        for n, r in enumerate(synthetic.records(28))
    ]
    new_item = {"id": "new", "embedding": [1.0] * synthetic.DIM}
    records += [
        r | {"candidates": [*r["candidates"], new_item], "chosen": ["new"]}
        for r in synthetic.records(5, seed=8)
    ]
    slices = pickrank.evaluate(ranker, records, by=["user", "query", "new_item"])["slices"]
    counts = {name: {row["value"]: row["lists"] for row in rows} for name, rows in slices.items()}
    assert counts["user"] == {"known": 21, "new": 7, "(missing)": 5}
    assert counts["new_item"] == {"known": 28, "new": 5}
    assert counts["query"]["unseen"] >= 5
    assert counts["query"]["seen in training"] >= 14


def test_confusions_and_worse_lists_are_those_of_the_replies(ranker):
    result = pickrank.evaluate(ranker, RECORDS, by="item")
    replies = ranker.rank_many(
        [{"query": r["query"], "candidates": r["candidates"]} for r in RECORDS]
    )
    orders = {
        r["query_id"]: (r, [each.id for each in reply.results])
        for r, reply in zip(RECORDS, replies, strict=True)
    }
    wrong = Counter(
        (r["chosen"][0], order[0]) for r, order in orders.values() if r["chosen"] != order[:1]
    )
    assert result["confusions"][0]["lists"] == max(wrong.values())
    assert all(wrong[row["picked"], row["first"]] == row["lists"] for row in result["confusions"])
    assert (result["compared_with"], len(result["most_worse"])) == ("the order shown", 10)
    for row in result["most_worse"]:
        record, order = orders[row["query"]]
        shown = [candidate["id"] for candidate in record["candidates"]]
        assert (row["rank_before"], row["rank"]) == (
            shown.index(row["picked"]) + 1,
            order.index(row["picked"]) + 1,
        )
        assert row["rank"] > row["rank_before"]
    assert sum(result["importance"].values()) == pytest.approx(1)


@pytest.mark.slow
def test_a_registered_version_is_compared_with_its_champion(
    register, model, untrained, cli, tmp_path
):
    for each in (model, untrained):
        register(each)
    assert cli("promote", "shop", 1, "--force").status == 0
    data = synthetic.write_jsonl(tmp_path / "new.jsonl", RECORDS)
    assert (
        "lost the most against the champion, shop/1"
        in cli("evaluate", "shop/2", data, "--by=device").out
    )
    assert (
        json.loads(cli("evaluate", "shop/1", data, "--by=device", "--json").out)["compared_with"]
        == "the order shown"
    )


def test_an_unknown_name_gets_a_suggestion_before_any_ranking(ranker, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr("pickrank.model.model.Model.rank")
        with pytest.raises(InputError, match="did you mean 'device'"):
            pickrank.evaluate(ranker, RECORDS, by="devise")
    with pytest.raises(InputError, match="no `group` and no `history`"):
        pickrank.evaluate(ranker, RECORDS, by="user")


def test_the_result_is_a_dict_that_a_notebook_shows_as_tables(shop):
    result = pickrank.evaluate(Ranker(shop), shoppers.records(80, seed=3), by="user")
    assert json.loads(json.dumps(result)) == result
    assert yaml.safe_load(yaml.safe_dump(result)) == result
    assert f">{result['model']['ndcg@10']:.3f}</td>" in result._repr_html_()
