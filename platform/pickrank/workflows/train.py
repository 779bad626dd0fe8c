"""Training as one MLflow run that ends in one registered version."""

import json
import shlex
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from os import PathLike
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Unpack

from pickrank.data.splits import describe_splits
from pickrank.encoders.tuned import TunedWeights
from pickrank.errors import InputError, PickrankError
from pickrank.evaluation.diagnosis import Diagnoser
from pickrank.evaluation.short_tables import quality_table
from pickrank.evaluation.summary import Evaluation
from pickrank.ingest.options import Data, Reading
from pickrank.model.manifest import Manifest
from pickrank.model.model import Model
from pickrank.recipe import RecipeSource, make_recipe, read_recipe
from pickrank.registry.names import ModelReference, check_name
from pickrank.schema.results import TrainResult
from pickrank.settings import default_storage
from pickrank.stored.bundle import is_bundle_folder, save_bundle
from pickrank.stored.checkpoint import has_one_head, inputs_fingerprint
from pickrank.system.home_lock import training_in_home
from pickrank.system.progress import log
from pickrank.system.storage import Location, check_free
from pickrank.system.terminal import progress_by_default
from pickrank.system.threads import limited_threads, threads_to_train
from pickrank.training.continuing import inherited_keys
from pickrank.training.pipeline import Plan, plan_training, train_model
from pickrank.training.refreshing import with_retired_items
from pickrank.training.stages import Runner
from pickrank.training.tuning import better_plan, check_tunable
from pickrank.training.tuning import tune as tune_base
from pickrank.workflows.epoch_log import EpochLog, prefixed
from pickrank.workflows.inputs import (
    check_gpu,
    disk_embedder,
    has_items_of_logs,
    model_for_files,
    origins,
    read_dataset,
)
from pickrank.workflows.machines import Machines

# MLflow and Ray are imported late, so that a fault in the data is reported without them.
if TYPE_CHECKING:
    from pickrank.registry.runs import Run

