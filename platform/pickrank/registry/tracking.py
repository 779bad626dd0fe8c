"""The MLflow store: the one at `MLFLOW_TRACKING_URI`, or an embedded one under PICKRANK_HOME."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from requests import RequestException
from sqlalchemy.exc import SQLAlchemyError

from pickrank.credentials import redact_record, without_credentials
from pickrank.errors import InputError, PickrankError, first_line
from pickrank.registry import embedded, moving
from pickrank.settings import home

for _handler in logging.getLogger("mlflow").handlers:
    _handler.addFilter(redact_record)


class RegistryError(PickrankError):
    """MLflow could not be reached, or it failed."""


def is_embedded() -> bool:
    return not os.environ.get("MLFLOW_TRACKING_URI")


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or embedded.url_of(embedded.database())


def located(artifact_uri: str) -> str:
    """Returns where the artifact is now, as the embedded store's folder may have moved."""
    return moving.located(artifact_uri) if is_embedded() else artifact_uri


def is_empty() -> bool:
    """Tells whether the embedded store is in use and yet to be made.

    Readers ask this first, because `connect` would make the store, and reading should not.
    """
    with mlflow_errors():
        return is_embedded() and not embedded.is_made()


def require_store() -> None:
    """Raises InputError if the embedded store is in use and yet to be made."""
    if is_empty():
        raise InputError(
            f"nothing has been trained in {home()} yet; run `pickrank train DATA --name NAME "
            "--promote`, or set PICKRANK_HOME or MLFLOW_TRACKING_URI"
        )


def connect() -> MlflowClient:
    """Returns an MLflow client, after making the embedded store ready if that is in use."""
    uri = tracking_uri()
    registry_uri = os.environ.get("MLFLOW_REGISTRY_URI") or uri
    with mlflow_errors():
        if is_embedded():
            embedded.make_ready()
        return MlflowClient(uri, registry_uri)


def unless_it_exists() -> AbstractContextManager[None]:
    """Ends the block quietly if what it creates exists, as another process may have made it."""
    return ignoring("RESOURCE_ALREADY_EXISTS")


def unless_it_is_missing() -> AbstractContextManager[None]:
    """Ends the block quietly if what it asks MLflow for does not exist."""
    # The SQL store reports an unknown alias as an invalid parameter.
    return ignoring("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")


@contextmanager
def mlflow_errors() -> Iterator[None]:
    """Turns a failure of MLflow, its database or the network into a one-line RegistryError."""
    try:
        yield
    except (MlflowException, RequestException, SQLAlchemyError, sqlite3.Error) as error:
        where = home() if is_embedded() else "MLFLOW_TRACKING_URI"
        uris = (os.environ.get(f"MLFLOW_{kind}_URI", "") for kind in ("TRACKING", "REGISTRY"))
        # A traceback prints the cause too, in which MLflow quotes the whole URL.
        cause = error if all(uri == without_credentials(uri) for uri in uris) else None
        raise RegistryError(f"MLflow at {where} failed: {first_line(error)}") from cause


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    """Ends the block quietly on an MLflow error that has one of those codes."""
    try:
        yield
    except MlflowException as error:
        if error.error_code not in codes:
            raise
