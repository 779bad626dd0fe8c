import json
import subprocess
import sys
from pathlib import Path

import PIL.Image
import pytest

import synthetic
from common import JSON_HEADERS, REQUEST, assert_same_results
from servers import api_server


def test_a_reply_has_every_field_and_the_rankers_numbers(client, ranker):
    reply = client.post("/v1/rank", json=REQUEST).json()
    theirs = ranker.rank(**REQUEST).model_dump()
    assert_same_results(reply["results"], theirs["results"])
    for name, value in theirs["uncertainty"].items():
        near = pytest.approx(value, rel=1e-3, abs=1e-4) if isinstance(value, float) else value
        assert reply["uncertainty"][name] == near
    assert reply["model"] == theirs["model"]
    assert set(reply) == {"notes", "request_id", "model", "results", "uncertainty", "decision"}
    fields = {"index", "id", "score", "relevance", "probability", "score_std", "rank_interval"}
    assert set(reply["results"][0]) == fields | {"probability_interval"}
    fields = {"confidence", "shortlist", "coverage", "query_std", "novelty", "samples", "note"}
    assert set(reply["uncertainty"]) == fields | {"no_pick"}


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
    response = client.post("/v1/rank", content=content, headers=JSON_HEADERS)
    assert response.status_code == 422
    assert cause in response.json()["detail"]
    assert client.post("/v1/rank", json=REQUEST).status_code == 200


@pytest.mark.parametrize("body", [b"[" * 100_000, b'{"query": "\xff"}'])
def test_a_body_that_cannot_be_parsed_gets_a_4xx(client, body):
    assert client.post("/v1/rank", content=body, headers=JSON_HEADERS).status_code in (400, 422)


def test_health_and_docs(client, ranker):
    assert client.get("/healthz").status_code == client.get("/docs").status_code == 200
    assert client.get("/readyz").json()["model"]["version"] == ranker.version
    assert "/v1/rank" in client.get("/openapi.json").json()["paths"]


def test_a_request_cannot_make_the_server_open_a_file(client, tmp_path):
    path = tmp_path / "a.png"
    PIL.Image.new("RGB", (4, 4)).save(path)
    response = client.post("/v1/rank", json=REQUEST | {"query": {"image": str(path)}})
    assert response.status_code == 422
    assert "opens no path or URL" in response.json()["detail"]


@pytest.mark.slow
def test_generated_requests_find_no_server_error(text_folder):
    with api_server(text_folder, feedback=True) as url:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"]
        command += ["--checks=not_a_server_error", "--max-examples=20", "--seed=0"]
        command += ["--generation-database=none", "--suppress-health-check=all"]
        finished = subprocess.run(command, capture_output=True, text=True, cwd=text_folder.parent)
    assert finished.returncode == 0, finished.stdout[-4000:]
