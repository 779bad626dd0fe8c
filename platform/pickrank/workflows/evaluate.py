"""Measuring a model on some data."""

import time
from os import PathLike
from typing import Any, Unpack

from pickrank.data.bias_estimate import BiasSetting, resolve_bias
from pickrank.data.readers.options import Data, Reading
from pickrank.data.readers.reader import Reader
from pickrank.evaluation.off_policy import top_slot_estimate
from pickrank.evaluation.ranking_quality import with_choice
from pickrank.evaluation.summary import Evaluation
from pickrank.model.model import Responder
from pickrank.ranker import Ranker
from pickrank.settings import ATTRIBUTION_SECONDS
from pickrank.system.storage import Location, scratch_folder, writing_text
from pickrank.workflows.inputs import feedback_models, load_model, read_corpus


def evaluate(
    model: Ranker | str | PathLike[str],
    data: Data,
    *,
    report: str | PathLike[str] | None = None,
    position_bias: BiasSetting = 0.0,
    attribution_seconds: float = ATTRIBUTION_SECONDS,
    **reading: Unpack[Reading],
) -> dict[str, Any]:
    """The model's metrics beside its base's: what `pickrank evaluate --json` prints.

    `data` is a path, a URI, `feedback:NAME`, a DataFrame, records in memory, or a list of several.
    """
    responder = load_model(model)
    scorer, names = responder.scorer, feedback_models(data)
    result: dict[str, Any] = {"name": responder.name, "version": responder.version}
    if names:
        result["off_policy"] = _off_policy(responder, names, time.time() - attribution_seconds)
    with scratch_folder() as spill:
        corpus = read_corpus(data, reading, spill, responder)
        # Traffic with `top_n` 1 offers no choice, and still has a pick rate.
        if names and report is None and not any(lists.offers_choice.any() for lists in corpus):
            return result | {"lists": 0, "skipped": corpus.facts.lists, "model": None, "base": None}
        prepared = map(scorer.prepare, with_choice(corpus))
        evaluation = Evaluation.of(scorer, prepared, resolve_bias(position_bias, corpus))
    result |= evaluation.summary()
    result["skipped"] = corpus.facts.lists - result["lists"]
    if report is not None:
        from pickrank.evaluation.report import render_report

        with writing_text(Location.of(report)) as file:
            file.write(render_report(f"{responder} on {corpus.facts.lists:,} lists", evaluation))
    return result


def _off_policy(responder: Responder, names: list[str], until: float) -> dict[str, Any]:
    """A newer impression may still get its pick, so it cannot count as a zero."""
    from pickrank.feedback.export import feedback_records

    records = [feedback_records(name, until, unshown=True) for name in names]
    shards = Reader(dim=responder.scorer.dim).shards(records)
    return top_slot_estimate(responder.scorer, map(responder.scorer.prepare, shards))
