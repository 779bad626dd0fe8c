"""Requests that are unlike those that calibrated the promise."""

import pytest

import synthetic
import worlds
from pickrank import Ranker
from pickrank.ingest.reader import Reader
from pickrank.model.item_changes import with_items

QUICK = {"adapter_epochs": 0, "epochs": 2}
CLEAN = worlds.table(200, 99)


def decisions(model, records, precision):
    fields = "query", "candidates", "history"
    requests = [{name: each[name] for name in fields if name in each} for each in records]
    return [reply.decision for reply in Ranker(model).rank_many(requests, precision=precision)]


def share_answered(*arguments):
    found = decisions(*arguments)
    return sum(decision.action == "answer" for decision in found) / len(found)


@pytest.fixture(scope="module")
def table():
    return synthetic.fit(worlds.table(1500, 0), **QUICK)


def test_ordinary_requests_are_within_the_scope(table):
    assert share_answered(table, CLEAN, 0.7) > 0.97


@pytest.mark.parametrize(
    ("records", "reason"),
    [
        (worlds.changed(CLEAN, lambda own: {"f0": own["f0"]}), "features.f1' is missing"),
        (worlds.changed(CLEAN, lambda own: own | {"f2": float("nan")}), "features.f2' is missing"),
        (worlds.changed(CLEAN, lambda own: own | {"f1": own["f1"] * 100}), "f1' is far outside"),
        (worlds.changed(CLEAN, lambda own: own | {"f1": own["f1"] / 1e3}), "f1' hardly varies"),
        (worlds.changed(CLEAN, lambda own: {k: x + 100 for k, x in own.items()}), "far outside"),
        (worlds.table(20, 99, length=100), "the longest list had 5 candidates"),
    ],
)
def test_a_request_outside_it_is_handed_over_with_the_reason(table, records, reason):
    for decision in decisions(table, records, 0.7):
        assert decision.action == "hand_over"
        assert reason in decision.reason


def test_requests_with_little_or_no_history_do_not_lean_on_those_with_much():
    visits = worlds.habits(2000, 0, users=40)
    model, later = synthetic.fit(visits, **QUICK), worlds.habits(200, 99, users=40)
    for visit in later:
        visit["history"] = [v["chosen"][0] for v in visits if v["group"] == visit["group"]]
    assert share_answered(model, later, 0.75) > 0.3
    strangers = decisions(model, [visit | {"history": []} for visit in later], 0.75)
    assert all("requests with no history" in decision.reason for decision in strangers)
    recent = decisions(model, [visit | {"history": visit["history"][:1]} for visit in later], 0.75)
    answers = [decision for decision in recent if decision.action == "answer"]
    assert any("requests with a short history" in decision.reason for decision in recent)
    assert all("requests with a short history" in decision.reason for decision in answers)


def test_a_feature_that_training_often_lacked_is_covered():
    def sometimes(records):
        return (
            worlds.changed(records[::3], lambda own: own | {"f2": None})
            + records[1::3]
            + records[2::3]
        )

    model = synthetic.fit(sometimes(worlds.table(2400, 0)), **QUICK)
    lacking = worlds.changed(worlds.table(1000, 99), lambda own: own | {"f2": None})
    row = synthetic.measure(model, lacking)["decisions"][1]
    assert row["answered"] > 0.2
    assert row["precision_interval"][1] > row["target"]


@pytest.mark.parametrize("signals", ["auto", "basic"])
def test_a_catalogue_with_new_items_takes_no_old_promise(signals):
    world = worlds.Routing(10, spread=1)
    model = synthetic.fit(
        world.drawn(600, 0), catalogue=world.catalogue(), signals=signals, **QUICK
    )
    requests = world.drawn(50, 99)
    fewer = with_items(model, Reader({"catalogue": world.catalogue(9)}).catalogue)
    assert share_answered(fewer, requests, 0.8) > 0.8
    world.add_twins(3)
    more = with_items(model, Reader({"catalogue": world.catalogue()}).catalogue)
    assert share_answered(more, requests, 0.8) == 0
