"""Impressions and picks, on SQLite and on a real PostgreSQL."""

import json
import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest

import synthetic
from common import REQUEST, feedback_records, post_pick, post_rank
from pickrank import InputError
from pickrank.feedback.export import Feedback
from pickrank.feedback.live_quality import live_quality
from pickrank.feedback.store import FeedbackStore
from pickrank.feedback.tables import contents, impressions, promises
from servers import api_client, eventually, use_new_database


@pytest.fixture
def client(store, bundle_folder):
    with api_client(bundle_folder, feedback=True) as client:
        yield client


def test_a_pick_reaches_another_replica_at_once_and_counts_once(client, bundle_folder):
    with api_client(bundle_folder, feedback=True) as other:
        request_id, shown = post_rank(client, top_n=3, group="a\0'; --")
        assert post_pick(other, request_id, shown[1]).status_code == 200
        assert post_pick(client, request_id, shown[1]).status_code == 200
    (record,) = feedback_records("test")
    assert record["chosen"] == [shown[1]]
    assert record["group"] == "a\0'; --"
    assert record["shown"] == shown
    served = synthetic.read_lists([REQUEST]).queries.matrix()[0]
    np.testing.assert_array_equal(record["lists"].queries.matrix()[0], served)


def test_an_unknown_request_or_an_item_not_returned_is_refused(client):
    request_id, shown = post_rank(client, top_n=2)
    hidden = next(c["id"] for c in REQUEST["candidates"] if c["id"] not in shown)
    refused = post_pick(client, request_id, shown[0], hidden)
    assert refused.status_code == 422
    assert "not among the results" in refused.text
    for unknown_id in ("0" * 32, "nonsense"):
        assert post_pick(client, unknown_id, "a").status_code == 404
    assert next(iter(feedback_records("test")))["chosen"] == []


def test_pruning_keeps_the_newer(client, store, ranker):
    old, shown = post_rank(client)
    post_pick(client, old, shown[0])
    between = time.time() - 0.002
    post_pick(client, post_rank(client)[0], shown[1])
    assert store.prune(between) == 1
    assert [record["chosen"] for record in feedback_records("test")] == [shown[1:2]]
    assert store.pick_counts() == {("test", ranker.version): (1, 1)}


def test_pruning_one_model_removes_its_texts_and_no_others(store, cli, monkeypatch):
    monkeypatch.setattr("pickrank.feedback.store._PRUNE_ROWS", 2)
    for name in "ab":
        old = {"model": name, "version": "1", "shown_at": 1e9, "request": "{}"}
        content = {"model": name, "description": "", "vector": b"", "last_shown_at": 1e9}
        keys = [f"{name}{number}" for number in range(5)]
        store.add_impressions(
            [old | {"request_id": key} for key in keys], [content | {"key": key} for key in keys]
        )
    assert json.loads(cli("prune", "a", "--days=7", "--json").out) == {"removed": 5}
    assert store.pick_counts() == {("b", "1"): (5, 0)}
    with store.transaction() as connection:
        assert [row.model for row in connection.execute(contents.select())] == ["b"] * 5


def test_a_newer_store_is_refused(store):
    with store.transaction() as connection:
        connection.exec_driver_sql("UPDATE pickrank_format SET version = 99")
    with pytest.raises(InputError, match="format version 99"):
        FeedbackStore().pick_counts()


@pytest.mark.slow
def test_ranking_goes_on_while_the_store_is_down(postgres, bundle_folder, monkeypatch):
    use_new_database(postgres, monkeypatch)
    with api_client(bundle_folder, feedback=True) as client:
        before, shown = post_rank(client)
        assert post_pick(client, before, shown[0]).status_code == 200
        postgres.kill()
        during, _ = post_rank(client)
        refused = post_pick(client, during, shown[1])
        assert refused.status_code == 503
        assert refused.headers["Retry-After"] == "1"
        postgres.start()
        eventually(lambda: post_pick(client, during, shown[1]).status_code == 200)
    assert [record["chosen"] for record in feedback_records("test")] == [shown[:1], shown[1:2]]


