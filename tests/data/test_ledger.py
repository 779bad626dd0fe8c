from collections import Counter

import numpy as np
import pytest

import logs
import synthetic
from common import numbered


@pytest.mark.parametrize("keys", [{"split_seed": 1}, {"split": "list"}, {"split": "time"}])
def test_a_child_holds_out_no_list_that_an_ancestor_trained_on(keys):
    def log_of(day):
        records = logs.drifting_day(day, 100)
        return [record | {"query_id": f"{day}-{n}"} for n, record in enumerate(records)]

    old, between, new = log_of(0), log_of(1), log_of(2)
    untrained = {"epochs": 0, "adapter_epochs": 0}
    trained_on = set(synthetic.plan(old).samples["train"].query_ids)
    parent = synthetic.fit(between, synthetic.fit(old, **untrained), **untrained)
    # A click that comes late does not make it another list.
    old = [r | {"chosen": [c["id"] for c in r["candidates"][:2]]} for r in old]
    samples = synthetic.plan(old + new[:60], parent, **keys).samples
    held_out = np.concatenate([samples[part].query_ids for part in ("held_out", "test")])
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


@pytest.mark.parametrize("keys", [{}, {"split": "list"}, {"split": "query"}])
def test_a_list_keeps_its_fold_however_a_child_is_split(keys):
    """In the grown log its query recurs, which would give it another unit."""
    records = numbered(synthetic.records(200))
    again = [
        r
        | {
            "query_id": "again",
            "candidates": r["candidates"][::-1],
            "chosen": [r["candidates"][0]["id"]],
            "timestamp": 1_770_000_000,
        }
        for r in records
    ]

    def folds(plan):
        return dict(
            zip(plan.samples["heads"].query_ids, plan.samples["heads"].head_folds, strict=True)
        )

    before = folds(synthetic.plan(records))
    parent = synthetic.fit(records, epochs=0, adapter_epochs=0)
    assert set(before.values()) == set(range(5))
    assert before.items() <= folds(synthetic.plan(records + again, parent, **keys)).items()
