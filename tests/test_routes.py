import json

import pytest
from fastapi.testclient import TestClient

import synthetic
from pickrank.serving.routes import build_api

RECORD = synthetic.records(1, seed=5, lengths=(4, 5))[0]
REQUEST = {"query": RECORD["query"], "candidates": RECORD["candidates"]}
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def client(ranker):
    return TestClient(build_api(ranker))


def test_a_reply_has_every_field_and_the_rankers_numbers(client, ranker):
    reply = client.post("/v1/rank", json=REQUEST).json()
    assert reply == ranker.rank(**REQUEST).model_dump() | {"request_id": reply["request_id"]}
    assert set(reply) == {"request_id", "model", "results", "uncertainty"}
    fields = {"index", "id", "score", "probability", "score_std", "rank_interval"}
    assert set(reply["results"][0]) == fields
    fields = {"confidence", "shortlist", "coverage", "query_std", "novelty", "samples", "note"}
    assert set(reply["uncertainty"]) == fields


@pytest.mark.parametrize("call", ["uncertainty", "coherence"])
def test_the_other_calls_equal_the_rankers(client, ranker, call):
    inputs = synthetic.ITEMS[:3].tolist()
    reply = client.post(f"/v1/{call}", json={"inputs": inputs}).json()
    assert reply == getattr(ranker, call)(inputs).model_dump()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"query": ', "not JSON"),
        (b"[]", "send a JSON object"),
        (b"", "send a JSON object"),
        (REQUEST | {"candidates": []}, "candidates: List should have at least 1 item"),
        (REQUEST | {"query": [float("nan")] * 12}, "query.embedding: holds a NaN"),
        (REQUEST | {"query": {"embedding": "AAAA"}}, "is not base64"),
        (REQUEST | {"query": [1, 2]}, "has 2 numbers, but the model takes 12"),
        (REQUEST | {"query": "\ud800"}, "query"),
        (REQUEST | {"top_n": 0}, "top_n"),
        (REQUEST | {"coverage": float("nan")}, "coverage"),
    ],
)
def test_a_bad_request_gets_its_cause_and_the_next_one_works(client, body, cause):
    content = body if isinstance(body, bytes) else json.dumps(body)
    response = client.post("/v1/rank", content=content, headers=JSON)
    assert response.status_code == 422
    assert cause in response.json()["detail"]
    assert client.post("/v1/rank", json=REQUEST).status_code == 200


@pytest.mark.parametrize("body", [b"[" * 100_000, b'{"query": "\xff"}'])
def test_a_body_that_cannot_be_parsed_gets_a_4xx(client, body):
    assert client.post("/v1/rank", content=body, headers=JSON).status_code in (400, 422)


def test_a_body_past_the_limit_gets_413(ranker, monkeypatch):
    monkeypatch.setenv("PICKRANK_MAX_BODY_BYTES", "100")
    assert TestClient(build_api(ranker)).post("/v1/rank", json=REQUEST).status_code == 413


def test_health_and_docs(client, ranker):
    assert client.get("/healthz").status_code == client.get("/docs").status_code == 200
    assert client.get("/readyz").json()["model"]["version"] == ranker.version
    assert "/v1/rank" in client.get("/openapi.json").json()["paths"]
