"""Impressions and picks, on SQLite and on a real PostgreSQL."""

import json
import sqlite3
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import psycopg
import pytest

import pickrank
import synthetic
from pickrank import InputError, Ranker
from pickrank.evaluation.off_policy import estimate
from pickrank.feedback.export import feedback_records
from pickrank.feedback.store import FeedbackStore, contents
from pickrank.model.bundle import save_bundle
from servers import api_client, eventually, postgres_programs, postgres_server

RECORD = synthetic.records(1, seed=5, lengths=(4, 5))[0]
REQUEST = {"query": RECORD["query"], "candidates": RECORD["candidates"]}


@pytest.fixture(scope="module")
def postgres():
    if not postgres_programs():
        pytest.skip("PostgreSQL is not installed")
    with postgres_server() as server:
        yield server


def use_new_database(server, monkeypatch):
    url, name = f"postgresql://test@127.0.0.1:{server.port}", f"db{uuid.uuid4().hex}"
    with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    monkeypatch.setenv("PICKRANK_FEEDBACK_URL", f"{url}/{name}")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def store(request, monkeypatch):
    if request.param == "postgres":
        use_new_database(request.getfixturevalue("postgres"), monkeypatch)
    return FeedbackStore()


@pytest.fixture
def client(store, bundle_folder):
    with api_client(bundle_folder, feedback=True) as client:
        yield client


def rank(client, **changes):
    reply = client.post("/v1/rank", json=REQUEST | changes).json()
    return reply["request_id"], [result["id"] for result in reply["results"]]


def pick(client, request_id, *chosen):
    return client.post("/v1/feedback", json={"request_id": request_id, "chosen": chosen})


def test_a_pick_reaches_another_replica_at_once_and_counts_once(client, bundle_folder):
    with api_client(bundle_folder, feedback=True) as other:
        request_id, shown = rank(client, top_n=3, group="a\0'; --")
        assert [pick(each, request_id, shown[1]).status_code for each in (other, client)] == [
            200
        ] * 2
    (record,) = feedback_records("test")
    assert (record["chosen"], record["group"]) == ([shown[1]], "a\0'; --")
    assert [candidate["id"] for candidate in record["candidates"]] == shown
    served = synthetic.read_lists([REQUEST]).queries.matrix()[0]
    np.testing.assert_array_equal(record["query"]["embedding"], served)


def test_a_list_that_top_n_cut_is_scored_as_it_was_served(bundle_folder, tmp_path, cli):
    """The head reads each candidate's share of the base's probability over the whole request."""
    request = {"query": RECORD["query"], "candidates": synthetic.catalogue(), "top_n": 3}
    with api_client(bundle_folder, feedback=True) as client:
        served = [
            result["score"] for result in client.post("/v1/rank", json=request).json()["results"]
        ]
    cli("prepare", "feedback:test", "--out", tmp_path / "log", "--in-process")
    for data in ("feedback:test", tmp_path / "log"):
        logged = json.loads(cli("rank", bundle_folder, data).out)["results"]
        assert [result["score"] for result in logged] == pytest.approx(served, rel=1e-5)


def test_an_unknown_request_or_an_item_not_returned_is_refused(client):
    request_id, shown = rank(client, top_n=2)
    hidden = next(c["id"] for c in REQUEST["candidates"] if c["id"] not in shown)
    refused = pick(client, request_id, shown[0], hidden)
    assert (refused.status_code, "not among the results" in refused.text) == (422, True)
    assert [pick(client, id_, "a").status_code for id_ in ("0" * 32, "nonsense")] == [404] * 2
    assert next(iter(feedback_records("test")))["chosen"] == []


def test_pruning_keeps_the_newer(client, store, ranker):
    old, shown = rank(client)
    pick(client, old, shown[0])
    between = time.time() - 0.002
    pick(client, rank(client)[0], shown[1])
    assert store.prune(between) == 1
    assert [record["chosen"] for record in feedback_records("test")] == [shown[1:2]]
    assert store.pick_counts() == {("test", ranker.version): (1, 1)}


def test_pruning_one_model_removes_its_texts_and_no_others(store, cli, monkeypatch):
    monkeypatch.setattr("pickrank.feedback.store._PRUNE_ROWS", 2)
    for model in "ab":
        old = {"model": model, "version": "1", "shown_at": 1e9, "request": "{}"}
        content = {"model": model, "description": "", "vector": b"", "last_shown_at": 1e9}
        keys = [f"{model}{number}" for number in range(5)]
        store.add_impressions(
            [old | {"request_id": key} for key in keys], [content | {"key": key} for key in keys]
        )
    assert json.loads(cli("prune", "a", "--days=7", "--json").out) == {"removed": 5}
    assert store.pick_counts() == {("b", "1"): (5, 0)}
    with store.transaction() as connection:
        assert [row.model for row in connection.execute(contents.select())] == ["b"] * 5


