"""Making the embedded MLflow store, through Ctrl-C and on a disk that fills."""

import itertools
import json
import resource
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest
import sqlalchemy

from common import dump_of
from pickrank import PickrankError
from pickrank.registry import tracking
from pickrank.registry.runs import Run

pytestmark = pytest.mark.slow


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
    assert {path.name for path in home.iterdir()} <= {".gitignore", "mlflow.lock"}

    half_make(home / "mlflow.db")
    assert json.loads(cli("models", "--json").out) == {"versions": []}
    assert Run("shop").register(model, None) == "1"


def test_a_broken_store_that_may_hold_data_is_never_replaced(home):
    database = home / "mlflow.db"
    half_make(database)
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("INSERT INTO params VALUES ('precious', '1', 'run')")
    with pytest.raises(PickrankError, match="MLflow at"):
        tracking.connect()
    assert "precious" in dump_of(database)

    damaged = b"precious" * 1000
    database.write_bytes(damaged)
    with pytest.raises(PickrankError, match="not a database"):
        tracking.connect()
    assert database.read_bytes() == damaged
