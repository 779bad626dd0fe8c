"""Training as one MLflow run that ends in one registered version."""

from os import PathLike
from pathlib import Path
from typing import Any

from pickrank.bundle import Bundle
from pickrank.data.cache import DiskCache
from pickrank.data.readers import Data, read_lists
from pickrank.errors import InputError
from pickrank.evaluation.summary import summarise
from pickrank.progress import log
from pickrank.ranker import Ranker
from pickrank.registry.names import check_name
from pickrank.scoring import Scorer
from pickrank.storage import check_free
from pickrank.training.loop import Epoch
from pickrank.training.pipeline import Plan, inherited_keys
from pickrank.training.recipe import RecipeSource, make_recipe, read_recipe
from pickrank.training.stages import InProcessRunner, Runner

_UNCERTAINTY_LISTS, _UNCERTAINTY_CANDIDATES = 5_000, 200_000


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
) -> dict[str, Any]:
    """Trains, calibrates and registers a version of `name`: what `pickrank train` does.

    `data` is a path, or records in memory. `recipe` is a YAML file, or its keys as a mapping.
    Returns what `--json` prints. With `promote`, "gate" says whether the version is champion.
    """
    check_name(name)
    if out is not None:
        check_free(Path(out))
    parent = None if from_model is None else Ranker.load(from_model)
    keys = inherited_keys(parent._bundle.manifest) if parent else {}
    keys |= read_recipe(recipe)
    keys |= {
        key: value for key, value in [("encoder", encoder), ("seed", seed)] if value is not None
    }
    chosen_recipe = make_recipe(keys)
    logged = read_lists(data, parent._scorer.dim if parent else None)
    runner = _runner(workers, gpu, in_process)
    start = parent._bundle if parent else None
    plan = Plan.of(name, logged, chosen_recipe, start, DiskCache.at_home())
    sizes = {part: len(rows) for part, rows in plan.splits._asdict().items()}
    log.info(
        f"{len(logged):,} lists: {sizes['train']:,} to train on, {sizes['validation']:,} to stop "
        f"on, {sizes['temperature'] + sizes['conformal']:,} to calibrate, {sizes['test']:,} to "
        f"test, {plan.skipped:,} skipped as they offer no choice"
    )

    # Imported only now, so that a fault in the data is reported without waiting for MLflow.
    from pickrank.registry.runs import start_run
    from pickrank.workflows.promote import promote as promote_version

    with start_run(name) as run:
        run.log_params(
            chosen_recipe.model_dump()
            | {f"lists/{part}": size for part, size in sizes.items()}
            | {
                "lists/skipped": plan.skipped,
                "data_fingerprint": plan.manifest.data_fingerprint,
                "encoder": plan.manifest.encoder and plan.manifest.encoder.name,
                "base": plan.manifest.base.name,
                "from": parent,
                "workers": "in-process" if in_process else workers,
            }
        )

        def report(epoch: Epoch) -> None:
            log.info(str(epoch))
            run.log_metrics(_prefixed(epoch.stage, epoch.metrics), epoch.number)

        bundle = plan.run(runner, report)
        if out is not None:
            bundle.save(Path(out))
        test = _test(plan, bundle)
        run.log_metrics(_prefixed("calibration", bundle.manifest.calibration.model_dump()))
        for ranker in ("model", "base", "softmax") if test else ():
            run.log_metrics(_prefixed(f"test/{ranker}", test[ranker]))
        version = run.register(bundle, plan.test)
    result = {"name": name, "version": version, "run_id": run.id, "test": test or None}
    return result | {"gate": promote_version(name, version) if promote else None}


def _runner(workers: int, gpu: bool, in_process: bool) -> Runner:
    if workers < 1 or (in_process and workers > 1):
        raise InputError(f"cannot train on {workers} workers; use 1, or more without --in-process")
    if in_process:
        return InProcessRunner(gpu)
    from pickrank.cluster.train import RayRunner

    return RayRunner(workers, gpu)


def _test(plan: Plan, bundle: Bundle) -> dict[str, Any]:
    if not len(lists := plan.lists[plan.splits.test]):
        return {}
    sampled = lists.sample(_UNCERTAINTY_LISTS, _UNCERTAINTY_CANDIDATES)
    return summarise(Scorer(bundle), lists, sampled)


def _prefixed(prefix: str, values: dict[str, Any]) -> dict[str, float]:
    return {f"{prefix}/{key}": value for key, value in values.items() if isinstance(value, float)}
