"""Runs, when people also use MLflow's own tools on the store."""

import json

import pytest

from pickrank import InputError
from pickrank.registry.runs import Run

pytestmark = pytest.mark.slow


def test_a_deleted_experiment_stays_deleted_and_frees_its_models_name(model, mlflow_client):
    deleted = []
    for _ in range(2):
        deleted.append(Run("shop").id)
        mlflow_client.delete_experiment(mlflow_client.get_run(deleted[-1]).info.experiment_id)

    assert Run("shop", Run("shop").id).register(model, None) == "1"
    assert {mlflow_client.get_run(run).info.lifecycle_stage for run in deleted} == {"deleted"}
    with pytest.raises(InputError, match="was deleted"):
        Run("shop", deleted[0])
    with pytest.raises(InputError, match="sho has no MLflow run"):
        Run("sho", Run("shop").id)


def test_a_runs_name_says_what_it_is(model, bundle_folder, cli, mlflow_client):
    def name_of(run_id):
        return mlflow_client.get_run(run_id).info.run_name

    registered = json.loads(cli("register", bundle_folder, "--name=shop", "--json").out)
    assert name_of(registered["run_id"]) == "shop/1: register bundle"

    run, renamed = (Run("shop", description="train on picks.jsonl") for _ in range(2))
    assert name_of(run.id) == "shop: train on picks.jsonl"
    mlflow_client.update_run(renamed.id, name="my best try")
    for run_id in (run.id, renamed.id):
        Run("shop", run_id).register(model, None)
    assert name_of(run.id) == "shop/2: train on picks.jsonl"
    assert name_of(renamed.id) == "my best try"
