"""Which lists are held out, on logs where queries recur and one user dominates."""

import json
from collections import Counter

import numpy as np
import pytest

import logs
import synthetic
from pickrank import InputError
from pickrank.data.keys import ListKeys
from pickrank.data.splits import SPLITS, Splitter
from synthetic import read_lists

GOOD = {"query": "mug", "candidates": ["hat", "cup", "pen"], "chosen": [1]}


def parts(records, by="auto"):
    lists = read_lists(records)
    splits = Splitter.fit(by, 0, [lists])(ListKeys.of([lists]))
    return {id_: SPLITS[split] for id_, split in zip(lists.query_ids, splits, strict=True)}


def test_a_list_keeps_its_split_as_the_data_grows():
    records = [GOOD | {"query_id": n, "query": f"query {n}"} for n in range(2000)]
    everything = parts(records[::-1])
    assert parts(records[:500]).items() <= everything.items()
    assert list(everything.values()).count("train") == pytest.approx(1400, abs=60)
    assert len(everything) == 2000


def test_a_group_stays_on_one_side():
    found = parts([GOOD | {"query_id": n, "query": f"q{n}", "group": n % 50} for n in range(500)])
    assert all(found[str(n)] == found[str(n % 50)] for n in range(500))
    assert len(set(found.values())) > 2


def test_a_time_split_tests_on_the_newest():
    records = [GOOD | {"query_id": n, "timestamp": f"2026-03-{n:02}"} for n in range(20, 0, -1)]
    assert {id_ for id_, part in parts(records, "time").items() if part == "test"} == {"19", "20"}
    with pytest.raises(InputError, match="record 21: has no `timestamp`"):
        parts([*records, GOOD], "time")


def numbered(records):
    return [record | {"query_id": number} for number, record in enumerate(records)]


def test_queries_that_never_recur_are_split_as_by_group():
    """So a new version is tested on the lists that a champion of format 1 held out."""
    records = numbered(GOOD | {"query": f"q{n}"} for n in range(300))
    assert parts(records) == parts(records, "group")


def test_a_few_pairs_of_one_query_stay_together():
    pairs = [
        {"query": f"q{n // 4}", "candidates": ["a", f"b{n}"], "chosen": [0]} for n in range(400)
    ]
    found = parts(numbered(pairs))
    assert all(found[str(n)] == found[str(n - n % 4)] for n in range(400))


def test_one_repeated_list_fills_every_split_whatever_its_order():
    records = numbered(GOOD | {"chosen": [n % 3]} for n in range(2000))

    def picks_by_split(some):
        return Counter((split, int(id_) % 3) for id_, split in parts(some).items())

    found = picks_by_split(records)
    assert found == picks_by_split(records[::-1])
    assert [found["test", pick] for pick in range(3)] == pytest.approx([2000 / 30] * 3, abs=25)


def test_a_guest_is_split_by_list_and_real_users_are_not(cli, tmp_path):
    groups = ["guest" if n % 2 else f"user-{n % 200}" for n in range(1000)]
    records = numbered(r | {"group": g} for r, g in zip(logs.search_log(1000), groups, strict=True))
    splits_of = {group: set() for group in groups}
    for number, split in parts(records).items():
        splits_of[groups[int(number)]].add(split)
    assert splits_of.pop("guest") == set(SPLITS)
    assert {len(splits) for splits in splits_of.values()} == {1}

    found = json.loads(
        cli("check", synthetic.write_jsonl(tmp_path / "a.jsonl", records), "--json").out
    )
    assert {row["kind"]: row["count"] for row in found["problems"]}["huge_group"] == 500
    assert sum(found["splits"].values()) == 1000


def test_check_and_training_name_a_split_that_stays_empty(cli, tmp_path, caplog):
    records = [r | {"group": n % 10} for n, r in enumerate(synthetic.records(200))]
    empty = set(SPLITS) - set(parts(records).values())
    found = json.loads(
        cli("check", synthetic.write_jsonl(tmp_path / "a.jsonl", records), "--json").out
    )
    assert [set(row["examples"]) for row in found["problems"]] == [empty]
    synthetic.plan(records)
    assert "No list falls in these splits" in caplog.text