_TUNING, _CHECKPOINT = "tuning.pt", "checkpoint.pt"
# These only say when a stage ends, so a checkpoint suits any value of them.
_FREE_ON_RESUMING = ("epochs", "adapter_epochs", "patience")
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
    tune: bool = False,
    **reading: Unpack[Reading],
) -> TrainResult:
    """Trains, calibrates and registers a new version of a model, as `pickrank train` does.

    Args:
        data: A path, a URI, `feedback:NAME`, a DataFrame, records in memory, or a list of several.
        name: The model that gets the version.
        recipe: A YAML file, or its keys as a mapping.
        encoder: A sentence-transformers name or folder, in place of the recipe's.
        seed: Seeds the weights and the shuffling, in place of the recipe's.
        from_model: A model to continue from, as `Ranker.load` takes it.
        workers: The number of Ray workers.
        gpu: Whether each worker, or else this process, works on a GPU.
        in_process: Whether to train without Ray.
        promote: Whether to make the version champion if it passes the gate.
        out: A folder that gets the bundle too.
        storage: A folder or an s3:// URI for checkpoints.
        resume: The id of an MLflow run that was cut short.
        tune: Whether to fine-tune the encoder first, or the cross-encoder if that is the base.
        **reading: The flags for reading data, such as `format`, `columns` and `catalogue`.

    Returns:
        The dict that `--json` prints: the "name", the "version", the "run_id" and the "test"
        metrics. With `promote`, "gate" says whether the version is now champion.

    Example:
        >>> import pickrank
        >>> trained = pickrank.train("examples/support.jsonl", "help-desk", in_process=True)
        >>> trained["name"], trained["version"]
        ('help-desk', '1')
    """
    check_name(name)
    if workers < 1 or (in_process and workers > 1):
        raise InputError(f"cannot train on {workers} workers; use 1, or more without --in-process")
    check_gpu(gpu)
    if out is not None:
        check_free(Location.of(out))
    keys = read_recipe(recipe)
    if encoder is not None:
        keys["encoder"] = encoder
    if seed is not None:
        keys["seed"] = seed
    if tune:
        keys["tune"] = True
    run = None
    if resume:
        run, keys, from_model, kept_in = _resumed(name, resume, keys)
        storage = storage or kept_in
    parent = None if from_model is None else model_for_files(from_model)
    chosen = make_recipe((inherited_keys(parent) if parent else {}) | keys)
    root = Location.of(storage or default_storage()).absolute()
    embedder = disk_embedder(gpu and in_process)

    with ExitStack() as stack:
        stack.enter_context(training_in_home())
        stack.enter_context(limited_threads())
        says_summary = stack.enter_context(progress_by_default())
        spill = root / "scratch" / uuid.uuid4().hex
        stack.callback(spill.remove_folder)
        logged = read_dataset(
            data, reading, spill / "read", "learn", parent, recipe=chosen, name=name
        )
        machines = Machines(workers, gpu, in_process, stack)
        machines.take_maps()

        kept = EpochLog(run.id, root / "runs" / run.id / _CHECKPOINT).checkpoint() if run else None
        resumes_one_head = has_one_head(kept)

        def plan_with(tuned: Manifest | None = None) -> Plan:
            place = spill / ("tuned" if tuned else "embedded")
            plan = plan_training(
                name, logged, chosen, parent, embedder, place, tuned, resumes_one_head
            )
            origin = {"has_items_of_logs": has_items_of_logs(reading, parent)}
            return replace(plan, manifest=plan.manifest.model_copy(update=origin))

        plan = plan_with()
        if chosen.tune:
            check_tunable(plan)
        _say_sizes(plan)
        fingerprints = {
            "data_fingerprint": plan.manifest.data_fingerprint,
            "inputs_fingerprint": inputs_fingerprint(logged),
        }
        # A run of an earlier release has only the first.
        if run and any(run.params.get(key, own) != own for key, own in fingerprints.items()):
            raise InputError(f"run {run.id} was started on other data; train without --resume")
        machines.start()

        from pickrank.registry.runs import Run

        sources = origins(data)
        short_names = ", ".join(PurePath(source).name for source in sources)
        run = run or Run(name, description=f"train on {short_names}")
        stack.enter_context(run.running())
        run.log_params(_params(plan, from_model, parent) | fingerprints | {"storage": root})
        run.log_params({"workers": "in-process" if in_process else workers})
        run.log_params({"data": ", ".join(sources)[:_MAX_PARAM_LENGTH]})
        log.info(f"MLflow run {run.id}. If it is cut short, add --resume {run.id}")
        stack.enter_context(_saying_how_to_resume(run.id))
        folder = root / "runs" / run.id
        if resume and any((folder / file).exists() for file in (_TUNING, _CHECKPOINT)):
            log.info("Training goes on from the run's last checkpoint")
        elif resume:
            log.warning(f"There is no checkpoint in {folder}, so training starts again")
        if chosen.tune:
            plan = better_plan(plan, _tuned(plan, machines.runner(folder), run, folder), plan_with)
        run.log_params({"tuned": bool(plan.manifest.tuned)})
        threads = threads_to_train(logged.info.candidates)
        with limited_threads(threads):
            runner = machines.runner(folder, threads)
            result = _train_and_register(plan, runner, run, sources, folder, out)
        if says_summary:
            log.info(f"Registered {name}/{result['version']}")
            if result["test"]:
                log.info(quality_table(result["test"]).text())

    if promote:
        from pickrank.workflows.promote import promote as promote_version

        result["gate"] = promote_version(name, result["version"])
    return result


