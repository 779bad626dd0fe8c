import json

import pytest

from common import FRESH_REQUEST
from servers import api_client

pytestmark = pytest.mark.slow


def test_a_challenger_takes_its_share_by_group(register, model, mlflow_client, cli):
    for alias in ("champion", "challenger"):
        version = register(model)
        mlflow_client.set_registered_model_alias("shop", alias, version)
    with api_client("shop", feedback=True, challenger_share=0.25) as client:
        requests = [FRESH_REQUEST | {"group": n} for n in range(100)]
        first = [client.post("/v1/rank", json=request).json() for request in requests]
        second = [client.post("/v1/rank", json=request).json() for request in requests]
        picked = {"request_id": first[0]["request_id"], "chosen": [first[0]["results"][0]["id"]]}
        client.post("/v1/feedback", json=picked)
    versions = [reply["model"]["version"] for reply in first]
    assert versions == [reply["model"]["version"] for reply in second]
    assert 15 < versions.count("2") < 35
    rows = json.loads(cli("models", "shop", "--json").out)["versions"]
    live = next(row["live"] for row in rows if row["version"] == versions[0])
    assert live["pick_rate"] == 1 / live["impressions"] == 0.5 / versions.count(versions[0])
    assert live["interval"][0] < live["pick_rate"] < live["interval"][1]
