import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx2
import pytest

import synthetic
from common import feedback_records, post_pick, post_rank
from servers import api_client, api_process, eventually


@contextmanager
def write_lock(home):
    with closing(sqlite3.connect(home / "feedback.db")) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.slow
def test_a_store_that_hangs_refuses_picks_for_now_and_loses_none(bundle_folder, home):
    with api_client(bundle_folder, feedback=True) as client:
        before, shown = post_rank(client)
        assert post_pick(client, before, shown[0]).status_code == 200
        with write_lock(home), ThreadPoolExecutor(40) as pool:
            during, _ = post_rank(client)
            assert post_pick(client, during, shown[2]).status_code == 503
            stuck = [pool.submit(post_pick, client, before, shown[1]) for _ in range(40)]
            assert post_rank(client)[1] == shown
            assert {reply.result().status_code for reply in stuck} == {503}
        eventually(lambda: post_pick(client, during, shown[2]).status_code == 200)
    # No refused pick was stored once the lock was gone.
    assert [record["chosen"] for record in feedback_records("test")] == [shown[:1], shown[2:3], []]


@pytest.mark.slow
def test_a_pick_that_was_reported_as_failed_is_not_stored_later(bundle_folder, home):
    with api_client(bundle_folder, feedback=True) as client:
        request_id, shown = post_rank(client)
        assert post_pick(client, request_id, shown[0]).status_code == 200
        with write_lock(home):
            assert post_pick(client, request_id, shown[1]).status_code == 503
        eventually(lambda: post_pick(client, request_id, shown[0]).status_code == 200)
    assert [record["chosen"] for record in feedback_records("test")] == [shown[:1]]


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
        assert acknowledgement.status_code == 200
        assert server.process.wait() == -signal.SIGKILL
    (stored,) = feedback_records("test")
    assert stored["query_id"] == request_id
    assert stored["chosen"] == record["chosen"]
