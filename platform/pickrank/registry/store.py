"""The MLflow store: the one at `MLFLOW_TRACKING_URI`, or an embedded one under PICKRANK_HOME."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from requests import RequestException

from pickrank.errors import InputError, PickrankError, first_line
from pickrank.settings import home


class RegistryError(PickrankError):
    """MLflow could not be reached, or it failed."""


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


def unless_it_exists() -> AbstractContextManager[None]:
    """For creating something that another process may be creating too."""
    return _ignoring("RESOURCE_ALREADY_EXISTS")


def unless_it_is_missing() -> AbstractContextManager[None]:
    # The SQL store reports an unknown alias as an invalid parameter.
    return _ignoring("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")


@contextmanager
def mlflow_errors() -> Iterator[None]:
    try:
        yield
    except (MlflowException, RequestException) as error:
        where = home() if is_embedded() else "MLFLOW_TRACKING_URI"
        raise RegistryError(f"MLflow at {where} failed: {first_line(error)}") from error


@contextmanager
def _ignoring(*codes: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code not in codes:
            raise


def _database() -> Path:
    return home() / "mlflow.db"
