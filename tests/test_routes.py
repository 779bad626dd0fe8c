import asyncio
import json
import subprocess
import sys
from pathlib import Path

import PIL.Image
import pytest

import synthetic
from pickrank import PickrankError
from pickrank.model.bundle import save_bundle
from pickrank.serving.coordinator import Coordinator
from pickrank.training.pipeline import train_model
from pickrank.training.stages import InProcessRunner
from servers import api_client, api_server

RECORD = synthetic.records(1, seed=5, lengths=(4, 5))[0]
REQUEST = {"query": RECORD["query"], "candidates": RECORD["candidates"]}
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def client(bundle_folder):
    with api_client(bundle_folder) as client:
        yield client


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


def test_a_body_past_the_limit_gets_413(bundle_folder, monkeypatch):
    monkeypatch.setenv("PICKRANK_MAX_BODY_BYTES", "100")
    with api_client(bundle_folder) as client:
        assert client.post("/v1/rank", json=REQUEST).status_code == 413
        chunked = iter([json.dumps(REQUEST).encode()])
        assert client.post("/v1/rank", content=chunked, headers=JSON).status_code == 413


def test_health_and_docs(client, ranker):
    assert client.get("/healthz").status_code == client.get("/docs").status_code == 200
    assert client.get("/readyz").json()["model"]["version"] == ranker.version
    assert "/v1/rank" in client.get("/openapi.json").json()["paths"]


def test_the_key_guards_all_but_health_and_the_page(bundle_folder, monkeypatch):
    monkeypatch.setenv("PICKRANK_API_KEY", "secret")
    with api_client(bundle_folder) as client:
        for path in ("/healthz", "/readyz", "/", "/page.js"):
            assert client.get(path).status_code == 200
        for path in ("/metrics", "/docs", "/openapi.json", "/example"):
            assert client.get(path).status_code == 401
        for key, status in [("Bearer secret", 200), ("Bearer secre", 401), ("secret", 401)]:
            response = client.post("/v1/rank", json=REQUEST, headers={"Authorization": key})
            assert response.status_code == status


def test_a_request_cannot_make_the_server_open_a_file(client, tmp_path):
    PIL.Image.new("RGB", (4, 4)).save(path := tmp_path / "a.png")
    response = client.post("/v1/rank", json=REQUEST | {"query": {"image": str(path)}})
    assert response.status_code == 422
    assert "opens no path or URL" in response.json()["detail"]


def test_metrics_count_requests_errors_and_versions(client, ranker):
    for body in (REQUEST, REQUEST, {}):
        client.post("/v1/rank", json=body)
    client.get("/a-strangers-path")
    text = client.get("/metrics").text
    version = f'{{model="test",version="{ranker.version}"}}'
    for line in (
        'pickrank_requests_total{route="/v1/rank",status="200"} 2.0',
        'pickrank_requests_total{route="/v1/rank",status="422"} 1.0',
        'pickrank_requests_total{route="other",status="404"} 1.0',
        'pickrank_request_seconds_count{route="/v1/rank"} 3.0',
        f"pickrank_confidence_count{version} 2.0",
        f"pickrank_novelty_count{version} 2.0",
        f"pickrank_replicas{version} 1.0",
    ):
        assert line in text


def request_counts(client):
    lines = client.get("/metrics").text.splitlines()
    prefix = 'pickrank_requests_total{route="/v1/rank",status='
    return [line.removeprefix(prefix) for line in lines if line.startswith(prefix)]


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
    assert request_counts(client) == ['"499"} 1.0']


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
    assert request_counts(client) == request_counts(client) == ['"200"} 3.0']


def test_ids_from_the_catalogue_mix_with_new_items(tmp_path):
    renamed = {"i0": "007", "i1": "7"}
    catalogue = [
        item | {"id": renamed.get(item["id"], item["id"])} for item in synthetic.catalogue()
    ]
    plan = synthetic.plan(synthetic.records(300), catalogue=catalogue, epochs=2)
    save_bundle(train_model(plan, InProcessRunner()), tmp_path / "bundle")
    new = {"id": "new", "embedding": RECORD["query"]["embedding"][::-1]}
    with api_client(tmp_path / "bundle") as client:
        by_id, spelled_out, unknown = (
            client.post("/v1/rank", json=REQUEST | {"candidates": [*known, new]}).json()
            for known in ([{"id": "007"}, {"id": 7}], catalogue[:2], [{"id": "07"}])
        )
    assert {result["id"] for result in by_id["results"]} == {"007", "7", "new"}
    assert by_id["results"] == spelled_out["results"]
    assert "the id '07' is not in the catalogue" in unknown["detail"]


@pytest.mark.slow
def test_generated_requests_find_no_server_error(text_folder):
    with api_server(text_folder, feedback=True) as url:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"]
        command += ["--checks=not_a_server_error", "--max-examples=20", "--seed=0"]
        command += ["--generation-database=none", "--suppress-health-check=all"]
        finished = subprocess.run(command, capture_output=True, text=True, cwd=text_folder.parent)
    assert finished.returncode == 0, finished.stdout[-4000:]
