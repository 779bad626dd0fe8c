"""Training as one MLflow run that ends in one registered version."""

import json
import shlex
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Unpack

from pickrank.data.readers.options import Data, Reading
from pickrank.data.splits import describe_splits
from pickrank.errors import InputError, PickrankError, first_line
from pickrank.evaluation.summary import Evaluation
from pickrank.model.bundle import Bundle, is_bundle_folder
from pickrank.model.model import Responder
from pickrank.model.scoring import Scorer
from pickrank.recipe import RecipeSource, make_recipe, read_recipe
from pickrank.registry.names import check_name
from pickrank.settings import default_storage
from pickrank.system.progress import log
from pickrank.system.storage import Location, check_free
from pickrank.training.continuing import inherited_keys
from pickrank.training.pipeline import Plan, encoder_for
from pickrank.training.stages import InProcessRunner, Report, Runner
from pickrank.training.trainer import Epoch
from pickrank.workflows.inputs import disk_embedder, load_model, origins, read_corpus
from pickrank.workflows.prepare import embed_on_pool

# MLflow and Ray are imported late, so that a fault in the data is reported without them.
if TYPE_CHECKING:
    from pickrank.registry.runs import Run

_CHECKPOINT = "checkpoint.pt"
_MAX_PARAM_LENGTH = 6_000  # MLflow's


def train(
    data: Data,
    name: str,
    *,
    recipe: RecipeSource = None,
    encoder: str | None = None,
    seed: int | None = None,
    from_model: str | PathLike[str] | None = None,
    workers: int = 1,
    gpu: bool = False,
    in_process: bool = False,
    promote: bool = False,
    out: str | PathLike[str] | None = None,
    storage: str | PathLike[str] | None = None,
    resume: str | None = None,
    **reading: Unpack[Reading],
) -> dict[str, Any]:
    """Trains, calibrates and registers a version of `name`: what `pickrank train` does.

    `data` is a path, a URI, `feedback:NAME`, a DataFrame, records in memory, or a list of several.
    `recipe` is a YAML file, or its keys as a mapping. Returns what `--json` prints. With
    `promote`, "gate" says whether the version is champion.
    """
    check_name(name)
    if workers < 1 or (in_process and workers > 1):
        raise InputError(f"cannot train on {workers} workers; use 1, or more without --in-process")
    if out is not None:
        check_free(Location.of(out))
    keys = read_recipe(recipe)
    keys |= {
        key: value for key, value in [("encoder", encoder), ("seed", seed)] if value is not None
    }
    run = None
    if resume:
        run, keys, from_model, kept_in = _resumed(name, resume, keys)
        storage = storage or kept_in
    parent = None if from_model is None else load_model(from_model)
    start = parent.bundle if parent else None
    chosen = make_recipe((inherited_keys(start) if start else {}) | keys)
    root, embedder = Location.of(storage or default_storage()).absolute(), disk_embedder()

    with ExitStack() as stack:
        spill = root / "scratch" / uuid.uuid4().hex
        stack.callback(spill.remove_folder)
        logged = read_corpus(data, reading, spill / "read", parent)
        if gpu and not in_process and (pin := encoder_for(logged, chosen, start)):
            embed_on_pool(logged, pin, embedder, workers, gpu)
        plan = Plan.of(name, logged, chosen, start, embedder, spill / "embedded")
        _say_sizes(plan)
        if run and run.params["data_fingerprint"] != plan.manifest.data_fingerprint:
            raise InputError(f"run {run.id} was started on other data; train without --resume")
        runner = stack.enter_context(_runner(workers, gpu, in_process))

        from pickrank.registry.runs import Run

        sources = origins(data)
        short_names = ", ".join(PurePath(source).name for source in sources)
        run = run or Run(name, description=f"train on {short_names}")
        stack.enter_context(run.running())
        run.log_params(_params(plan, from_model, parent) | {"storage": root})
        run.log_params({"workers": "in-process" if in_process else workers})
        run.log_params({"data": ", ".join(sources)[:_MAX_PARAM_LENGTH]})
        log.info(f"MLflow run {run.id}. If it is cut short, add --resume {run.id}")
        folder = root / "runs" / run.id
        if resume and not (folder / _CHECKPOINT).exists():
            log.warning(f"There is no checkpoint in {folder}, so training starts again")
        result = _train_and_register(plan, runner, run, folder, out)

    if not promote:
        return result | {"gate": None}
    from pickrank.workflows.promote import promote as promote_version

    return result | {"gate": promote_version(name, result["version"])}


