"""One real server under steady load, through swaps, a lost replica, overload and a shutdown."""

import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest

import synthetic
from common import assert_same_results
from pickrank import Ranker
from programs import started
from servers import eventually, request_counts

pytestmark = pytest.mark.drill

RECORD = synthetic.records(1, seed=4, lengths=(8, 9))[0]
REQUEST = {"query": RECORD["query"], "candidates": RECORD["candidates"]}
SLOW_REQUEST = REQUEST | {"exact": True, "samples": 4096}


@contextmanager
def load(client, clients, request=REQUEST):
    """Gives the replies so far."""
    replies = []
    is_over = threading.Event()

    def send():
        while not is_over.is_set():
            replies.append(client.post("/v1/rank", json=request))

    with ThreadPoolExecutor(clients) as pool:
        senders = [pool.submit(send) for _ in range(clients)]
        try:
            yield replies
        finally:
            is_over.set()
    for sender in senders:
        sender.result()


def replicas(client):
    """How many hold each version."""
    pattern = r'^pickrank_replicas\{.*version="(\d+)"\} (\d+)'
    return {
        version: int(n) for version, n in re.findall(pattern, client.get("/metrics").text, re.M)
    }


def wait_for_replicas(client, expected, pause, seconds):
    """Pauses before each look, so that looking adds little load."""

    def are_there():
        time.sleep(pause)
        return replicas(client) == expected

    eventually(are_there, seconds)


def statuses(replies):
    return Counter(reply.status_code for reply in replies)


def test_a_server_under_load(tmp_path, register, model, mlflow_client, monkeypatch):
    from pickrank.workflows.promote import promote, rollback

    monkeypatch.setenv("PICKRANK_MAX_REQUESTS", "32")
    for each in (model, synthetic.fit(synthetic.records(300), epochs=0)):
        register(each)
    promote("shop", "1", force=True)
    expected = {v: Ranker.load(f"shop/{v}").rank(**REQUEST).model_dump()["results"] for v in "12"}
    flags = ["--port=0", "--max-replicas=3", "--downscale-seconds=5", "--feedback"]
    with started(tmp_path, "serve", "shop", *flags) as program:
        url = program.wait_for(r"Ready at (http://[\d.]+:\d+)")[1]
        limits = httpx2.Limits(max_connections=None)
        client = httpx2.Client(base_url=url, trust_env=False, timeout=120, limits=limits)
        assert replicas(client) == {"1": 1}

        with ThreadPoolExecutor(200) as pool:
            flood = list(pool.map(lambda _: client.post("/v1/rank", json=SLOW_REQUEST), range(200)))
        assert set(statuses(flood)) == {200, 503}
        assert all(reply.headers["Retry-After"] for reply in flood if reply.status_code == 503)
        eventually(lambda: request_counts(client)[503] == statuses(flood)[503])

        # Light requests alone are answered faster than this client can send them.
        with load(client, 4) as replies, load(client, 20, SLOW_REQUEST) as slow_replies:
            wait_for_replicas(client, {"1": 3}, pause=1, seconds=120)
            for version in "21" * 5:
                if version == "2":
                    promote("shop", "2", force=True)
                else:
                    rollback("shop")
                wait_for_replicas(client, {version: 3}, pause=0.3, seconds=15)
        assert set(statuses(replies + slow_replies)) == {200}
        bodies = [reply.json() for reply in replies]
        for body in bodies:
            assert_same_results(body["results"], expected[body["model"]["version"]])
        assert {body["model"]["version"] for body in bodies} == {"1", "2"}

        with load(client, 3) as replies, load(client, 12, SLOW_REQUEST) as slow_replies:
            replica = next(p for p in program.descendants() if ":ranker" in " ".join(p.cmdline()))
            replica.kill()
            served = len(replies)
            eventually(lambda: len(replies) > served + 100)
        assert set(statuses(replies + slow_replies)) == {200}
        wait_for_replicas(client, {"1": 1}, pause=1, seconds=120)

        with ThreadPoolExecutor(4) as pool:
            long_list = SLOW_REQUEST | {"candidates": synthetic.catalogue()}
            under_way = [pool.submit(client.post, "/v1/rank", json=long_list) for _ in range(4)]
            under_way[0].result()
            program.process.terminate()
        assert statuses(reply.result() for reply in under_way) == {200: 4}
        assert program.wait() == 0, program.err
        assert program.descendants() == []
