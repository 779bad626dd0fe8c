"""The commands on a real MLflow store, with training in this process."""

import json
import re
import subprocess
import sys

import pandas as pd
import pytest
import yaml

import pickrank
import synthetic

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    synthetic.write_jsonl(folder / "train.jsonl", synthetic.records(900))
    synthetic.write_jsonl(folder / "test.jsonl", synthetic.records(60, seed=1))
    (folder / "recipe.yaml").write_text(yaml.safe_dump(synthetic.SMALL))
    return folder


@pytest.fixture
def train(cli, files, mlflow_client):
    common = ["--name", "shop", "--in-process", "--recipe", files / "recipe.yaml", "--json"]
    return lambda *flags: cli("train", files / "train.jsonl", *common, *flags)


def aliases(cli):
    return {v["version"]: v["aliases"] for v in json.loads(cli("models", "--json").out)["versions"]}


def test_one_run_holds_the_recipe_the_curves_and_the_metrics(train, cli, mlflow_client):
    result = json.loads(train("--set", "beta=0.5").out)
    assert result["name"] == "shop"
    assert result["version"] == "1"
    (listed,) = json.loads(cli("models", "--json").out)["versions"]
    assert listed["test_lists"] == result["test"]["lists"]
    experiment = mlflow_client.get_experiment_by_name("pickrank/shop")
    (run,) = mlflow_client.search_runs([experiment.experiment_id])
    assert run.info.run_id == result["run_id"]
    assert run.info.status == "FINISHED"
    assert run.data.params["beta"] == "0.5"
    assert len(run.data.params["data_fingerprint"]) == 64
    assert run.data.metrics["test/model/ndcg_at_10"] > run.data.metrics["test/base/ndcg_at_10"]
    for curve in ("head/loss", "head/eval_rewards/margins", "head/kl", "candidate_adapter/loss"):
        assert len(mlflow_client.get_metric_history(run.info.run_id, curve)) > 1


def test_the_command_line_the_pyfunc_and_python_give_the_same_replies(
    train, cli, files, mlflow_client, tmp_path
):
    import mlflow

    assert train("--promote", "--out", tmp_path / "bundle").status == 0
    records = synthetic.records(60, seed=1)
    ranked = cli("rank", "shop", files / "test.jsonl")
    replies = [json.loads(line) for line in ranked.out.splitlines()]
    assert [reply["query_id"] for reply in replies] == [record["query_id"] for record in records]
    ranker = pickrank.Ranker.load("shop")
    expected = [ranker.rank(r["query"], r["candidates"]).model_dump()["results"] for r in records]
    # The command ranks its lists together, which changes the rounding.
    for reply, results in zip(replies, expected, strict=True):
        for found, alone in zip(reply["results"], results, strict=True):
            for name in ("index", "id", "rank_interval"):
                assert found[name] == alone[name]
            for name in ("score", "probability", "score_std", "relevance"):
                assert found[name] == pytest.approx(alone[name], rel=1e-4, abs=1e-4)

    for name in ("shop", "shop@champion", "shop/1", "models:/shop/1", tmp_path / "bundle"):
        reply = pickrank.Ranker.load(name).rank(records[0]["query"], records[0]["candidates"])
        assert reply.model_dump()["results"] == expected[0]

    mlflow.set_tracking_uri(mlflow_client.tracking_uri)
    try:
        pyfunc = mlflow.pyfunc.load_model("models:/shop@champion")
    finally:
        mlflow.set_tracking_uri(None)
    predicted = pyfunc.predict(pd.DataFrame(records)[["query", "candidates"]])
    assert [reply["results"] for reply in predicted] == expected


def test_the_gate_keeps_a_worse_version_out(train, cli, mlflow_client):
    assert train("--promote").status == 0
    refused = train("--promote", "--set", "epochs=0")
    assert refused.status == 3
    assert "shop/2 was not promoted" in refused.err
    assert aliases(cli) == {"1": ["champion"], "2": []}

    assert cli("promote", "shop", 2, "--force").status == 0
    assert aliases(cli) == {"1": [], "2": ["champion"]}
    assert "pickrank.forced" in mlflow_client.get_model_version("shop", "2").tags
    assert cli("promote", "shop", 1).status == 0
    assert aliases(cli) == {"1": ["champion"], "2": []}


