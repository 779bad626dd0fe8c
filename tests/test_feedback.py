"""Impressions and picks, on SQLite and on a real PostgreSQL."""

import subprocess
import sys
import time
import uuid
from collections import Counter

import numpy as np
import psycopg
import pytest

import pickrank
import synthetic
from pickrank import InputError, Ranker
from pickrank.evaluation.off_policy import estimate
from pickrank.feedback.records import feedback_records
from pickrank.feedback.store import FeedbackStore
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
    served = synthetic.read_lists([REQUEST]).queries.vectors[0]
    np.testing.assert_array_equal(record["query"]["embedding"], served)


def test_an_unknown_request_or_an_item_not_returned_is_refused(client):
    request_id, shown = rank(client, top_n=2)
    hidden = next(c["id"] for c in REQUEST["candidates"] if c["id"] not in shown)
    refused = pick(client, request_id, shown[0], hidden)
    assert (refused.status_code, "not among the results" in refused.text) == (422, True)
    assert [pick(client, id_, "a").status_code for id_ in ("0" * 32, "nonsense")] == [404] * 2
    assert next(iter(feedback_records("test")))["chosen"] == []


def test_an_acknowledged_pick_survives_a_kill(client):
    request_id, shown = rank(client)
    pick(client, request_id)
    script = (
        "import os, sys; from pickrank.feedback.store import FeedbackStore;"
        "FeedbackStore().add_picks(sys.argv[1], sys.argv[2:]); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, request_id, shown[2]]).returncode == -9
    assert next(iter(feedback_records("test")))["chosen"] == [shown[2]]


def test_pruning_keeps_the_newer(client, store, ranker):
    old, shown = rank(client)
    pick(client, old, shown[0])
    between = time.time() - 0.002
    pick(client, rank(client)[0], shown[1])
    assert store.prune(between) == 1
    assert [record["chosen"] for record in feedback_records("test")] == [shown[1:2]]
    assert store.pick_counts() == {("test", ranker.version): (1, 1)}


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
    for _ in range(600):  # Past a refresh of the reference.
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
