"""Batches, slices, deadlines and overload, on a real server."""

import asyncio
import json
import socket
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from traceback import extract_stack

import httpx2
import pytest

import synthetic
from common import REQUEST, assert_same_results, feedback_records
from pickrank import InputError
from pickrank.encoders.lean import LeanModel
from pickrank.encoders.pretrained import Pretrained
from pickrank.schema.parsing import parse
from pickrank.schema.requests import RankRequest
from pickrank.serving.arguments import AppArguments
from pickrank.serving.coordinator import Coordinator
from pickrank.serving.lanes import HeavyLane, LightLane
from pickrank.serving.service import Service
from pickrank.system.pacing import pause_point
from servers import api_client, api_server, eventually, request_counts

# It would take many minutes.
ENDLESS = REQUEST | {"exact": True, "samples": 10**8}


@pytest.fixture
def no_limit_on_samples(monkeypatch):
    monkeypatch.setenv("PICKRANK_MAX_SAMPLES", str(10**8))
    monkeypatch.setenv("PICKRANK_MAX_EXACT_DRAWS", str(10**10))


@contextmanager
def endless_request(client):
    """Its client leaves at the end of the block."""
    body = json.dumps(ENDLESS)
    head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
        connection.sendall(f"POST /v1/rank HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        yield


def samplers():
    """How many threads are in the exact sampler."""
    stacks = map(extract_stack, sys._current_frames().values())
    return sum(any(frame.name == "_exact" for frame in stack) for stack in stacks)


def test_waiting_jobs_of_one_kind_are_one_batch_and_a_bad_one_fails_alone():
    batches = []

    def inverses(numbers):
        batches.append(numbers)
        return [1 / number for number in numbers]

    async def run():
        lane = LightLane(inverses, HeavyLane(1))
        jobs = [lane.run(number % 2, number) for number in (1, 2, 5, 0)]
        return await asyncio.gather(*jobs, return_exceptions=True)

    *results, error = asyncio.run(run())
    assert batches == [[1, 5], [2, 0], [2], [0]]
    assert results == [1, 0.5, 0.2]
    assert isinstance(error, ZeroDivisionError)


def test_heavy_work_goes_on_under_light_work_that_never_stops():
    lane = HeavyLane(1)
    lane.may_run.clear()
    assert len(asyncio.run(lane.run(lambda: [pause_point() for _ in range(10_000)]))) == 10_000


def test_a_batch_gives_each_request_its_own_reply_and_impression(bundle_folder, ranker):
    records = synthetic.records(12, seed=5, lengths=(2, 12))
    requests = [{"query": r["query"], "candidates": r["candidates"]} for r in records]
    requests[3]["top_n"] = 1

    async def rank_all(service):
        sent = [*requests, REQUEST | {"query": [1, 2], "seed": 1}]
        jobs = (service.rank(parse(RankRequest, request)) for request in sent)
        return await asyncio.gather(*jobs, return_exceptions=True)

    arguments = AppArguments(model=str(bundle_folder), feedback=True)
    with (
        closing(Coordinator(arguments.models)) as coordinator,
        closing(Service.of(arguments, coordinator, Pretrained())) as service,
    ):
        *replies, refused = asyncio.run(rank_all(service))
    assert isinstance(refused, InputError)
    for request, reply in zip(requests, replies, strict=True):
        assert_same_results(reply.results, ranker.rank(**request).results)
    logged = [each["shown"] for each in feedback_records("test")]
    assert all([result.id for result in reply.results] in logged for reply in replies[4:])


@pytest.mark.usefixtures("no_limit_on_samples")
def test_light_requests_pass_a_heavy_one_whose_work_ends_when_its_client_leaves(bundle_folder):
    with api_server(bundle_folder) as url, httpx2.Client(base_url=url, trust_env=False) as client:
        with endless_request(client):
            eventually(lambda: samplers() == 1)
            for options in ({}, {"exact": True, "samples": 8}):
                assert client.post("/v1/rank", json=REQUEST | options).status_code == 200
            eventually(lambda: samplers() == 1)
        eventually(lambda: samplers() == 0)
        assert request_counts(client)[499] == 1


@pytest.mark.usefixtures("no_limit_on_samples")
def test_a_request_past_its_deadline_gets_a_504_and_its_work_ends(bundle_folder, monkeypatch):
    monkeypatch.setenv("PICKRANK_MAX_REQUEST_MS", "300")
    with api_client(bundle_folder) as client:
        response = client.post("/v1/rank", json=ENDLESS)
        assert response.status_code == 504
        assert "raise PICKRANK_MAX_REQUEST_MS" in response.json()["detail"]
        eventually(lambda: samplers() == 0)


@pytest.mark.usefixtures("no_limit_on_samples")
@pytest.mark.parametrize(("places", "heavy", "light_status"), [(4, 3, 200), (1, 1, 503)])
def test_overload_gets_a_counted_503(bundle_folder, monkeypatch, places, heavy, light_status):
    monkeypatch.setenv("PICKRANK_MAX_REQUESTS", str(places))
    with api_server(bundle_folder) as url, httpx2.Client(base_url=url, trust_env=False) as client:
        with ExitStack() as stack:
            for _ in range(heavy):
                stack.enter_context(endless_request(client))
            eventually(lambda: samplers() == heavy)
            refused = client.post("/v1/rank", json=ENDLESS)
            assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
            assert request_counts(client)[503] == 1
            assert client.post("/v1/rank", json=REQUEST).status_code == light_status
        eventually(lambda: client.post("/v1/rank", json=REQUEST).status_code == 200)
        eventually(lambda: samplers() == 0)


def test_a_large_body_gives_the_same_reply(client):
    padded = REQUEST | {"padding": [0.5, 7, {"a": 1}] * 100_000}
    large, small = (client.post("/v1/rank", json=each).json() for each in (padded, REQUEST))
    assert large["results"] == small["results"]


@pytest.mark.slow
def test_long_new_texts_leave_the_light_lane_and_a_short_query_does_not(text_folder, monkeypatch):
    threads, run = [], LeanModel.run

    def noting(self, inputs):
        threads.append(threading.current_thread().name.partition("-")[0])
        return run(self, inputs)

    with api_client(text_folder) as client:
        monkeypatch.setattr(LeanModel, "run", noting)
        request = {"query": "ready", "candidates": ["long " * 100, "longer " * 100]}
        assert client.post("/v1/rank", json=request).status_code == 200
        assert threads == ["ThreadPoolExecutor"]
        assert client.post("/v1/rank", json=request | {"query": "new"}).status_code == 200
        assert len(threads) == len(set(threads)) == 2
