"""How often a model's first result would have been picked, from a log of another's exploration.

The estimate is self-normalised inverse propensity scoring, from Swaminathan and Joachims (2015),
"The Self-Normalized Estimator for Counterfactual Learning".
"""

import math
from collections.abc import Iterable

import numpy as np

from pickrank.calibration.wilson import Z_95, wilson_interval
from pickrank.data.lists import Lists, Outcome
from pickrank.evaluation.ranking_metrics import PerList
from pickrank.model.model import Model
from pickrank.schema.requests import SCORES_ONLY
from pickrank.schema.results import OffPolicyEstimate

MIN_EFFECTIVE_LISTS = 100
# The mean weight is 1 on a log that tried every first result of the model's often enough.
_MEAN_WEIGHT_RANGE = 0.8, 1.25
_MAX_UNSUPPORTED = 0.01


def top_slot_estimate(model: Model, shards: Iterable[Lists]) -> OffPolicyEstimate:
    """Estimates from impressions with propensities, in the order shown.

    A silent impression is left out, unless the model's recipe says that silence is no pick. So the
    share of picks that clients report does not move the estimate.
    If the whole log cannot support an estimate, the impressions that explored may.
    """
    tables = [np.empty((4, 0))]
    for lists in shards:
        if model.manifest.recipe.silence_is_no_pick:
            lists = lists.with_silence_as_no_pick()
        if not (lists := lists.where(lists.outcomes != Outcome.NOT_KNOWN)):
            continue
        batch = model.featurise(model.embed(lists))
        ours, shown = model.rank(batch, SCORES_ONLY).firsts, lists.starts
        explored = np.add.reduceat(lists.propensities > 0, shown) > 1
        columns = [ours == shown, lists.propensities[ours], lists.labels[shown] > 0, explored]
        tables.append(np.stack(columns))
    agrees, propensities, picked, explored = np.concatenate(tables, axis=1)
    result = estimate(agrees, propensities, picked)
    if result["declined"] and explored.any():
        kept = explored > 0
        result = estimate(agrees[kept], propensities[kept], picked[kept])
        result["left_out"] = int((~kept).sum())
    return result


def estimate(agrees: PerList, propensities: PerList, picked: PerList) -> OffPolicyEstimate:
    """Returns the estimate from three (L,) columns, or why it is declined.

    agrees: the log showed the model's first result first. propensities: the chance of that.
    picked: the first result shown was picked.
    """
    weights = np.divide(agrees, propensities, np.zeros(len(agrees)), where=propensities > 0)
    effective = float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0
    result = OffPolicyEstimate(
        impressions=len(agrees),
        effective_sample_size=effective,
        logged_pick_rate=float(picked.mean()) if len(picked) else None,
        pick_rate=None,
        interval=None,
        declined=_why_not(weights, propensities, effective),
        left_out=0,
    )
    if result["declined"]:
        return result
    rate = float(weights @ picked / weights.sum())
    spread = math.sqrt(np.square(weights * (picked - rate)).sum()) / weights.sum()
    # Heavy weights that happened not to be picked hide from the sample's own variance. So the
    # interval also spans Wilson's, on the effective sample size.
    low, high = wilson_interval(rate, effective)
    low, high = min(low, rate - Z_95 * spread), max(high, rate + Z_95 * spread)
    result["pick_rate"], result["interval"] = rate, [float(max(low, 0)), float(min(high, 1))]
    return result


def _why_not(weights: PerList, propensities: PerList, effective: float) -> str | None:
    """Returns why the log cannot support an estimate, or None if it can."""
    if not len(weights):
        return (
            "no impression is older than --attribution-seconds and has feedback on several "
            "results; if clients report every pick, train with silence_is_no_pick"
        )
    if (share := 1 - (propensities > 0).mean()) > _MAX_UNSUPPORTED:
        return (
            f"the log could never show this model's first result in {share:.0%} of lists; explore"
        )
    if effective < MIN_EFFECTIVE_LISTS:
        size = f"the effective sample size is {int(effective)}"
        return (
            f"{size}, and {MIN_EFFECTIVE_LISTS} are needed; explore more, or wait for more traffic"
        )
    if not _MEAN_WEIGHT_RANGE[0] <= weights.mean() <= _MEAN_WEIGHT_RANGE[1]:
        return "the log tried this model's first results too rarely; explore more, or wait"
    return None
