import asyncio

import pytest

from common import REQUEST
from pickrank import PickrankError
from pickrank.serving.coordinator import Coordinator
from servers import request_counts


def test_metrics_count_requests_errors_and_versions(client, ranker):
    for body in (REQUEST, REQUEST, {}):
        client.post("/v1/rank", json=body)
    client.get("/a-strangers-path")
    text = client.get("/metrics").text
    version = f'{{model="test",version="{ranker.version}"}}'
    assert request_counts(client) == {200: 2, 422: 1}
    assert request_counts(client, "other") == {404: 1}
    for line in (
        f'pickrank_request_seconds_count{{model="test",route="/v1/rank",version="{ranker.version}"}}',
        f"pickrank_confidence_count{version} 2.0",
        f"pickrank_novelty_count{version} 2.0",
        f"pickrank_replicas{version} 1.0",
    ):
        assert line in text


@pytest.mark.parametrize("how", ["cancelled", "disconnected"])
def test_an_abandoned_request_counts_as_499(client, how):
    """Ray Serve cancels the request's task, and a server may also report the closed socket."""

    async def abandon():
        async def receive():
            if how == "cancelled":
                task.cancel()
            await asyncio.sleep(0)
            return {"type": "http.disconnect"}

        scope = {"type": "http", "method": "POST", "path": "/v1/rank"}
        scope |= {"headers": [], "query_string": b""}
        task = asyncio.create_task(client.app(scope, receive, asyncio.Queue().put))
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(abandon()) == (how == "cancelled")
    assert request_counts(client) == {499: 1}


@pytest.mark.parametrize("lost", ["report", "reply"])
def test_metrics_count_once_whichever_message_was_lost(client, monkeypatch, lost):
    exchange = Coordinator.exchange

    def failing(coordinator, report):
        if lost == "reply":
            exchange(coordinator, report)
        raise PickrankError("the coordinator is not available")

    with monkeypatch.context() as patch:
        patch.setattr(Coordinator, "exchange", failing)
        for _ in range(2):
            client.post("/v1/rank", json=REQUEST)
            assert client.get("/metrics").status_code == 503
    client.post("/v1/rank", json=REQUEST)
    assert request_counts(client) == request_counts(client) == {200: 3}
