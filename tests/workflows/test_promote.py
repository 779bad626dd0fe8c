"""Which lists `promote` judges a version on, with a real MLflow store."""

import json

import pytest

import logs
import pickrank
import synthetic
from common import FRESH_RECORDS

pytestmark = pytest.mark.slow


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
    grown = synthetic.write_jsonl(tmp_path / "grown.jsonl", records + FRESH_RECORDS[:1])
    result = json.loads(cli("promote", "shop", 1, "--data", grown, "--json").out)
    assert result["lists"] in (len(held_out), len(held_out) + 1)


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


def test_the_gates_table_gives_the_share_answered(register, model, cli):
    register(model, FRESH_RECORDS)
    row = next(
        line for line in cli("promote", "shop", 1).out.splitlines() if "this version" in line
    )
    assert 0 <= float(row.split()[-1]) < 1