@contextmanager
def write_lock(home):
    with closing(sqlite3.connect(home / "feedback.db")) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.slow
def test_a_store_that_hangs_refuses_picks_for_now_and_loses_none(bundle_folder, home):
    with api_client(bundle_folder, feedback=True) as client:
        before, shown = rank(client)
        assert pick(client, before, shown[0]).status_code == 200
        with write_lock(home), ThreadPoolExecutor(40) as pool:
            during, _ = rank(client)
            assert pick(client, during, shown[2]).status_code == 503
            stuck = [pool.submit(pick, client, before, shown[1]) for _ in range(40)]
            assert rank(client)[1] == shown
            assert {reply.result().status_code for reply in stuck} == {503}
        eventually(lambda: pick(client, during, shown[2]).status_code == 200)
    assert [record["chosen"] for record in feedback_records("test")][1:] == [shown[2:3], []]


def test_impressions_that_a_stopping_server_cannot_write_are_reported(
    bundle_folder, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("PICKRANK_FEEDBACK_URL", f"sqlite:///{tmp_path}")
    with api_client(bundle_folder, feedback=True) as client:
        rank(client), rank(client)
    assert "2 impressions are lost" in caplog.text


def test_a_newer_store_is_refused(store):
    with store.transaction() as connection:
        connection.exec_driver_sql("UPDATE pickrank_format SET version = 99")
    with pytest.raises(InputError, match="format version 99"):
        FeedbackStore().pick_counts()


@pytest.mark.slow
def test_ranking_goes_on_while_the_store_is_down(postgres, bundle_folder, monkeypatch):
    use_new_database(postgres, monkeypatch)
    with api_client(bundle_folder, feedback=True) as client:
        before, shown = rank(client)
        assert pick(client, before, shown[0]).status_code == 200
        postgres.kill()
        during, _ = rank(client)
        refused = pick(client, during, shown[1])
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        postgres.start()
        eventually(lambda: pick(client, during, shown[1]).status_code == 200)
    assert [record["chosen"] for record in feedback_records("test")] == [shown[:1], shown[1:2]]


def test_only_the_rerank_route_that_gives_an_id_is_recorded(text_folder):
    with api_client(text_folder, feedback=True) as client:
        client.post("/rerank", json={"query": "a", "texts": ["b", "c"]}).raise_for_status()
        reply = client.post("/v2/rerank", json={"query": "a", "documents": ["b", "c"]}).json()
        pick(client, reply["id"], "1")
    assert [record["chosen"] for record in feedback_records("test")] == [["1"]]


def test_logged_propensities_are_the_real_chances(bundle_folder):
    with api_client(bundle_folder, feedback=True) as client:
        firsts = Counter(rank(client, explore=0.8)[1][0] for _ in range(500))
    for record in list(feedback_records("test"))[:20]:
        chances = {c["id"]: c["propensity"] for c in record["candidates"]}
        assert chances == pytest.approx({id_: firsts[id_] / 500 for id_ in chances}, abs=0.1)
        assert sum(chances.values()) == pytest.approx(1)
    assert len(firsts) > 1


def test_evaluating_feedback_counts_no_pick_as_zero_after_the_window(bundle_folder):
    first_was_picked = []
    with api_client(bundle_folder, feedback=True) as client:
        for number, record in enumerate(synthetic.records(130, seed=6)):
            request_id, shown = rank(client, query=record["query"], candidates=record["candidates"])
            first_was_picked.append(number < 20 and shown[:1] == record["chosen"])
            if number < 20:
                pick(client, request_id, *record["chosen"])
    too_new = pickrank.evaluate(bundle_folder, "feedback:test")
    assert (too_new["lists"], too_new["off_policy"]["pick_rate"]) == (20, None)
    settled = pickrank.evaluate(bundle_folder, "feedback:test", attribution_seconds=0)["off_policy"]
    assert settled["pick_rate"] == pytest.approx(np.mean(first_was_picked))
    assert settled["effective_sample_size"] == 130


@pytest.mark.slow
def test_another_models_pick_rate_is_estimated_from_the_traffic_that_explored(
    bundle_folder, ranker, tmp_path, cli
):
    """The log is of a poor model that returns one result, and explored only later."""
    save_bundle(synthetic.fit(synthetic.records(300), epochs=0), tmp_path / "poor")
    traffic = synthetic.records(1500, seed=8, lengths=(3, 4))
    with api_client(tmp_path / "poor", feedback=True) as client:
        replies = [rank(client, **r, top_n=1, explore=int(n >= 100)) for n, r in enumerate(traffic)]
        for (request_id, shown), record in zip(replies, traffic, strict=True):
            if shown == record["chosen"]:
                pick(client, request_id, *shown)
    command = ["evaluate", bundle_folder, "feedback:test", "--attribution-seconds=0"]
    found = json.loads(cli(*command, "--json").out)["off_policy"]
    truth = pickrank.evaluate(ranker, traffic)["model"]["top1"]
    assert (found["impressions"], found["left_out"]) == (1400, 100)
    # Exploring draws at random, so a 95% interval would miss in one run of twenty.
    assert found["pick_rate"] == pytest.approx(truth, abs=0.1)
    assert found["logged_pick_rate"] < truth - 0.2
    assert "100 more are left out" in cli(*command).out


@pytest.mark.slow
def test_the_daily_job_learns_from_served_picks(
    register, cli, tmp_path, pytestconfig, mlflow_client
):
    first = synthetic.write_jsonl(tmp_path / "first.jsonl", synthetic.records(300))
    register(synthetic.fit(first, epochs=0))
    cli("promote", "shop", 1, "--force")
    with api_client("shop", feedback=True) as client:
        traffic = synthetic.records(700, seed=9)
        for request_id, record in [(rank(client, **record)[0], record) for record in traffic]:
            pick(client, request_id, *record["chosen"])
    recipe = ["--recipe", pytestconfig.rootpath / "jobs/daily.yaml", "--set=learning_rate=0.01"]
    flags = ["--name=shop", "--from=shop", *recipe, "--promote", "--in-process", "--json"]
    finished = cli("train", first, "feedback:shop", *flags)
    assert "1,000 lists: " in finished.err
    assert "position_bias: auto is 0 for served lists" in finished.err
    result = json.loads(finished.out)
    gate, test = result["gate"], result["test"]
    assert (gate["promoted"], gate["gain"] > 0, gate["weighted"]) == (True, True, False)
    assert (gate["metrics"]["candidate"], gate["metrics"]["shown"]) == (
        test["model"],
        test["shown"],
    )
    run = mlflow_client.get_run(result["run_id"])
    assert run.data.params["data"] == f"{first}, feedback:shop"
    assert run.info.run_name == f"shop/{result['version']}: train on {first.name}, feedback:shop"

    assert json.loads(cli("check", "feedback:shop", "--json").out)["picks"] == 700
    assert len(cli("rank", "shop", "feedback:shop", "--samples=0").out.splitlines()) == 700
    assert cli("prepare", "feedback:shop", "--out", tmp_path / "log", "--in-process").status == 0
    back = cli("promote", "shop", 1, "--data=feedback:shop", "--json")
    assert (back.status, json.loads(back.out)["gain"] < 0) == (3, True)


def test_the_estimate_undoes_the_logs_preference_or_declines():
    rng = np.random.default_rng(0)
    held = 0
    for _ in range(100):
        is_easy = rng.random(5_000) < 0.5
        propensities = np.where(is_easy, 0.9, 0.1)
        agrees = rng.random(5_000) < propensities
        picked = rng.random(5_000) < np.where(is_easy, 0.8, 0.2) * agrees
        low, high = estimate(agrees, propensities, picked)["interval"]
        held += 0.42 < low < 0.5 < high < 0.58
    assert held >= 90
    assert "never show" in estimate(agrees & is_easy, propensities * is_easy, picked)["declined"]
    assert "are needed" in estimate(agrees[:50], propensities[:50], picked[:50])["declined"]


def test_a_ranker_learns_from_picks_and_is_saved_once_recalibrated(bundle_folder, tmp_path):
    ranker = Ranker.load(bundle_folder)
    second = ranker.rank(**REQUEST).results[1].id
    for _ in range(600):
        assert ranker.learn(**REQUEST, chosen=second)["pairs"] == 3
    reply = ranker.rank(**REQUEST)
    assert (reply.results[0].id, "only rough" in reply.uncertainty.note) == (second, True)
    with pytest.raises(InputError, match="recalibrate first"):
        ranker.save(tmp_path / "learned")
    ranker.recalibrate(synthetic.records(200, seed=7))
    ranker.save(tmp_path / "learned")
    assert (
        Ranker.load(tmp_path / "learned").rank(**REQUEST).results == ranker.rank(**REQUEST).results
    )
    assert Ranker.load(bundle_folder).rank(**REQUEST).results[1].id == second
