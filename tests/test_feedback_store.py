"""What the feedback store keeps through a kill and through a change of its format."""

import signal
import sqlite3
from contextlib import closing

import httpx2
import pytest

import synthetic
from pickrank.feedback.export import feedback_records
from pickrank.feedback.store import FeedbackStore
from servers import api_process


def impression(request_id):
    return {"request_id": request_id, "model": "a", "version": "1", "shown_at": 1, "request": "{}"}


def test_a_version_1_store_is_marked_2_only_by_new_impressions(home):
    FeedbackStore().add_impressions([impression("old")], [])
    with closing(sqlite3.connect(home / "feedback.db", isolation_level=None)) as connection:
        connection.execute("UPDATE pickrank_format SET version = 1")
        store = FeedbackStore()
        assert store.pick_counts() == {("a", "1"): (1, 0)}
        assert connection.execute("SELECT * FROM pickrank_format").fetchall() == [(1,)]
        store.add_impressions([impression("new")], [])
        assert connection.execute("SELECT * FROM pickrank_format").fetchall() == [(2,)]
    assert FeedbackStore().pick_counts() == {("a", "1"): (2, 0)}


@pytest.mark.slow
def test_a_pick_survives_a_kill_of_the_server_that_acknowledged_it(bundle_folder):
    (record,) = synthetic.records(1, seed=5)
    request = {"query": record["query"], "candidates": record["candidates"]}
    with (
        api_process(bundle_folder) as server,
        httpx2.Client(base_url=f"http://127.0.0.1:{server.port}", trust_env=False) as client,
    ):
        request_id = client.post("/v1/rank", json=request).json()["request_id"]
        pick = {"request_id": request_id, "chosen": record["chosen"]}
        acknowledgement = client.post("/v1/feedback", json=pick)
        server.process.kill()
        assert (acknowledgement.status_code, server.process.wait()) == (200, -signal.SIGKILL)
    (stored,) = feedback_records("test")
    assert (stored["query_id"], stored["chosen"]) == (request_id, record["chosen"])
