"""The embedded MLflow store's SQLite database, which is made whole or not at all."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from sqlalchemy import URL

from pickrank.registry import moving
from pickrank.settings import artifact_root, home, is_writable, make_folder

_SCRATCH_PREFIX = ".new-mlflow-"
# The tables that MLflow's migrations fill themselves.
_BOOKKEEPING = {"alembic_version", "workspaces", "_alembic_tmp_workspaces"}
_BUSY_SECONDS = 20


def database() -> Path:
    return home() / "mlflow.db"


def url_of(file: Path) -> str:
    return URL.create("sqlite", database=str(file)).render_as_string()


def is_made() -> bool:
    """Tells whether the database exists and holds anything. A half-made one holds nothing."""
    if not database().exists():
        return False
    with _opened() as connection:
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
        tables = {name for (name,) in connection.execute(query)} - _BOOKKEEPING
        # MLflow's last step is to add the experiment "Default", so a whole database has a row.
        return any(connection.execute(f'SELECT 1 FROM "{name}"').fetchone() for name in tables)


def make_ready() -> None:
    """Makes the database if there is none, and corrects its paths if its folder has moved."""
    if not is_made():
        make_folder(home())
        with _lock():
            if not is_made():
                _make()
    if is_writable(database()):
        with _opened() as connection:
            if moving.former_homes(connection):
                with _lock():
                    moving.move_in(connection)


def _make() -> None:
    """Builds a new database in a scratch folder, and then moves it into place.

    MLflow cannot finish a migration that was cut short, so a half-made database must never have the
    real name.
    """
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    for left_by_a_kill in home().glob(f"{_SCRATCH_PREFIX}*"):
        shutil.rmtree(left_by_a_kill)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=home()) as scratch:
        new = Path(scratch, database().name)
        SqlAlchemyStore(url_of(new), moving.as_location(artifact_root())).engine.dispose()
        # SQLite would play an earlier database's journal back into this one.
        Path(f"{database()}-journal").unlink(missing_ok=True)
        new.replace(database())


def _opened() -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(database(), timeout=_BUSY_SECONDS))


def _lock() -> FileLock:
    return FileLock(home() / "mlflow.lock")
