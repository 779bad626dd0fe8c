"""Registering a bundle as a version, without training."""

import json
from contextlib import suppress
from typing import Any

from pickrank.data.lists import Lists
from pickrank.data.prepared import load_whole, save_prepared
from pickrank.data.readers.options import Reading
from pickrank.data.readers.reader import Reader
from pickrank.errors import InputError
from pickrank.model.bundle import Bundle, is_bundle_folder
from pickrank.registry.names import ModelReference, check_name
from pickrank.registry.pyfunc import TEST_LISTS
from pickrank.registry.runs import Run
from pickrank.registry.versions import Registry
from pickrank.system.storage import Location
from pickrank.workflows.inputs import load_model

_UNFINISHED = "unfinished-run.json"


def register(model: str, name: str | None, reading: Reading) -> dict[str, Any]:
    responder = load_model(model)
    check_name(name := name or responder.name)
    bundle, scorer = responder.bundle, responder.scorer
    unfinished: dict[str, Any] = {}
    if is_bundle_folder(model):
        folder = Location.of(model)
        test = load_whole(folder / TEST_LISTS)
        if (folder / _UNFINISHED).exists():
            unfinished = json.loads((folder / _UNFINISHED).read_bytes())
    else:
        registry = Registry()
        test = registry.test_lists(
            registry.resolve(ModelReference(responder.name, responder.version))
        )
    if catalogue := Reader(reading, scorer.dim).catalogue:
        bundle = bundle.with_catalogue(
            scorer.embedder.catalogue(catalogue, bundle.manifest.encoder)
        )

    source = Location.of(model).absolute().name if is_bundle_folder(model) else responder
    description = f"register {source}" + (" with a new catalogue" if catalogue else "")
    run = _run_for(name, description, {} if catalogue else unfinished)
    with run.running():
        fingerprint = bundle.manifest.data_fingerprint
        run.log_params(
            bundle.manifest.recipe | {"data_fingerprint": fingerprint, "copy_of": responder}
        )
        version = run.register(bundle, test, unfinished.get("report"))
    return {"name": name, "version": version, "run_id": run.id}


def keep_for_later(
    folder: Location, bundle: Bundle, test: Lists | None, report: str | None, run: Run
) -> None:
    """Saves all that `register` needs to finish a run that MLflow was not there for."""
    folder.remove_folder()
    bundle.save(folder)
    if test:
        save_prepared([test], folder / TEST_LISTS)
    metrics = [[key, step, value] for (key, step), (value, _) in run.unsent.copy().items()]
    unfinished = {"run_id": run.id, "metrics": metrics, "report": report}
    (folder / _UNFINISHED).write_bytes(json.dumps(unfinished).encode())


def _run_for(name: str, description: str, unfinished: dict[str, Any]) -> Run:
    if unfinished:
        # Under another name, or on another server, it gets a run of its own.
        with suppress(InputError):
            run = Run(name, unfinished["run_id"])
            for key, step, value in unfinished["metrics"]:
                run.log_metrics({key: value}, step)
            return run
    return Run(name, description=description)
