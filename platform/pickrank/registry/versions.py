"""Reading registered versions, and moving their aliases."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from mlflow.artifacts import download_artifacts, list_artifacts
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion

from pickrank.data.lists import Lists
from pickrank.data.prepared import load_whole
from pickrank.errors import InputError, suggest
from pickrank.model.model import Model
from pickrank.registry import tracking
from pickrank.registry.aliases import Aliases
from pickrank.registry.metric_queue import metric_name
from pickrank.registry.names import ModelReference, check_name, is_name
from pickrank.registry.pyfunc import BUNDLE, FORMAT_TAG, FORMAT_VERSION, TEST_LISTS
from pickrank.schema.replies import ModelIdentity
from pickrank.schema.results import VersionRow
from pickrank.stored.bundle import BundleFiles, StoredFiles, read_bundle
from pickrank.system.storage import Location, check_format_version


class Registry:
    """MLflow's model registry, in pickrank's terms."""

    def __init__(self) -> None:
        tracking.require_store()
        self._client = tracking.connect()

    def find(self, reference: ModelReference) -> ModelIdentity | None:
        """Returns the version that a number or an alias names, if there is one."""
        name, found = reference.name, None
        with tracking.mlflow_errors(), tracking.unless_it_is_missing():
            if reference.version == "latest":
                found = next(iter(self._versions(name)), None)
            elif reference.version:
                found = self._client.get_model_version(name, reference.version)
            else:
                found = self._client.get_model_version_by_alias(name, reference.alias)
        if not found:
            return None
        stored_as = int(found.tags.get(FORMAT_TAG, 1))
        check_format_version(f"{name}/{found.version}", stored_as, FORMAT_VERSION)
        created = found.creation_timestamp / 1000
        return ModelIdentity(name=name, version=str(found.version), created=created)

    def resolve(self, reference: ModelReference) -> ModelIdentity:
        """Returns what `find` does, or raises an InputError that says what to do."""
        if found := self.find(reference):
            return found
        name = reference.name
        with tracking.mlflow_errors():
            versions = self._versions(name)
            if not versions:
                raise self._unknown(name)
        newest = versions[0].version
        if reference.version:
            raise InputError(f"{name} has no version {reference.version}; its newest is {newest}")
        flag = "" if reference == ModelReference(name) else f" --alias {reference.alias}"
        raise InputError(
            f"{name} has no {reference.alias} yet; run `pickrank promote {name} {newest}{flag}`, "
            f"or name a version, as in {name}/{newest}"
        )

    def model(self, version: ModelIdentity) -> Model:
        """Downloads and loads a version."""
        return self.model_and_files(version)[0]

    def model_and_files(self, version: ModelIdentity) -> tuple[Model, BundleFiles]:
        with tracking.mlflow_errors():
            uri = self._client.get_model_version_download_uri(version.name, version.version)
        try:
            with _downloaded(tracking.located(f"{uri}/{BUNDLE}")) as folder:
                files = StoredFiles.of(Location.of(folder))
                model = read_bundle(files, str(version))
        except tracking.RegistryError as error:
            run_id = self._run_id(version)
            if run_id and not self._run(run_id):
                raise InputError(
                    f"{version} is gone: `mlflow gc` removed its run, and its files with it; "
                    f"`pickrank models {version.name}` lists the other versions"
                ) from error
            raise
        return replace(model, identity=version), dict(files)

    def test_lists(self, version: ModelIdentity) -> Lists | None:
        """Returns the lists that the version's run held out, if it stored any."""
        if not (run := self._run(self._run_id(version))):
            return None
        uri = tracking.located(f"{run.info.artifact_uri}/{TEST_LISTS}")
        with tracking.mlflow_errors():
            if not list_artifacts(uri, tracking_uri=tracking.tracking_uri()):
                return None
        with _downloaded(uri) as folder:
            return load_whole(Location.of(folder))

    def aliases(self, name: str) -> Aliases:
        with tracking.mlflow_errors():
            if not self._versions(name):
                raise self._unknown(name)
        return Aliases(self._client, name)

    def tag(self, version: ModelIdentity, key: str, value: str) -> None:
        with tracking.mlflow_errors():
            self._client.set_model_version_tag(version.name, version.version, key, value)

    def describe(self, name: str | None) -> list[VersionRow]:
        """Returns each version of one model or of all, newest first."""
        with tracking.mlflow_errors():
            names = self._names()
            if name is not None and name not in names:
                raise self._unknown(name)
            return [row for each in ([name] if name else names) for row in self._describe(each)]

    def _describe(self, name: str) -> Iterator[VersionRow]:
        aliases = self._client.get_registered_model(name).aliases
        for found in self._versions(name):
            run = self._run(found.run_id)
            metrics = run.data.metrics if run else {}
            params = run.data.params if run else {}
            # Older runs give only the size of the test split, and the recipe's bias.
            lists = params.get("lists/tested") or params.get("lists/test")
            bias = float(params.get("position_bias/used") or params.get("position_bias") or 0)
            created = datetime.fromtimestamp(found.creation_timestamp // 1000, UTC)
            yield {
                "name": name,
                "version": str(found.version),
                "aliases": sorted(a for a, v in aliases.items() if str(v) == str(found.version)),
                "created": created.isoformat(),
                "run_id": found.run_id,
                "test_lists": int(lists) if lists else None,
                "weighted": bias > 0,
                "model": _under("test/model/", metrics),
                "base": _under("test/base/", metrics),
                "live": None,
                "recent": None,
            }

    def _run_id(self, version: ModelIdentity) -> str | None:
        with tracking.mlflow_errors():
            found = self._client.get_model_version(version.name, version.version)
        return str(found.run_id) if found.run_id else None

    def _run(self, run_id: str | None) -> Run | None:
        """Returns the run if it is still there. `mlflow gc` removes a run, but not its version."""
        with tracking.mlflow_errors(), tracking.unless_it_is_missing():
            return self._client.get_run(run_id) if run_id else None
        return None

    def _versions(self, name: str) -> list[ModelVersion]:
        check_name(name)  # It goes into a filter expression.
        versions = self._client.search_model_versions(f"name = '{name}'")
        return sorted(versions, key=lambda found: -int(found.version))

    def _names(self) -> list[str]:
        names: list[str] = []
        token = None
        while True:
            page = self._client.search_registered_models(page_token=token)
            names += [model.name for model in page]
            if not (token := page.token):
                return [name for name in names if is_name(name)]

    def _unknown(self, name: str) -> InputError:
        cure = f"train one with `pickrank train DATA --name {name} --promote`"
        if names := self._names():
            cure += f" ({suggest(name, names)})"
        return InputError(f"no bundle folder or registered model is named {name!r}; {cure}")


def describe_versions(name: str | None) -> list[VersionRow]:
    return [] if name is None and tracking.is_empty() else Registry().describe(name)


def _under(prefix: str, metrics: dict[str, float]) -> dict[str, float]:
    """Returns the metrics whose keys start with the prefix, by their own names."""
    return {
        metric_name(key.removeprefix(prefix)): value
        for key, value in metrics.items()
        if key.startswith(prefix)
    }


@contextmanager
def _downloaded(uri: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        with tracking.mlflow_errors():
            path = download_artifacts(uri, dst_path=scratch, tracking_uri=tracking.tracking_uri())
        yield Path(path)
