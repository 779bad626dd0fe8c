"""One MLflow run: the recipe, the curves, and the version that comes of it."""

import itertools
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from mlflow.entities import LifecycleStage, Param
from mlflow.entities import Run as MlflowRun
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from pickrank.credentials import without_credentials
from pickrank.data.lists import Lists
from pickrank.data.prepared import save_prepared
from pickrank.errors import InputError, first_line, quote
from pickrank.model.model import Model
from pickrank.registry import tracking
from pickrank.registry.metric_queue import RETRY_SECONDS, MetricQueue
from pickrank.registry.moving import as_location
from pickrank.registry.pyfunc import FORMAT_TAG, FORMAT_VERSION, REPORT, TEST_LISTS, save_pyfunc
from pickrank.settings import artifact_root
from pickrank.system.storage import scratch_folder

# MLflow has room for 250 characters in a run's name, and the version's number is yet to come.
_TITLE_LENGTH = 240


class Run:
    """An MLflow run. Its metrics are sent in the background, and wait while MLflow is down."""

    def __init__(self, name: str, run_id: str | None = None, *, description: str = "") -> None:
        """Starts a run of the model `name`. With a `run_id`, that run goes on instead.

        With the description "train on picks.jsonl", MLflow shows a new run as
        "shop: train on picks.jsonl", and as "shop/3: train on picks.jsonl" once it has a version.
        """
        self.name = name
        self._client = tracking.connect()
        with tracking.mlflow_errors():
            run = self._existing(run_id) if run_id else self._new(description)
            self.id: str = run.info.run_id
            self.params: dict[str, str] = run.data.params
            self._artifact_uri = tracking.located(run.info.artifact_uri)
            histories = (self._client.get_metric_history(self.id, key) for key in run.data.metrics)
            logged = {(point.key, point.step) for history in histories for point in history}
        self.metrics = MetricQueue(self.id, logged)

    def log_params(self, params: Mapping[str, object]) -> None:
        new = {key: str(value) for key, value in params.items() if key not in self.params}
        entries = [Param(key, without_credentials(value)) for key, value in new.items()]
        with tracking.mlflow_errors():
            self._client.log_batch(self.id, params=entries)

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        self.metrics.add(metrics, step)

    def register(self, model: Model, test: Lists | None, report: str | None = None) -> str:
        """Uploads the model and the lists that the gate may test it on. Returns its version."""
        with scratch_folder() as scratch:
            save_pyfunc(model, Path(scratch.uri) / "model")
            if test:
                save_prepared([test], scratch / TEST_LISTS)
            if report:
                (scratch / REPORT).write_bytes(report.encode())
            deadline = time.monotonic() + float(os.environ.get("PICKRANK_MLFLOW_WAIT") or 120)
            while True:
                try:
                    return self._register(scratch.uri)
                except tracking.RegistryError:
                    if tracking.is_embedded() or time.monotonic() > deadline:
                        raise
                    time.sleep(RETRY_SECONDS)

    def version(self) -> str | None:
        """Returns the version that the run has registered, if it has."""
        with tracking.mlflow_errors():
            found = self._client.search_model_versions(f"run_id = '{self.id}'")
        return str(found[0].version) if found else None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Sends metrics during the block. If that fails, the run ends as FAILED or as KILLED."""
        is_over = self.metrics.start()
        try:
            with tracking.mlflow_errors():
                self._client.update_run(self.id, "RUNNING")
            yield
        except BaseException as error:
            # The first error is the one to report.
            with suppress(tracking.RegistryError), tracking.mlflow_errors():
                self.metrics.send()
                self._client.set_tag(self.id, "pickrank.error", first_line(error))
                status = "FAILED" if isinstance(error, Exception) else "KILLED"
                self._client.set_terminated(self.id, status)
            raise
        finally:
            is_over.set()

    def _register(self, folder: str) -> str:
        """Uploads the folder and registers it. It is safe to repeat: a run gets one version."""
        self.metrics.send()
        with tracking.mlflow_errors():
            if not (version := self.version()):
                self._upload(folder)
                with tracking.unless_it_exists():
                    self._client.create_registered_model(self.name)
                source = f"{self._artifact_uri}/model"
                tags = {FORMAT_TAG: str(FORMAT_VERSION)}
                created = self._client.create_model_version(self.name, source, self.id, tags)
                version = str(created.version)
            self._add_to_title(version)
            self._client.set_terminated(self.id)
        return version

    def _add_to_title(self, version: str) -> None:
        name, colon, description = self._client.get_run(self.id).info.run_name.partition(": ")
        if name == self.name:  # Or someone has given the run a name of their own.
            self._client.update_run(self.id, name=f"{name}/{version}{colon}{description}")

    def _upload(self, folder: str) -> None:
        if tracking.is_embedded():
            # MLflow's client remembers a run's folder by the run's id, which a copied store shares.
            get_artifact_repository(self._artifact_uri).log_artifacts(folder)
        else:
            self._client.log_artifacts(self.id, folder)

    def _new(self, description: str) -> MlflowRun:
        title = f"{self.name}: {description}" if description else self.name
        return self._client.create_run(self._experiment(), run_name=title[:_TITLE_LENGTH])

    def _experiment(self) -> str:
        """Returns the id of "pickrank/NAME" or, if that was deleted, of "pickrank/NAME (2)".

        A deleted experiment keeps its name until `mlflow gc`, and restoring it restores its runs.
        """
        location = as_location(artifact_root() / self.name) if tracking.is_embedded() else None
        for number in itertools.count(1):
            name = f"pickrank/{self.name}" + (f" ({number})" if number > 1 else "")
            with tracking.unless_it_exists():
                self._client.create_experiment(name, location)
            found = self._client.get_experiment_by_name(name)
            if found and found.lifecycle_stage == LifecycleStage.ACTIVE:
                break
        assert found is not None
        return str(found.experiment_id)

    def _existing(self, run_id: str) -> MlflowRun:
        experiment = ""
        with tracking.unless_it_is_missing():
            run = self._client.get_run(run_id)
            experiment = self._client.get_experiment(run.info.experiment_id).name
        if experiment.partition(" (")[0] != f"pickrank/{self.name}":
            raise InputError(
                f"{self.name} has no MLflow run {quote(run_id)}; train prints its run's id"
            )
        if run.info.lifecycle_stage != LifecycleStage.ACTIVE:
            raise InputError(f"run {run_id} was deleted; restore it in MLflow, or start a new one")
        return run
