"""Measuring a model on some data."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from os import PathLike
from typing import Unpack, cast

from pickrank.data.bias_estimate import BiasSetting, resolve_bias
from pickrank.data.dataset import Dataset
from pickrank.data.histories import with_histories
from pickrank.data.lists import Lists
from pickrank.errors import InputError, PickrankError
from pickrank.evaluation.diagnosis import Diagnoser
from pickrank.evaluation.off_policy import top_slot_estimate
from pickrank.evaluation.short_tables import Displayed
from pickrank.evaluation.slices import check_names
from pickrank.evaluation.summary import Evaluation
from pickrank.ingest.options import Data, Reading
from pickrank.model.model import Model
from pickrank.ranker import Ranker
from pickrank.registry.names import ModelReference
from pickrank.schema.results import Evaluated, EvaluateResult, FeedbackOnlyResult, OffPolicyEstimate
from pickrank.settings import ATTRIBUTION_SECONDS
from pickrank.signals.history import History
from pickrank.system.progress import log
from pickrank.system.storage import Location, scratch_folder, writing_text
from pickrank.system.threads import limited_threads
from pickrank.workflows.inputs import feedback_models, model_for_files, origins, read_dataset
from pickrank.workflows.machines import Machines


def evaluate(
    model: Ranker | str | PathLike[str],
    data: Data,
    *,
    report: str | PathLike[str] | None = None,
    by: str | Sequence[str] = (),
    position_bias: BiasSetting = 0.0,
    attribution_seconds: float = ATTRIBUTION_SECONDS,
    workers: int = 0,
    history: Data | None = None,
    **reading: Unpack[Reading],
) -> EvaluateResult | FeedbackOnlyResult:
    """Measures a model beside its base ranker and the order shown, as `pickrank evaluate` does.

    Args:
        model: A `Ranker`, or anything that `Ranker.load` takes.
        data: A path, a URI, `feedback:NAME`, a DataFrame, records in memory, or a list of several.
        report: Where to write an HTML page too.
        by: What to slice by: a feature, "item", "query", "user" or "new_item", or several.
        position_bias: Weights the metrics for position k being seen at the rate k^−bias. It is
            from 0 to 4, or "auto".
        attribution_seconds: How long an impression of feedback may still get its pick.
        workers: The number of Ray workers that rank the lists. With 0, this process does.
        history: An earlier log, such as the training data, which only gives the users' histories.
        **reading: The flags for reading data, such as `format`, `columns` and `catalogue`.

    Returns:
        The dict that `--json` prints. Its "model", "base" and "shown" hold the metrics, and
        with `by` its "slices" hold theirs. A notebook shows it as tables.

    Example:
        >>> import pickrank
        >>> result = pickrank.evaluate("support/1", "examples/support.jsonl")
        >>> result["model"]["ndcg@10"] > result["shown"]["ndcg@10"]
        True
    """
    loaded, names = model_for_files(model), feedback_models(data)
    by = [by] if isinstance(by, str) else list(by)
    about = Evaluated(name=loaded.identity.name, version=loaded.identity.version, skipped=0)
    if names:
        about["off_policy"] = _off_policy(loaded, names, time.time() - attribution_seconds)
    with limited_threads(), scratch_folder() as spill, ExitStack() as stack:
        dataset = read_dataset(
            data, reading, spill, "measure", loaded, attribution_seconds, history=history
        )
        if history is None and loaded.reads_history and (count := _first_visits(dataset)):
            log.warning(
                f"{count:,} of the {dataset.info.lists:,} lists are ranked without a history; if "
                "their users picked before, name that log with --history"
            )
        check_names(by, dataset)
        # The slice by user, and a champion, may need histories that this model does not read.
        if (by or report) and not loaded.manifest.signal(History):
            dataset = with_histories(dataset, spill / "histories")
        total = dataset.info.lists
        # Traffic with `top_n` 1 offers no choice, and still has a pick rate.
        if names and report is None and not any(lists.offers_choice.any() for lists in dataset):
            return {**about, "skipped": total, "lists": 0, "model": None, "base": None}
        bias = resolve_bias(position_bias, dataset.shards)
        next(dataset.with_choice())  # Raises if no list has a pick.
        if all(lists.selected[lists.offers_choice].all() for lists in dataset):
            raise InputError("every list was chosen for review as a hard one, so none may test")
        judged = (
            lists.where((lists.offers_choice | lists.is_no_pick) & (lists.selected == 0))
            for lists in dataset
        )
        diagnoser = Diagnoser(loaded, by, _champion_beside(loaded)) if by or report else None
        Machines(workers, False, not workers, stack).take_maps()
        evaluation = Evaluation.of(loaded, map(Lists.of, filter(len, judged)), bias, diagnoser)
    summary = evaluation.summary()
    result = Displayed({**about, **summary, "skipped": total - summary["lists"]})
    if diagnoser:
        result.update(diagnosis := diagnoser.result(evaluation.table))
    if report:
        from pickrank.evaluation.report import render_report

        page = render_report(
            f"An evaluation of {loaded}",
            origins(data),
            evaluation,
            diagnosis,
            result["skipped"],
            about.get("off_policy"),
        )
        with writing_text(Location.of(report)) as file:
            file.write(page)
    return cast(EvaluateResult, result)


def _first_visits(dataset: Dataset) -> int:
    """Counts the lists that have a user and no history, if they are over a fifth of all."""
    count = sum(int((each.groups.astype(bool) & ~each.has_history).sum()) for each in dataset)
    return count if count > dataset.info.lists / 5 else 0


def _champion_beside(model: Model) -> Model | None:
    """Returns the champion of a registered version's model, unless that is the version itself."""
    if not model.identity.created:
        return None
    from pickrank.registry.versions import Registry

    try:
        champion = Registry().find(ModelReference.parse(model.identity.name))
        return model_for_files(str(champion)) if champion and champion != model.identity else None
    except PickrankError as error:
        log.warning(f"The champion cannot be loaded for a comparison: {error}")
        return None


def _off_policy(model: Model, names: list[str], until: float) -> OffPolicyEstimate:
    """Estimates from impressions up to `until`. A newer one may still get its pick."""
    from pickrank.feedback.export import Feedback

    # Where one result was shown, the picks that are reported could only agree with it.
    fewest = 1 if model.manifest.recipe.silence_is_no_pick else 2
    logs = (Feedback.of(name, until, attribution_seconds=0) for name in names)
    whole = (replace(each, has_unshown=True, fewest_shown=fewest) for each in logs)
    return top_slot_estimate(model, chain.from_iterable(whole))
