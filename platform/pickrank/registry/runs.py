"""One MLflow run: the recipe, the curves, and the version that comes of it."""

import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from pickrank.bundle import Bundle
from pickrank.data.lists import Lists
from pickrank.data.prepared import save_prepared
from pickrank.errors import first_line
from pickrank.registry import store
from pickrank.registry.pyfunc import TEST_LISTS, save_pyfunc


class Run:
    def __init__(self, client: MlflowClient, name: str) -> None:
        self._client = client
        self.name = name
        experiment = f"pickrank/{name}"
        location = str(store.artifact_root() / name) if store.is_embedded() else None
        with store.unless_it_exists():
            client.create_experiment(experiment, location)
        found = client.get_experiment_by_name(experiment)
        assert found is not None
        info = client.create_run(found.experiment_id).info
        self.id: str = info.run_id
        self._artifact_uri = info.artifact_uri

    def log_params(self, params: Mapping[str, object]) -> None:
        entries = [Param(key, str(value)) for key, value in params.items()]
        self._client.log_batch(self.id, params=entries)

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        now = int(time.time() * 1000)
        entries = [Metric(metric_key(key), value, now, step) for key, value in metrics.items()]
        self._client.log_batch(self.id, metrics=entries)

    def register(self, bundle: Bundle, test: Lists | None) -> str:
        """Uploads the model, with the lists that the gate may test it on. Returns its version."""
        with tempfile.TemporaryDirectory() as scratch:
            save_pyfunc(bundle, Path(scratch) / "model")
            if test:
                save_prepared(test, Path(scratch) / TEST_LISTS)
            self._client.log_artifacts(self.id, scratch)
        with store.unless_it_exists():
            self._client.create_registered_model(self.name)
        source = f"{self._artifact_uri}/model"
        return str(self._client.create_model_version(self.name, source, self.id).version)


@contextmanager
def start_run(name: str) -> Iterator[Run]:
    """A run that ends as FINISHED, as FAILED with the cause, or as KILLED on an interrupt."""
    client = store.connect()
    with store.mlflow_errors():
        run = Run(client, name)
        try:
            yield run
        except BaseException as error:
            # The first error is the one to report.
            with suppress(MlflowException):
                client.set_tag(run.id, "pickrank.error", first_line(error))
                client.set_terminated(
                    run.id, "FAILED" if isinstance(error, Exception) else "KILLED"
                )
            raise
        client.set_terminated(run.id)


def metric_key(name: str) -> str:
    """MLflow allows no "@" in a key."""
    return name.replace("@", "_at_")


def metric_name(key: str) -> str:
    return re.sub(r"_at_(?=\d)", "@", key)
