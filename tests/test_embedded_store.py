"""The embedded MLflow store, in a folder that is renamed or copied, or on a disk that fills."""

import itertools
import json
import resource
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest
import sqlalchemy

import synthetic
from pickrank import PickrankError, Ranker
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


def dump_of(database):
    with closing(sqlite3.connect(database)) as connection:
        return "\n".join(connection.iterdump())


def test_a_renamed_project_keeps_its_models_and_its_unfinished_runs(
    register, model, home, tmp_path, work_in
):
    register(model, RECORDS)
    (home.parent / "parent").mkdir()
    inside, outside = Run("shop"), Run("shop")
    inside.log_params({"storage": home / "storage", "from": home.parent / "parent"})
    outside.log_params({"storage": "s3://bucket/storage", "from": f"{home.parent}-parent"})
    work_in(renamed := home.parent.rename(tmp_path / "renamed"))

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
    work_in(copy := shutil.copytree(home.parent, tmp_path / "copy"))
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
    (parent := home.parent / "parent").mkdir()
    (run := Run("shop")).log_params({"from": parent})
    own = mlflow_client.create_experiment("own", str(tmp_path / "disk/artifacts/own"))
    (other := tmp_path / "other").mkdir()
    home.rename(other / ".pickrank")
    work_in(other)
    assert Run("shop", run.id).params == {"from": str(parent)}
    assert (
        tracking.connect().get_experiment(own).artifact_location == f"{tmp_path}/disk/artifacts/own"
    )


@contextmanager
def ctrl_c_while_migrating():
    alterations = itertools.count(1)

    def interrupt(connection, cursor, statement, *_):
        if "ALTER TABLE" in statement and next(alterations) == 3:
            raise KeyboardInterrupt

    sqlalchemy.event.listen(sqlalchemy.Engine, "after_cursor_execute", interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "after_cursor_execute", interrupt)


@contextmanager
def no_file_beyond(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def half_make(database):
    """What Ctrl-C left under pickrank 0.1, which let MLflow make the database in place."""
    from mlflow import MlflowClient

    with ctrl_c_while_migrating():
        MlflowClient(f"sqlite:///{database.with_name('cut-short.db')}")
    shutil.move(database.with_name("cut-short.db"), database)


def test_a_store_whose_making_was_cut_short_is_made_again(home, model, cli):
    with ctrl_c_while_migrating():
        tracking.connect()
    with pytest.raises(PickrankError, match="disk"), no_file_beyond(100_000):
        tracking.connect()
    assert {path.name for path in home.iterdir()} <= {"mlflow.lock"}

    half_make(home / "mlflow.db")
    assert json.loads(cli("models", "--json").out) == {"versions": []}
    assert Run("shop").register(model, None) == "1"


def test_a_broken_store_that_may_hold_data_is_never_replaced(home):
    half_make(database := home / "mlflow.db")
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("INSERT INTO params VALUES ('precious', '1', 'run')")
    with pytest.raises(PickrankError, match="MLflow at"):
        tracking.connect()
    assert "precious" in dump_of(database)

    database.write_bytes(damaged := b"precious" * 1000)
    with pytest.raises(PickrankError, match="not a database"):
        tracking.connect()
    assert database.read_bytes() == damaged
