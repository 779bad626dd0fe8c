import shutil

import pytest

import synthetic
from servers import api_client, eventually

REQUEST = {"query": [1] * synthetic.DIM, "candidates": [[1] * synthetic.DIM, [-1] * synthetic.DIM]}


@pytest.fixture
def folders(model, recommender, tmp_path):
    named = {"replies": model, "shop": recommender}
    return [
        synthetic.saved(m.with_manifest(name=name), tmp_path / name) for name, m in named.items()
    ]


def test_a_request_chooses_its_model_and_the_metrics_name_it(folders):
    with api_client(folders) as client:
        assert client.post("/v1/rank", json=REQUEST).json()["model"]["name"] == "replies"
        reply = client.post("/v1/rank", json={"model": "shop", "top_n": 1}).json()
        assert (reply["model"]["name"], reply["notes"]) == ("shop", [])
        assert client.post("/v1/rank?model=shop", json={}).json()["model"]["name"] == "shop"
        assert client.post("/v1/rank?model=shop", json={"model": "replies"}).status_code == 422
        for route, body in [
            ("/v1/rank", REQUEST),
            ("/v1/uncertainty", {"inputs": ["a"]}),
            ("/v2/rerank", {"query": "a", "documents": ["b"]}),
            ("/rerank", {"query": "a", "texts": ["b"]}),
        ]:
            assert client.post(route, json=body | {"model": "shoq"}).status_code == 404
        labels = f'model="shop",route="/v1/rank",status="200",version="{reply["model"]["version"]}"'
        assert f"pickrank_requests_total{{{labels}}} 2.0" in client.get("/metrics").text


def test_a_model_that_does_not_load_stops_no_other_and_joins_later(folders, monkeypatch):
    monkeypatch.setattr("pickrank.serving.served._RETRY_SECONDS", 0.2)
    weights = folders[0] / "weights.safetensors"
    shutil.move(weights, weights.with_suffix(".away"))
    with api_client(folders) as client:
        assert client.post("/v1/rank", json={"model": "shop", "top_n": 1}).is_success
        assert client.post("/v1/rank", json=REQUEST).status_code == 503
        assert "weights.safetensors" in client.get("/readyz").json()["problems"][0]
        shutil.move(weights.with_suffix(".away"), weights)
        eventually(lambda: client.post("/v1/rank", json=REQUEST | {"model": "replies"}).is_success)
        assert client.get("/readyz").json()["problems"] == []
