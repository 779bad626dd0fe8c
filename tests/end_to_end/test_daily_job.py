"""The loop of jobs/daily.yaml: serve, collect picks, train and promote."""

import json

import pytest

import synthetic
from common import post_pick, post_rank
from servers import api_client


@pytest.mark.slow
def test_the_daily_job_learns_from_served_picks(
    register, cli, tmp_path, pytestconfig, mlflow_client
):
    first = synthetic.write_jsonl(tmp_path / "first.jsonl", synthetic.records(300))
    register(synthetic.fit(first, epochs=0))
    cli("promote", "shop", 1, "--force")
    with api_client("shop", feedback=True) as client:
        traffic = synthetic.records(700, seed=9)
        request_ids = [post_rank(client, **record)[0] for record in traffic]
        for request_id, record in zip(request_ids, traffic, strict=True):
            post_pick(client, request_id, *record["chosen"])
    recipe = ["--recipe", pytestconfig.rootpath / "jobs/daily.yaml", "--set=learning_rate=0.01"]
    flags = ["--name=shop", "--from=shop", *recipe, "--promote", "--in-process", "--json"]
    finished = cli("train", first, "feedback:shop", *flags)
    assert f"{300 + 700:,} lists: " in finished.err
    assert "position_bias: auto is 0" in finished.err
    result = json.loads(finished.out)
    gate, test = result["gate"], result["test"]
    assert gate["promoted"] is True
    assert gate["gain"] > 0
    assert gate["weighted"] is False
    assert gate["metrics"]["candidate"] == test["model"]
    assert gate["metrics"]["shown"] == test["shown"]
    run = mlflow_client.get_run(result["run_id"])
    assert run.data.params["data"] == f"{first}, feedback:shop"
    assert run.info.run_name == f"shop/{result['version']}: train on {first.name}, feedback:shop"

    assert json.loads(cli("check", "feedback:shop", "--json").out)["picks"] == 700
    assert len(cli("rank", "shop", "feedback:shop", "--samples=0").out.splitlines()) == 700
    assert cli("prepare", "feedback:shop", "--out", tmp_path / "log", "--in-process").status == 0
    back = cli("promote", "shop", 1, "--data=feedback:shop", "--json")
    assert back.status == 3
    assert json.loads(back.out)["gain"] < 0
