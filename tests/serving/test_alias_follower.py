from pathlib import Path

import pytest

from common import FRESH_REQUEST, assert_same_results, served_version
from pickrank import Ranker
from servers import api_client, eventually

pytestmark = pytest.mark.slow


def test_the_server_follows_the_alias_past_a_broken_version(
    register, model, untrained, mlflow_client
):
    for each in (model, untrained, model):
        register(each)
    source = mlflow_client.get_model_version("shop", "3").source.removeprefix("file://")
    Path(source, "data/bundle/weights.safetensors").write_bytes(b"cut short")
    mlflow_client.set_registered_model_alias("shop", "champion", "1")
    with api_client("shop") as client:
        mlflow_client.set_registered_model_alias("shop", "champion", "3")
        (problem,) = eventually(lambda: client.get("/readyz").json()["problems"])
        assert "shop/3/weights.safetensors: is damaged" in problem
        assert "pickrank_model_problems 1.0" in client.get("/metrics").text
        assert served_version(client) == "1"
        mlflow_client.set_registered_model_alias("shop", "champion", "2")
        eventually(lambda: served_version(client) == "2")
        assert client.get("/readyz").json()["problems"] == []


def test_a_model_that_is_deleted_and_made_again_is_not_served_from_the_cache(
    register, model, untrained, mlflow_client
):
    for each in (model, untrained):
        register(each)
        with api_client("shop/1") as client:
            results = client.post("/v1/rank", json=FRESH_REQUEST).json()["results"]
        assert_same_results(results, Ranker(each).rank(**FRESH_REQUEST).results)
        mlflow_client.delete_registered_model("shop")
