"""The gate, the aliases' history, and a server that follows them, on a real MLflow store."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import logs
import pickrank
import synthetic
from pickrank import Ranker
from pickrank.data.keys import ListKeys
from pickrank.evaluation.gate import judge
from pickrank.evaluation.unseen_lists import unseen_by
from pickrank.schema.replies import ModelIdentity
from servers import api_client, eventually, mlflow_server
from synthetic import read_lists

pytestmark = pytest.mark.slow

FRESH = synthetic.records(120, seed=3)
REQUEST = {"query": FRESH[0]["query"], "candidates": FRESH[0]["candidates"]}


@pytest.fixture(scope="module")
def untrained():
    return synthetic.fit(synthetic.records(300), epochs=0)


def registered_at(seconds, trained):
    return replace(trained, identity=ModelIdentity(name="shop", version="1", created=seconds))


def keys_of(records):
    return ListKeys.of([read_lists(records)])


def served(client):
    return client.post("/v1/rank", json=REQUEST).json()["model"]["version"]


def test_the_gate_refuses_a_loss_few_lists_and_a_break(model, untrained):
    good, poor, lists = (model), (untrained), read_lists(FRESH)
    passed = judge(good, poor, lists)
    assert passed["passed"]
    assert 0 < passed["interval"][0] < passed["gain"] < passed["interval"][1]
    assert set(passed["metrics"]) == {"candidate", "champion", "base", "shown"}
    assert {"ece", "coverage"} < set(passed["metrics"]["champion"])
    assert not judge(poor, good, lists)["passed"]
    assert (judge(poor, None, lists)["passed"], judge(poor, None, lists)["gain"]) == (True, 0)
    assert "needs 50 lists" in judge(good, poor, read_lists(FRESH[:49]))["reason"]
    with_items = model.with_catalogue(
        synthetic.plan(FRESH, catalogue=synthetic.catalogue()).catalogue
    )
    assert "it has no catalogue" in judge(good, (with_items), lists)["reason"]


def test_a_model_split_by_time_is_judged_only_on_newer_lists():
    records = [record | {"timestamp": 1e9 + n} for n, record in enumerate(FRESH[:100])]
    model = registered_at(2e9, synthetic.fit(records, split="time", epochs=0))
    assert unseen_by(model, keys_of(records), False).tolist() == [False] * 90 + [True] * 10


def test_a_training_list_dated_far_ahead_does_not_rule_out_later_ones():
    records = [record | {"timestamp": 1e9 + n} for n, record in enumerate(FRESH[:100])]
    parent = synthetic.fit([r | {"timestamp": 4e9} for r in FRESH[100:]], epochs=0)
    model = registered_at(1e9 + 100, synthetic.fit(records, parent, split="time", epochs=0))
    later = [FRESH[0] | {"timestamp": moment} for moment in (1e9, 1e9 + 101, 4e9)]
    assert unseen_by(model, keys_of(later), False).tolist() == [False, True, False]


def test_the_gate_leaves_out_training_lists_and_stores_its_verdict(
    register, model, cli, tmp_path, mlflow_client
):
    register(model)
    own = synthetic.write_jsonl(tmp_path / "own.jsonl", synthetic.records(3000))
    result = json.loads(cli("promote", "shop", 1, "--data", own, "--json").out)
    assert result["promoted"]
    assert result["lists"] == synthetic.plan(synthetic.records(3000)).sizes["test"]
    stored = json.loads(mlflow_client.get_model_version("shop", "1").tags["pickrank.gate"])
    assert stored["interval"] == result["interval"]


def test_the_gate_knows_a_log_that_has_grown(register, model, cli, tmp_path):
    records = synthetic.records(3000)
    held_out = synthetic.plan(records).samples["test"].query_ids.tolist()
    register(model, [record for record in records if record["query_id"] in held_out])
    grown = synthetic.write_jsonl(tmp_path / "grown.jsonl", records + FRESH[:1])
    assert json.loads(cli("promote", "shop", 1, "--data", grown, "--json").out)["lists"] - len(
        held_out
    ) in (0, 1)


def test_a_new_search_log_is_not_taken_for_the_models_own(register, cli, tmp_path):
    old, new = (logs.search_log(600, queries=10, seed=seed, shuffle=2) for seed in (0, 1))
    held_out = synthetic.plan(old).subsets["test"].rows[0]
    register(synthetic.fit(old, epochs=0, adapter_epochs=0), [old[row] for row in held_out])
    finished = cli("promote", "shop", 1, "--data", synthetic.write_jsonl(tmp_path / "new", new))
    assert "The gate, on 600 held-out lists" in finished.out
    assert "They count as new traffic" in finished.err


def test_the_gate_and_evaluate_give_one_ece(register, model, cli, tmp_path):
    register(model)
    fresh = synthetic.write_jsonl(tmp_path / "fresh.jsonl", synthetic.records(600, seed=3))
    gate = json.loads(cli("promote", "shop", 1, "--data", fresh, "--json").out)
    assert gate["metrics"]["candidate"] == pickrank.evaluate("shop", fresh)["model"]


def test_one_group_still_gives_an_interval(model, untrained):
    lists = read_lists([record | {"group": "one"} for record in FRESH])
    low, high = judge((model), (untrained), lists)["interval"]
    assert high - low > 0.03


def test_a_guests_lists_count_singly_in_the_interval(model, untrained):
    guests, users = FRESH[:60], [r | {"group": n} for n, r in enumerate(FRESH[60:])]
    blank, named = (
        judge((model), (untrained), read_lists([r | keys for r in guests] + users))
        for keys in ({}, {"group": "guest"})
    )
    assert named["interval"] == blank["interval"]


def test_a_model_that_is_deleted_and_made_again_is_not_served_from_the_cache(
    register, model, untrained, mlflow_client
):
    for each in (model, untrained):
        register(each)
        with api_client("shop/1") as client:
            results = client.post("/v1/rank", json=REQUEST).json()["results"]
        assert results == Ranker(each).rank(**REQUEST).model_dump()["results"]
        mlflow_client.delete_registered_model("shop")


def test_rollback_walks_back_through_concurrent_and_outside_moves(
    register, untrained, cli, mlflow_client
):
    from pickrank.workflows.promote import promote

    versions = [register(untrained) for _ in range(5)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda v: promote("shop", v, force=True), versions[:4]))
    mlflow_client.set_registered_model_alias("shop", "champion", "5")
    walked = [json.loads(cli("rollback", "shop", "--json").out)["version"] for _ in range(4)]
    replaced = {result["version"]: result["champion_version"] for result in results}
    assert [replaced[version] for version in walked] == [*walked[1:], None]
    assert "no earlier champion" in cli("rollback", "shop").err


def test_a_challenger_ends_when_it_wins_or_is_withdrawn(register, untrained, cli, mlflow_client):
    def aliases():
        return {a: str(v) for a, v in mlflow_client.get_registered_model("shop").aliases.items()}

    for alias in ("champion", "challenger", "challenger"):
        cli("promote", "shop", register(untrained), "--alias", alias, "--force")
    assert "shop/3 is no longer challenger" in cli("rollback", "shop", "--alias=challenger").out
    assert aliases() == {"champion": "1"}
    for alias in ("challenger", "champion"):
        cli("promote", "shop", 2, "--alias", alias, "--force")
    assert aliases() == {"champion": "2"}


def test_register_gives_a_version_todays_items(register, model, cli, tmp_path):
    register(model)
    items = synthetic.write_jsonl(tmp_path / "items.jsonl", synthetic.catalogue())
    assert cli("register", "shop/1", "--catalogue", items).status == 0
    by_id = Ranker.load("shop/2").rank(REQUEST["query"], synthetic.by_id(FRESH)[0]["candidates"])
    assert by_id.results == Ranker.load("shop/1").rank(**REQUEST).results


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
        assert served(client) == "1"
        mlflow_client.set_registered_model_alias("shop", "champion", "2")
        eventually(lambda: served(client) == "2")
        assert client.get("/readyz").json()["problems"] == []


def test_a_challenger_takes_its_share_by_group(register, model, mlflow_client, cli):
    for alias in ("champion", "challenger"):
        version = register(model)
        mlflow_client.set_registered_model_alias("shop", alias, version)
    with api_client("shop", feedback=True, challenger_share=0.25) as client:
        first, second = (
            [client.post("/v1/rank", json=REQUEST | {"group": n}).json() for n in range(100)]
            for _ in range(2)
        )
        picked = {"request_id": first[0]["request_id"], "chosen": [first[0]["results"][0]["id"]]}
        client.post("/v1/feedback", json=picked)
    versions = [reply["model"]["version"] for reply in first]
    assert versions == [reply["model"]["version"] for reply in second]
    assert 15 < versions.count("2") < 35
    rows = json.loads(cli("models", "shop", "--json").out)["versions"]
    live = next(row["live"] for row in rows if row["version"] == versions[0])
    assert live["pick_rate"] == 1 / live["impressions"] == 0.5 / versions.count(versions[0])
    assert live["interval"][0] < live["pick_rate"] < live["interval"][1]


def test_with_mlflow_down_a_server_starts_and_a_run_is_kept(mlflow_client, home, cli, monkeypatch):
    from pickrank.registry import tracking
    from pickrank.training.stages import InProcessRunner

    options = {"recipe": synthetic.SMALL | {"epochs": 2}, "in_process": True}
    with mlflow_server(home) as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.port}")
        monkeypatch.setenv("PICKRANK_MLFLOW_WAIT", "1")
        pickrank.train(synthetic.records(700), "shop", promote=True, **options)
        with api_client("shop") as running, monkeypatch.context() as patch:
            run_stages = InProcessRunner.__call__
            patch.setattr(InProcessRunner, "__call__", lambda *a: server.kill() or run_stages(*a))
            with pytest.raises(pickrank.PickrankError, match="the model is kept") as error:
                pickrank.train(FRESH, "shop", **options)
            assert served(running) == "1"
        with api_client("shop") as started_later:
            assert served(started_later) == "1"
            assert "MLflow" in started_later.get("/readyz").json()["problems"][0]
        server.start()
        result = json.loads(cli(*str(error.value).split("`")[1].split()[1:], "--json").out)
        assert result["version"] == "2"
        assert len(tracking.connect().get_metric_history(result["run_id"], "head/eval_loss")) == 3
        assert "report.html" in [
            a.path for a in tracking.connect().list_artifacts(result["run_id"])
        ]