def test_from_continues_a_registered_model(train, mlflow_client):
    first = json.loads(train().out)
    second = json.loads(train("--from", "shop/1", "--set", "epochs=0").out)
    assert second["test"]["model"]["ndcg@10"] == first["test"]["model"]["ndcg@10"]
    assert mlflow_client.get_run(second["run_id"]).data.params["from"] == "shop/1"


def test_models_says_whose_metrics_are_weighted(train, cli):
    for bias in (0, 1):
        train("--set=epochs=0", f"--set=position_bias={bias}")
    _, second, first = cli("models", "shop").out.splitlines()
    assert "weighted" not in first
    assert "weighted" in second


def test_a_run_resumes_only_as_it_began_and_ends_the_same(train, cli, files, tmp_path, monkeypatch):
    def stop_in_the_fourth_epoch(line, stage, share_done):
        if "epoch 4 " in line:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("pickrank.workflows.epoch_log.log_step", stop_in_the_fourth_epoch)
        resume = re.search(r"Interrupted.*--resume (\w+)", train().err).expand(r"--resume=\1")
    assert "has beta 0.1; keep it" in train(resume, "--set=beta=0.5").err
    other = cli("train", files / "test.jsonl", "--name=shop", "--in-process", resume)
    assert "was started on other data" in other.err
    resumed = train(resume, "--out", tmp_path / "resumed")
    assert json.loads(resumed.out)["version"] == "1"
    assert "goes on from the run's last checkpoint" in resumed.err
    assert "has finished, as shop/1" in train(resume).err
    train("--out", tmp_path / "unbroken")
    weights = [tmp_path / name / "weights.safetensors" for name in ("resumed", "unbroken")]
    assert weights[0].read_bytes() == weights[1].read_bytes()


def test_a_diverged_run_registers_nothing(train, cli, mlflow_client):
    failed = train("--set", "learning_rate=1e20")
    assert failed.status == 1
    assert failed.out == ""
    assert "stopped being finite" in failed.err
    assert aliases(cli) == {}
    experiment = mlflow_client.get_experiment_by_name("pickrank/shop")
    (run,) = mlflow_client.search_runs([experiment.experiment_id])
    assert run.info.status == "FAILED"


def test_serving_too_early_names_the_next_step(cli):
    assert "run `pickrank train DATA" in cli("serve", "shop").err


def test_a_wrong_model_name_names_the_next_step(train, cli):
    train("--set", "epochs=0")
    for name, cure in [
        ("shop", "run `pickrank promote shop 1`"),
        ("shop/4", "its newest is 1"),
        ("shoo", "did you mean 'shop'"),
        ("a' OR name != '", "neither a bundle folder nor a registered model"),
    ]:
        finished = cli("serve", name)
        assert finished.status == 2
        assert cure in finished.err


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "pickrank", *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    lines = finished.stderr.splitlines()
    modules = {line.split("|")[-1].strip() for line in lines if line.startswith("import time")}
    said = [line for line in lines if not line.startswith("import time")]
    return finished.returncode, modules, said


def test_help_imports_nothing_heavy():
    status, modules, _ = imported_by("--help")
    assert status == 0
    assert "typer" in modules
    assert not modules & {"torch", "ray", "mlflow", "numpy"}


def test_bad_data_is_one_line_before_ray_or_mlflow_is_touched(tmp_path, home):
    records = synthetic.records(3)
    records[1]["chosen"] = ["nowhere"]
    path = synthetic.write_jsonl(tmp_path / "picks.jsonl", records)
    status, modules, (line,) = imported_by("train", path, "--name", "shop")
    assert status == 2
    assert "picks.jsonl line 2 (query_id 'q0-1'): the pick 'nowhere' is not among" in line
    assert not modules & {"ray", "mlflow"}
    assert not home.exists()
