"""Which lists are held out, on logs where queries recur and one user dominates."""

import json
from collections import Counter

import pytest

import logs
import synthetic
from common import numbered
from pickrank import InputError
from pickrank.data.keys import ListKeys
from pickrank.data.splits import SPLITS, Splitter
from synthetic import read_lists

GOOD = {"query": "mug", "candidates": ["hat", "cup", "pen"], "chosen": [1]}


def parts(records, by="auto"):
    lists = read_lists(records)
    splits = Splitter.fit(by, 0, ListKeys.of([lists]), [lists])(ListKeys.of([lists]))
    return {id_: SPLITS[split] for id_, split in zip(lists.query_ids, splits, strict=True)}


def test_a_list_keeps_its_split_as_the_data_grows():
    records = [GOOD | {"query_id": n, "query": f"query {n}"} for n in range(2000)]
    everything = parts(records[::-1])
    assert parts(records[:500]).items() <= everything.items()
    assert list(everything.values()).count("train") == pytest.approx(0.7 * 2000, abs=60)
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
    assert [found["test", pick] for pick in range(3)] == pytest.approx([0.1 * 2000 / 3] * 3, abs=25)


def test_a_guest_is_split_by_list_and_real_users_are_not(cli, tmp_path):
    groups = ["guest" if n % 2 else f"user-{n % 200}" for n in range(1000)]
    records = numbered(r | {"group": g} for r, g in zip(logs.search_log(1000), groups, strict=True))
    splits_of = {group: set() for group in groups}
    for number, split in parts(records).items():
        splits_of[groups[int(number)]].add(split)
    assert splits_of.pop("guest") == set(SPLITS)
    assert {len(splits) for splits in splits_of.values()} == {1}

    path = synthetic.write_jsonl(tmp_path / "a.jsonl", records)
    found = json.loads(cli("check", path, "--json").out)
    assert {row["kind"]: row["count"] for row in found["problems"]}["huge_group"] == 1000 / 2
    assert sum(found["splits"].values()) == 1000


def test_check_and_training_name_a_split_that_stays_empty(cli, tmp_path, caplog):
    records = [r | {"group": n % 10} for n, r in enumerate(synthetic.records(200))]
    empty = set(SPLITS) - set(parts(records).values())
    path = synthetic.write_jsonl(tmp_path / "a.jsonl", records)
    found = json.loads(cli("check", path, "--json").out)
    assert [set(row["examples"]) for row in found["problems"]] == [empty]
    synthetic.plan(records)
    assert "No list falls in these splits" in caplog.text