@pytest.mark.slow
def test_a_search_log_is_learned_and_calibrated(caplog):
    model = synthetic.fit(logs.search_log(3000), adapter_epochs=1, batch_size=64)
    assert "held-out lists repeat a training list" in caplog.text
    summary = synthetic.measure(model, logs.search_log(1200, seed=1) + logs.drifting_day(0, 50))
    seen, unseen = summary["queries"]["seen"], summary["queries"]["unseen"]
    assert (seen["lists"], unseen["lists"]) == (1200, 50)
    assert seen["model"]["ece"] <= 0.07
    assert seen["model"]["ndcg@10"] > summary["shown"]["ndcg@10"] > seen["base"]["ndcg@10"]


@pytest.mark.parametrize("keys", [{"split_seed": 1}, {"split": "list"}, {"split": "time"}])
def test_a_child_holds_out_no_list_that_an_ancestor_trained_on(keys):
    old, between, new = (
        [r | {"query_id": f"{day}-{n}"} for n, r in enumerate(logs.drifting_day(day, 100))]
        for day in range(3)
    )
    untrained = {"epochs": 0, "adapter_epochs": 0}
    trained_on = set(synthetic.plan(old).samples["train"].query_ids)
    parent = synthetic.fit(between, synthetic.fit(old, **untrained), **untrained)
    # A click that comes late does not make it another list.
    old = [r | {"chosen": [c["id"] for c in r["candidates"][:2]]} for r in old]
    samples = synthetic.plan(old + new[:60], parent, **keys).samples
    held_out = np.concatenate([samples[split].query_ids for split in SPLITS[1:]])
    assert len(held_out) > 5
    assert trained_on.isdisjoint(held_out)


def with_late_clicks(records):
    return [
        r | {"chosen": [c["id"] for c in r["candidates"][:2]]} if n % 20 == 0 else r
        for n, r in enumerate(records)
    ]


def with_edited_items(records):
    def edited(item):
        return item | {"embedding": item["embedding"][::-1]} if item["id"].endswith("7") else item

    return [r | {"candidates": list(map(edited, r["candidates"]))} for r in records]


@pytest.mark.parametrize(
    ("dated", "changed"), [(True, with_late_clicks), (False, with_edited_items)]
)
def test_a_changed_search_log_gives_no_training_list_back(dated, changed):
    """Lists that are equal are interchangeable, so it is their number that must not fall."""
    records = numbered(logs.search_log(1000))
    if dated:
        records = [r | {"timestamp": f"2026-03-0{1 + n % 3}"} for n, r in enumerate(records)]

    def trained_on(plan):
        rows = (records[int(id_)] for id_ in plan.samples["train"].query_ids)
        return Counter((*r["query"], *r["chosen"], r.get("timestamp")) for r in rows)

    parent = synthetic.fit(records, epochs=0, adapter_epochs=0)
    child = synthetic.plan(changed(records), parent)
    lost = trained_on(synthetic.plan(records)) - trained_on(child)
    assert child.sizes["test"] > 70
    assert not lost


def test_a_fit_that_ends_at_its_bound_says_so(caplog):
    """The base score is highest for the first candidate, and the last is always picked."""
    records = synthetic.labelled(*([0, 0, 1] for _ in range(100)))
    for record in records:
        for position, candidate in enumerate(record["candidates"]):
            candidate["base_score"] = -position
    synthetic.fit(records, epochs=0, adapter_epochs=0)
    assert "the scale of base_score ended at its bound" in caplog.text
    assert "the temperature ended at its bound" in caplog.text
    synthetic.fit(synthetic.records(600), epochs=1, adapter_epochs=0)
    assert "the head ended at its bound" in caplog.text