@contextmanager
def _saying_how_to_resume(run_id: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        log.warning(f"Interrupted. To go on, repeat the command with --resume {run_id}")
        raise


def _tuned(plan: Plan, runner: Runner, run: "Run", folder: Location) -> TunedWeights | None:
    """Tunes once for a run, since the heads' checkpoint suits only those very weights."""
    if (kept := folder / "tuned.safetensors").exists():
        return TunedWeights.of_file(content) if (content := kept.read_bytes()) else None
    epochs = EpochLog(run.id, folder / _TUNING, run.metrics)
    weights = tune_base(plan, runner, epochs, epochs.checkpoint())
    with suppress(OSError, PickrankError):  # The checkpoints have warned of that already.
        kept.write_bytes(weights.content if weights else b"")
    return weights


def _train_and_register(
    plan: Plan,
    runner: Runner,
    run: "Run",
    sources: list[str],
    folder: Location,
    out: str | PathLike[str] | None,
) -> TrainResult:
    from pickrank.evaluation.gate import lists_to_judge
    from pickrank.evaluation.report import render_report
    from pickrank.registry.tracking import RegistryError
    from pickrank.workflows.register import keep_for_later

    epochs = EpochLog(run.id, folder / _CHECKPOINT, run.metrics)
    champion = _champion(run.name) if plan.catalogue else None
    model = with_retired_items(train_model(plan, runner, epochs, epochs.checkpoint()), champion)
    if out is not None:
        save_bundle(model, out)
    fitted = model.calibration.probabilities.model_dump() | model.calibration.spread.model_dump()
    run.log_metrics(prefixed("calibration", fitted))

    test, summary, report = lists_to_judge(plan.samples["test"], plan.tested), None, None
    if test:
        diagnoser = Diagnoser(model)
        evaluation = Evaluation.of(model, [plan.tested], plan.manifest.position_bias, diagnoser)
        summary = evaluation.summary()
        for ranker in ("model", "base", "shown", "softmax"):
            run.log_metrics(prefixed(f"test/{ranker}", summary[ranker]))
        report = render_report(
            f"{run.name} on its test lists",
            sources,
            evaluation,
            diagnoser.result(evaluation.table),
        )

    try:
        version = run.register(model, test, report)
    except RegistryError as error:
        kept = folder / "bundle"
        keep_for_later(kept, model, test, report, run)
        later = shlex.join(["pickrank", "register", str(kept), "--name", run.name])
        raise PickrankError(
            f"the model is kept; run `{later}` once MLflow is back ({error})"
        ) from error
    folder.remove_folder()
    return {"name": run.name, "version": version, "run_id": run.id, "test": summary, "gate": None}


def _champion(name: str) -> Model | None:
    """Returns None also for one that cannot be loaded, which is for the gate to report."""
    from pickrank.registry.versions import Registry

    with suppress(PickrankError):
        if found := Registry().find(ModelReference(name)):
            return replace(Registry().model(found), embedder=disk_embedder())
    return None


def _resumed(
    name: str, run_id: str, keys: dict[str, Any]
) -> tuple["Run", dict[str, Any], str | None, str]:
    """Returns the run, with its recipe, and the parent and the storage that it was started with."""
    from pickrank.registry.runs import Run

    run = Run(name, run_id)
    if version := run.version():
        raise InputError(f"run {run_id} has finished, as {name}/{version}; train without --resume")
    if "recipe" not in run.params:
        raise InputError(f"run {run_id} never started training; train without --resume")
    # A run from before there were these keys had only the basic signals, and all negatives.
    stored = {"signals": "basic", "negatives": 0} | json.loads(run.params["recipe"])
    if stored.get("sampler") == "auto":  # Release 0.1 had it, and it nearly always came to this.
        stored["sampler"] = "fast"
    started_with = make_recipe(stored).model_dump()
    wanted = make_recipe(started_with | keys).model_dump()
    for key, value in wanted.items():
        if value != started_with[key] and key not in _FREE_ON_RESUMING:
            setting = (
                f"the default {key}"
                if started_with[key] is None
                else f"{key} {started_with[key]!r}"
            )
            raise InputError(f"run {run_id} has {setting}; keep it, or do not resume")
    return run, wanted, run.params.get("from"), run.params["storage"]


def _params(
    plan: Plan, from_model: str | PathLike[str] | None, parent: Model | None
) -> dict[str, object]:
    """Returns the run's MLflow parameters."""
    manifest, recipe = plan.manifest, plan.manifest.recipe.model_dump()
    params = recipe | {f"lists/{split}": n for split, n in plan.sizes.items()}
    if from_model is not None:
        is_folder = is_bundle_folder(from_model)
        params["from"] = Location.of(from_model).absolute() if is_folder else parent
    return params | {
        "recipe": json.dumps(recipe),
        "lists/skipped": plan.skipped,
        "lists/no_pick": plan.no_picks,
        "lists/tested": len(plan.samples["test"]),
        "position_bias/used": manifest.position_bias.largest,
        "encoder": manifest.encoder and manifest.encoder.name,
        "base": manifest.base.source,
        "signals": ", ".join(signal.name for signal in manifest.signals),
    }


def _say_sizes(plan: Plan) -> None:
    sizes = plan.sizes
    log.info(
        f"{sum(sizes.values()) + plan.skipped:,} lists: {describe_splits(sizes)}, "
        + (f"{plan.no_picks:,} with no pick, " if plan.no_picks else "")
        + f"{plan.skipped - plan.no_picks:,} skipped as they offer no choice"
    )
