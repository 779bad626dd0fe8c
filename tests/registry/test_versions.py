import json

import pytest

import synthetic
from pickrank import InputError, Ranker
from pickrank.registry import tracking

pytestmark = pytest.mark.slow


def test_a_run_that_mlflow_gc_removed_costs_only_its_own_version(
    register, model, cli, mlflow_client, monkeypatch, capsys
):
    from mlflow.cli import gc

    for _ in range(2):
        register(model, synthetic.records(60, seed=3))
    mlflow_client.set_registered_model_alias("shop", "champion", "1")
    mlflow_client.delete_run(mlflow_client.get_model_version("shop", "1").run_id)
    with monkeypatch.context() as patch:
        uri = tracking.tracking_uri()
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        gc(["--backend-store-uri", uri], standalone_mode=False)

    capsys.readouterr()
    rows = json.loads(cli("models", "--json").out)["versions"]
    assert [row["version"] for row in rows] == ["2", "1"]
    with pytest.raises(InputError, match="shop/1 is gone: `mlflow gc` removed its run"):
        Ranker.load("shop")
    assert cli("promote", "shop", 2, "--force").status == 0
    assert Ranker.load("shop").version == "2"


@pytest.mark.slow
def test_a_version_in_a_newer_format_is_refused(register, untrained, mlflow_client, cli):
    version = register(untrained)
    assert mlflow_client.get_model_version("shop", version).tags["pickrank.format_version"] == "1"
    mlflow_client.set_model_version_tag("shop", version, "pickrank.format_version", "2")
    assert "upgrade pickrank" in cli("promote", "shop", version).err
