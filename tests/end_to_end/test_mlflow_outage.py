"""Serving and training while a real MLflow server is down."""

import json

import pytest

import pickrank
import synthetic
from common import FRESH_RECORDS, served_version
from servers import api_client, mlflow_server

pytestmark = pytest.mark.drill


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

            def kill_mlflow_and_run(*arguments):
                server.kill()
                return run_stages(*arguments)

            patch.setattr(InProcessRunner, "__call__", kill_mlflow_and_run)
            with pytest.raises(pickrank.PickrankError, match="the model is kept") as error:
                pickrank.train(FRESH_RECORDS, "shop", **options)
            assert served_version(running) == "1"
        with api_client("shop") as started_later:
            assert served_version(started_later) == "1"
            assert "MLflow" in started_later.get("/readyz").json()["problems"][0]
        server.start()
        suggested_command = str(error.value).split("`")[1]
        _, *arguments = suggested_command.split()
        result = json.loads(cli(*arguments, "--json").out)
        assert result["version"] == "2"
        assert len(tracking.connect().get_metric_history(result["run_id"], "head/eval_loss")) == 3
        artifacts = tracking.connect().list_artifacts(result["run_id"])
        assert "report.html" in [artifact.path for artifact in artifacts]
