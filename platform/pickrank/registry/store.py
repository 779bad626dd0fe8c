"""The MLflow store: the one at `MLFLOW_TRACKING_URI`, or an embedded one under PICKRANK_HOME."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from pickrank.errors import InputError, PickrankError, first_line
from pickrank.settings import home


def is_embedded() -> bool:
    return not os.environ.get("MLFLOW_TRACKING_URI")


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{_database()}"


def artifact_root() -> Path:
    return home() / "artifacts"


def is_empty() -> bool:
    """Whether the embedded store is yet to be made. Reading from it should not make it."""
    return is_embedded() and not _database().exists()


def require_store() -> None:
    if is_empty():
        raise InputError(
            f"nothing has been trained in {home()} yet; run `pickrank train DATA --name NAME "
            "--promote`, or set PICKRANK_HOME or MLFLOW_TRACKING_URI"
        )


def connect() -> MlflowClient:
    uri = tracking_uri()
    registry_uri = os.environ.get("MLFLOW_REGISTRY_URI") or uri
    with mlflow_errors():
        if not is_embedded():
            return MlflowClient(uri, registry_uri)
        home().mkdir(parents=True, exist_ok=True)
        # MLflow migrates a new database without a lock, and two processes at once corrupt it.
        with FileLock(home() / "mlflow.lock"):
            return MlflowClient(uri, registry_uri)


def is_missing(error: MlflowException) -> bool:
    # The SQL store reports an unknown alias as an invalid parameter.
    return error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")


@contextmanager
def mlflow_errors() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        where = home() if is_embedded() else "MLFLOW_TRACKING_URI"
        raise PickrankError(f"MLflow at {where} failed: {first_line(error)}") from error


@contextmanager
def unless_it_exists() -> Iterator[None]:
    """For creating something that another process may be creating too."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def _database() -> Path:
    return home() / "mlflow.db"
