"""Registering a bundle as a version, without training."""

import json
from contextlib import suppress
from typing import TypedDict

from pickrank.data.lists import Lists
from pickrank.data.prepared import load_whole, save_prepared
from pickrank.errors import InputError
from pickrank.ingest.options import Data, Reading
from pickrank.ingest.reader import Reader
from pickrank.model.item_changes import with_items
from pickrank.model.model import Model
from pickrank.registry.names import check_name
from pickrank.registry.pyfunc import TEST_LISTS
from pickrank.registry.runs import Run
from pickrank.registry.versions import Registry
from pickrank.schema.results import RegisterResult
from pickrank.stored.bundle import is_bundle_folder, save_bundle
from pickrank.system.storage import Location, check_format_version, scratch_folder
from pickrank.system.threads import limited_threads
from pickrank.training.refreshing import with_counts
from pickrank.workflows.inputs import model_for_files, read_dataset

_UNFINISHED = "unfinished-run.json"
_UNFINISHED_VERSION = 1


class _Unfinished(TypedDict):
    """What a run could not send to MLflow. Each metric is a key, a step and a value."""

    run_id: str
    metrics: list[tuple[str, int, float]]
    report: str | None


def register(
    source: str, name: str | None, reading: Reading, counts: Data | None = None
) -> RegisterResult:
    """Registers a bundle folder, or a copy of a version, with new items or counts if given."""
    model = model_for_files(source)
    name = name or model.identity.name
    check_name(name)
    unfinished: _Unfinished | None = None
    if is_bundle_folder(source):
        folder = Location.of(source)
        description = f"register {folder.absolute().name}"
        test = load_whole(folder / TEST_LISTS)
        if (folder / _UNFINISHED).exists():
            stored = json.loads((folder / _UNFINISHED).read_bytes())
            stored_as = stored.pop("format_version", 1)
            check_format_version(str(folder / _UNFINISHED), stored_as, _UNFINISHED_VERSION)
            unfinished = stored
    else:
        description = f"register {model}"
        test = Registry().test_lists(model.identity)
    reader = Reader(reading, model.dim)
    reader.problems.warn()
    if catalogue := reader.catalogue:
        model = with_items(model, catalogue.succeeding(model.catalogue))
        description += " with a new catalogue"
    if counts:
        with limited_threads(), scratch_folder() as spill:
            dataset = read_dataset(counts, reading, spill / "read", "measure", model)
            model = with_counts(model, dataset, spill / "embedded")
        description += " with new counts"

    run = _run_for(name, description, None if catalogue or counts else unfinished)
    with run.running():
        run.log_params(model.manifest.recipe.model_dump())
        run.log_params({"data_fingerprint": model.manifest.data_fingerprint, "copy_of": model})
        version = run.register(model, test, unfinished["report"] if unfinished else None)
    return {"name": name, "version": version, "run_id": run.id}


def keep_for_later(
    folder: Location, model: Model, test: Lists | None, report: str | None, run: Run
) -> None:
    """Saves all that `register` needs to finish a run that MLflow was not there for."""
    folder.remove_folder()
    save_bundle(model, folder)
    if test:
        save_prepared([test], folder / TEST_LISTS)
    metrics = [(key, step, value) for (key, step), (value, _) in run.metrics.unsent.copy().items()]
    unfinished = _Unfinished(run_id=run.id, metrics=metrics, report=report)
    stored = {"format_version": _UNFINISHED_VERSION, **unfinished}
    (folder / _UNFINISHED).write_bytes(json.dumps(stored).encode())


def _run_for(name: str, description: str, unfinished: _Unfinished | None) -> Run:
    """Returns the unfinished run with its metrics queued, or else a new one."""
    if unfinished:
        # Under another name, or on another server, it gets a run of its own.
        with suppress(InputError):
            run = Run(name, unfinished["run_id"])
            for key, step, value in unfinished["metrics"]:
                run.log_metrics({key: value}, step)
            return run
    return Run(name, description=description)