def _train_and_register(
    plan: Plan, runner: Runner, run: "Run", folder: Location, out: str | PathLike[str] | None
) -> dict[str, Any]:
    from pickrank.evaluation.report import render_report
    from pickrank.registry.tracking import RegistryError
    from pickrank.workflows.register import keep_for_later

    checkpoint = folder / _CHECKPOINT
    saved = checkpoint.read_bytes() if checkpoint.exists() else None
    bundle = plan.run(runner, _reporter(run, checkpoint), saved)
    if out is not None:
        bundle.save(out)
    test, evaluation = plan.survey.samples["test"], _test(plan, bundle)
    summary = evaluation and evaluation.summary()
    run.log_metrics(_prefixed("calibration", bundle.manifest.calibration.model_dump()))
    for ranker in ("model", "base", "shown", "softmax"):
        run.log_metrics(_prefixed(f"test/{ranker}", summary[ranker] if summary else {}))
    report = render_report(f"{run.name} on its test lists", evaluation) if evaluation else None
    try:
        version = run.register(bundle, test, report)
    except RegistryError as error:
        keep_for_later(kept := folder / "bundle", bundle, test, report, run)
        later = shlex.join(["pickrank", "register", str(kept), "--name", run.name])
        raise PickrankError(
            f"the model is kept; run `{later}` once MLflow is back ({error})"
        ) from error
    folder.remove_folder()
    return {"name": run.name, "version": version, "run_id": run.id, "test": summary}


def _reporter(run: "Run", checkpoint_file: Location) -> Report:
    seen: set[tuple[str, int]] = set()

    def report(epoch: Epoch, checkpoint: bytes | None) -> None:
        run.log_metrics(_prefixed(epoch.stage, epoch.metrics), epoch.number)
        try:
            if checkpoint:
                checkpoint_file.write_bytes(checkpoint)
        except OSError as error:
            log.warning(
                f"Cannot write {checkpoint_file}, so training goes on without: {first_line(error)}"
            )
        if (epoch.stage, epoch.number) not in seen:
            seen.add((epoch.stage, epoch.number))
            log.info(str(epoch))
        elif (epoch.stage, epoch.number) == ("head", 0):
            log.warning("A worker was lost. All have restarted from the last checkpoint")

    return report


def _resumed(
    name: str, run_id: str, keys: dict[str, Any]
) -> tuple["Run", dict[str, Any], str | None, str]:
    """The run, with the recipe, the parent and the storage that it was started with."""
    from pickrank.registry.runs import Run

    run = Run(name, run_id)
    if version := run.version():
        raise InputError(f"run {run_id} has finished, as {name}/{version}; train without --resume")
    if "recipe" not in run.params:
        raise InputError(f"run {run_id} never started training; train without --resume")
    started_with = json.loads(run.params["recipe"])
    for key, value in make_recipe(started_with | keys).model_dump().items():
        if value != started_with[key]:
            raise InputError(
                f"run {run_id} has {key} {started_with[key]!r}; keep it, or do not resume"
            )
    return run, started_with, run.params.get("from"), run.params["storage"]


@contextmanager
def _runner(workers: int, gpu: bool, in_process: bool) -> Iterator[Runner]:
    if in_process:
        yield InProcessRunner(gpu)
        return
    from pickrank.cluster.capacity import check_capacity
    from pickrank.cluster.connect import ray_session
    from pickrank.cluster.ray_train import RayRunner

    with ray_session():
        check_capacity(workers, gpu)
        yield RayRunner(workers, gpu)


def _params(
    plan: Plan, from_model: str | PathLike[str] | None, parent: Responder | None
) -> dict[str, Any]:
    manifest = plan.manifest
    params = manifest.recipe | {f"lists/{split}": n for split, n in plan.survey.sizes.items()}
    if from_model is not None:
        is_folder = is_bundle_folder(from_model)
        params["from"] = Location.of(from_model).absolute() if is_folder else parent
    return params | {
        "recipe": json.dumps(manifest.recipe),
        "lists/skipped": plan.skipped,
        "lists/tested": len(plan.survey.samples["test"]),
        "position_bias/used": manifest.position_bias.largest,
        "data_fingerprint": manifest.data_fingerprint,
        "encoder": manifest.encoder and manifest.encoder.name,
        "base": manifest.base.name,
    }


def _say_sizes(plan: Plan) -> None:
    sizes = plan.survey.sizes
    log.info(
        f"{sum(sizes.values()) + plan.skipped:,} lists: {describe_splits(sizes)}, "
        f"{plan.skipped:,} skipped as they offer no choice"
    )


def _test(plan: Plan, bundle: Bundle) -> Evaluation | None:
    if not (sample := plan.survey.samples["test"]):
        return None
    return Evaluation.of(Scorer(bundle), [sample], plan.manifest.position_bias)


def _prefixed(prefix: str, values: dict[str, Any]) -> dict[str, float]:
    return {f"{prefix}/{key}": value for key, value in values.items() if isinstance(value, float)}
