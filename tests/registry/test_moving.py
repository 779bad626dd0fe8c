"""The embedded MLflow store, in a folder that is renamed or copied."""

import shutil

import pytest

import synthetic
from common import dump_of
from pickrank import Ranker
from pickrank.registry import tracking
from pickrank.registry.names import ModelReference
from pickrank.registry.runs import Run
from pickrank.registry.versions import Registry

pytestmark = pytest.mark.slow


RECORDS = synthetic.records(60, seed=3)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PICKRANK_HOME", str(tmp_path / "project/.pickrank"))
    return tmp_path / "project/.pickrank"


@pytest.fixture
def work_in(monkeypatch):
    return lambda project: monkeypatch.setenv("PICKRANK_HOME", str(project / ".pickrank"))


def contents_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_renamed_project_keeps_its_models_and_its_unfinished_runs(
    register, model, home, tmp_path, work_in
):
    register(model, RECORDS)
    (home.parent / "parent").mkdir()
    inside, outside = Run("shop"), Run("shop")
    inside.log_params({"storage": home / "storage", "from": home.parent / "parent"})
    outside.log_params({"storage": "s3://bucket/storage", "from": f"{home.parent}-parent"})
    renamed = home.parent.rename(tmp_path / "renamed")
    work_in(renamed)

    assert Ranker.load("shop/1").version == "1"
    assert len(Registry().test_lists(Registry().resolve(ModelReference("shop", "1")))) == 60
    assert f"{home.parent}/" not in dump_of(renamed / ".pickrank/mlflow.db")
    assert Run("shop", inside.id).params == {
        "storage": f"{renamed}/.pickrank/storage",
        "from": f"{renamed}/parent",
    }
    assert Run("shop", outside.id).params == {
        "storage": "s3://bucket/storage",
        "from": f"{home.parent}-parent",
    }


def test_a_copy_neither_writes_into_the_original_nor_needs_it(
    register, model, home, tmp_path, work_in, mlflow_client
):
    register(model)
    unfinished = Run("shop")
    mlflow_client.list_artifacts(unfinished.id)  # This process now remembers the run's folder.
    copy = shutil.copytree(home.parent, tmp_path / "copy")
    work_in(copy)
    # As pickrank 0.1 left a copy: its version's files are in the original only.
    shutil.rmtree(copy / ".pickrank/artifacts")
    before = contents_of(home)

    Run("shop", unfinished.id).register(model, None)
    Run("shop").register(model, None)
    assert contents_of(home) == before
    shutil.rmtree(home.parent)
    assert [Ranker.load(f"shop/{version}").version for version in "123"] == ["1", "2", "3"]


def test_what_stayed_behind_or_is_the_users_own_keeps_its_path(
    home, tmp_path, work_in, mlflow_client
):
    parent = home.parent / "parent"
    parent.mkdir()
    run = Run("shop")
    run.log_params({"from": parent})
    own = mlflow_client.create_experiment("own", str(tmp_path / "disk/artifacts/own"))
    other = tmp_path / "other"
    other.mkdir()
    home.rename(other / ".pickrank")
    work_in(other)
    assert Run("shop", run.id).params == {"from": str(parent)}
    experiment = tracking.connect().get_experiment(own)
    assert experiment.artifact_location == f"{tmp_path}/disk/artifacts/own"
