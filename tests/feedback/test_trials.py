import json

import pytest

import synthetic
from servers import api_client


@pytest.mark.slow
def test_compare_counts_each_users_picks_on_the_side_that_served_them(
    mlflow_client, store, bundle_folder, cli
):
    assert "no challenger" in cli("compare", "trial").err
    for alias in ("champion", "challenger"):
        version = json.loads(cli("register", bundle_folder, "--name", "trial", "--json").out)[
            "version"
        ]
        mlflow_client.set_registered_model_alias("trial", alias, version)
    (request,) = synthetic.records(1)
    expected = {version: {"users": 0, "requests": 0, "picks": 0, "value": 0} for version in "12"}
    with api_client("trial", feedback=True, challenger_share=0.5) as client:
        replies = [
            client.post("/v1/rank", json=request | {"group": f"u{n // 2}"}).json()
            for n in range(400)
        ]
        for number, reply in enumerate(replies):
            own = expected[version := reply["model"]["version"]]
            own["users"] += number % 2
            own["requests"] += 1
            if version == "2" or number % 4 == 0:
                origin = (
                    {"request_id": reply["request_id"]}
                    if number % 3
                    else {"group": f"u{number // 2}"}
                )
                body = origin | {"chosen": [reply["results"][0]["id"]], "value": 2.5}
                assert client.post("/v1/feedback", json=body).is_success
                own["picks"] += 1
                own["value"] += 2.5
        live = client.get("/page/live").json()
    result = json.loads(cli("compare", "trial", "--json").out)
    assert [result["champion"], result["challenger"]] == [expected["1"], expected["2"]]
    assert result["verdict"] == live["trial"]["verdict"] == "promote"
    assert sum(step["requests"] for step in live["steps"]) == 400
    assert "Verdict: promote" in cli("compare", "trial").out