@pytest.mark.parametrize("name", ["a%20b", "a?b"])
def test_the_database_lies_in_a_home_of_any_name(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PICKRANK_HOME", str(tmp_path / name))
    FeedbackStore().add_impressions([impression("one")], [])
    assert [each.name for each in tmp_path.iterdir()] == [name]
    assert (tmp_path / name / "feedback.db").stat().st_mode & 0o777 == 0o600
    assert FeedbackStore().pick_counts() == {("a", "1"): (1, 0)}


def test_a_challenger_and_the_champion_are_counted_over_one_period(
    store, register, model, mlflow_client, cli
):
    for alias in ("champion", "challenger"):
        mlflow_client.set_registered_model_alias("shop", alias, register(model))
    times = {"1": [*range(1, 51), *range(1000, 1020), 2000], "2": range(1000, 1020)}
    shared = {"model": "shop", "request": json.dumps({"ids": ["a"], "shown": 1})}
    for version, moments in times.items():
        own = shared | {"version": version}
        rows = [own | {"request_id": f"{version}-{at}", "shown_at": at} for at in moments]
        store.add_impressions(rows, [])
        for at in moments:
            if at < 1005:
                store.add_picks(f"{version}-{at}", ["a"])
    rows = json.loads(cli("models", "shop", "--json").out)["versions"]
    assert [(r["live"]["impressions"], r["live"]["pick_rate"]) for r in rows] == [(20, 0.25)] * 2


def impression(request_id):
    return {"request_id": request_id, "model": "a", "version": "1", "shown_at": 1, "request": "{}"}


def test_a_version_1_store_is_upgraded_only_by_new_impressions(home):
    FeedbackStore().add_impressions([impression("old")], [])
    with closing(sqlite3.connect(home / "feedback.db", isolation_level=None)) as connection:
        connection.execute("UPDATE pickrank_format SET version = 1")
        store = FeedbackStore()
        assert store.pick_counts() == {("a", "1"): (1, 0)}
        assert connection.execute("SELECT * FROM pickrank_format").fetchall() == [(1,)]
        store.add_impressions([impression("new")], [])
        assert connection.execute("SELECT * FROM pickrank_format").fetchall() == [(5,)]
    assert FeedbackStore().pick_counts() == {("a", "1"): (2, 0)}


def serve_and_pick(client, group, query):
    body = {"query": query, "candidates": REQUEST["candidates"], "group": group}
    reply = client.post("/v1/rank", json=body).json()
    assert post_pick(client, reply["request_id"], reply["results"][0]["id"]).status_code == 200
    return reply["results"][0]["id"]


def test_forget_removes_one_user_and_the_others_go_on(store, bundle_folder, cli):
    private, shared = (synthetic.ITEMS[:2] + 1).tolist()
    with api_client(bundle_folder, feedback=True) as client:
        for group, query in (("kim", private), ("kim", shared), ("kim's friend", shared)):
            serve_and_pick(client, group, query)
        removed = json.loads(cli("forget", "kim", "--json").out)
        assert removed == {"impressions": 2, "picks": 2, "texts": 1, "test_lists": 0}
        # The server must write that text again, although it wrote it before.
        serve_and_pick(client, "lee", private)
    assert [record["group"] for record in feedback_records("test")] == ["kim's friend", "lee"]
    assert store.history("test", "kim") == "[]"
    assert len(json.loads(store.history("test", "kim's friend"))) == 1


def test_an_older_stores_picks_become_histories(store, bundle_folder):
    with api_client(bundle_folder, feedback=True) as client:
        picked = [serve_and_pick(client, "kim", query) for query in synthetic.ITEMS[:2].tolist()]
    with store.transaction() as connection:
        for statement in (
            "DROP TABLE pickrank_histories",
            "DROP TABLE pickrank_forgettings",
            "DROP TABLE pickrank_forgotten",
            "UPDATE pickrank_format SET version = 1",
        ):
            connection.exec_driver_sql(statement)
    assert [entry[0] for entry in json.loads(FeedbackStore().history("test", "kim"))] == picked


def post_answer(client, request_id, *chosen):
    answer = {"request_id": request_id, "chosen": chosen, "replace": True}
    return client.post("/v1/feedback", json=answer)


def test_a_correction_replaces_the_picks_and_may_lie_past_top_n(client, store):
    everything = post_rank(client)[1]
    request_id, (first,) = post_rank(client, top_n=1, group="ann")
    assert post_pick(client, request_id, first).status_code == 200
    assert '\\"replace\\": true' in post_pick(client, request_id, everything[2]).text
    assert post_answer(client, request_id, "no such id").status_code == 422
    assert list(feedback_records("test"))[1]["chosen"] == [first]

    assert post_answer(client, request_id, everything[2]).status_code == 200
    record = list(feedback_records("test"))[1]
    assert record["chosen"] == [everything[2]]
    assert record["shown"] == everything
    assert [entry[0] for entry in json.loads(store.history("test", "ann"))] == [everything[2]]

    assert post_answer(client, request_id).status_code == 200
    assert store.history("test", "ann") == "[]"
    # The first impression may still get its pick, but of the second it is known that none fits.
    assert synthetic.read_lists([Feedback.of("test")]).is_no_pick.tolist() == [False, True]
    later = synthetic.read_lists([Feedback.of("test", attribution_seconds=0)])
    assert later.is_no_pick.tolist() == [False, True]
    assert later.with_silence_as_no_pick().is_no_pick.tolist() == [True, True]


def test_live_figures_count_fair_feedback_and_flag_a_broken_promise(client, store, ranker):
    def figures():
        return live_quality(store, "test")[ranker.version]

    asked = {"precision": 0.8, "coverage": 0.6}
    record = max(
        synthetic.records(50, seed=5, lengths=(4, 5)),
        key=lambda each: ranker.rank(each["query"], each["candidates"]).uncertainty.confidence,
    )
    asked |= {"query": record["query"], "candidates": record["candidates"]}
    for _ in range(4):
        request_id, shown = post_rank(client, **asked)
        post_pick(client, request_id, shown[0])
    post_rank(client, **asked)  # It gets no feedback.
    post_pick(client, post_rank(client, **asked, top_n=1)[0], shown[0])  # It could only be right.
    post_answer(client, post_rank(client, **asked)[0])  # None was right.
    kept = figures()
    assert (kept["precision"]["requests"], kept["precision"]["rate"]) == (5, 4 / 5)
    assert (kept["coverage"]["requests"], kept["coverage"]["rate"]) == (4, 1)
    assert (kept["novel"]["requests"], kept["novel"]["rate"]) == (7, 0)
    assert not any(kept[name]["is_broken"] for name in ("precision", "coverage", "novel"))

    for _ in range(20):
        post_answer(client, post_rank(client, **asked, top_n=1)[0], shown[-1])
    broken = figures()
    assert broken["precision"]["rate"] == 4 / 25
    assert broken["precision"]["promised"] == pytest.approx(0.8)
    assert broken["precision"]["is_broken"]
    assert broken["coverage"]["is_broken"]
    labels = f'model="test",promise="precision",version="{ranker.version}"'
    eventually(lambda: f"pickrank_promise_broken{{{labels}}} 1.0" in client.get("/metrics").text)


def test_silence_is_a_wrong_answer_only_if_the_recipe_said_so(client, store, ranker):
    for is_picked in (True, False, False):
        request_id, shown = post_rank(client, precision=0.05)
        if is_picked:
            post_pick(client, request_id, shown[0])

    def figures():
        return live_quality(store, "test")[ranker.version]

    eventually(lambda: figures()["novel"]["requests"] == 3)
    with store.transaction() as connection:
        connection.execute(promises.update().values(needs_pick=True))
    assert figures()["precision"] is None
    with store.transaction() as connection:
        connection.execute(impressions.update().values(shown_at=time.time() - 3600))
    assert figures()["precision"]["rate"] == 1 / 3

    # The release set that column for any version with `no_pick`.
    with store.transaction() as connection:
        connection.exec_driver_sql("UPDATE pickrank_format SET version = 4")
    store = FeedbackStore()
    assert figures()["precision"]["rate"] == 1
    store.upgrade()
    assert figures()["precision"]["rate"] == 1


def test_corrections_of_cut_results_break_no_promise_that_the_picks_keep(client, store, ranker):
    for number in range(30):
        request_id, shown = post_rank(client, precision=0.5, top_n=1)
        if number < 12:
            post_answer(client, request_id)
        else:
            post_pick(client, request_id, *shown)
    precision = live_quality(store, "test")[ranker.version]["precision"]
    assert (precision["requests"], precision["is_broken"]) == (12, False)
