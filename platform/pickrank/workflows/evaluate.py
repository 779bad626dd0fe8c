"""Measuring a model on some data."""

import time
from os import PathLike
from typing import Unpack

from pickrank.data.bias_estimate import BiasSetting, resolve_bias
from pickrank.data.readers.options import Data, Reading
from pickrank.data.readers.reader import Reader
from pickrank.evaluation.off_policy import top_slot_estimate
from pickrank.evaluation.summary import Evaluation
from pickrank.model.model import Model
from pickrank.ranker import Ranker
from pickrank.schema.results import Evaluated, EvaluateResult, FeedbackOnlyResult, OffPolicyEstimate
from pickrank.settings import ATTRIBUTION_SECONDS
from pickrank.system.storage import Location, scratch_folder, writing_text
from pickrank.system.threads import limited_threads
from pickrank.workflows.inputs import feedback_models, model_for_files, read_dataset


def evaluate(
    model: Ranker | str | PathLike[str],
    data: Data,
    *,
    report: str | PathLike[str] | None = None,
    position_bias: BiasSetting = 0.0,
    attribution_seconds: float = ATTRIBUTION_SECONDS,
    **reading: Unpack[Reading],
) -> EvaluateResult | FeedbackOnlyResult:
    """Measures a model beside its base ranker and the order shown, as `pickrank evaluate` does.

    Args:
        model: A `Ranker`, or anything that `Ranker.load` takes.
        data: A path, a URI, `feedback:NAME`, a DataFrame, records in memory, or a list of several.
        report: Where to write an HTML page too.
        position_bias: Weights the metrics for position k being seen at the rate k^−bias. It is
            from 0 to 4, or "auto".
        attribution_seconds: How old an impression of feedback must be to count as not picked.
        **reading: The flags for reading data, such as `format`, `columns` and `catalogue`.

    Returns:
        The dict that `--json` prints. Its "model", "base" and "shown" hold the metrics.

    Example:
        >>> import pickrank
        >>> result = pickrank.evaluate("support/1", "examples/support.jsonl")
        >>> result["model"]["ndcg@10"] > result["shown"]["ndcg@10"]
        True
    """
    loaded, names = model_for_files(model), feedback_models(data)
    about = Evaluated(name=loaded.identity.name, version=loaded.identity.version, skipped=0)
    if names:
        about["off_policy"] = _off_policy(loaded, names, time.time() - attribution_seconds)
    with limited_threads(), scratch_folder() as spill:
        dataset = read_dataset(data, reading, spill, "measure", loaded, attribution_seconds)
        total = dataset.info.lists
        # Traffic with `top_n` 1 offers no choice, and still has a pick rate.
        if names and report is None and not any(lists.offers_choice.any() for lists in dataset):
            return {**about, "skipped": total, "lists": 0, "model": None, "base": None}
        bias = resolve_bias(position_bias, dataset)
        next(dataset.with_choice())  # Raises if no list has a pick.
        judged = (lists.where(lists.offers_choice | lists.is_no_pick) for lists in dataset)
        evaluation = Evaluation.of(loaded, map(loaded.embed, filter(len, judged)), bias)
    if report is not None:
        from pickrank.evaluation.report import render_report

        with writing_text(Location.of(report)) as file:
            file.write(render_report(f"{loaded} on {total:,} lists", evaluation))
    summary = evaluation.summary()
    result: EvaluateResult = {**about, **summary, "skipped": total - summary["lists"]}
    return result


def _off_policy(model: Model, names: list[str], until: float) -> OffPolicyEstimate:
    """Estimates from impressions up to `until`. A newer one may still get its pick."""
    from pickrank.feedback.export import feedback_records

    records = [feedback_records(name, until, unshown=True, attribution_seconds=0) for name in names]
    return top_slot_estimate(model, Reader(dim=model.dim).shards(records))
