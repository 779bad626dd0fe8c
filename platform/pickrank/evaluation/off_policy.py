"""How often a model's first result would have been picked, from a log of another's exploration."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import ndtri

from pickrank.data.lists import Lists
from pickrank.evaluation.ranking_metrics import PerList
from pickrank.model.scoring import Scorer

MIN_EFFECTIVE_LISTS = 100
# The mean weight is 1 on a log that tried every first result of the model's often enough.
_MEAN_WEIGHT_RANGE = 0.8, 1.25
_MAX_UNSUPPORTED = 0.01
_Z = ndtri(0.975)


def top_slot_estimate(scorer: Scorer, prepared: Iterable[Lists]) -> dict[str, Any]:
    """From impressions with propensities, with or without a pick, in the order shown.

    If the whole log cannot support an estimate, the impressions that explored may.
    """
    rows = []
    for lists in prepared:
        scores, firsts = scorer.scores(scorer.tensors(lists)).numpy(), lists.starts
        ours = np.lexsort((-scores, lists.list_of))[firsts]
        explored = np.add.reduceat(lists.propensities > 0, firsts) > 1
        rows.append([ours == firsts, lists.propensities[ours], lists.labels[firsts] > 0, explored])
    *columns, explored = np.concatenate(rows, axis=1) if rows else np.empty((4, 0))
    if (whole := estimate(*columns))["declined"] and explored.any():
        part = estimate(*(column[explored > 0] for column in columns))
        return part | {"left_out": int((explored == 0).sum())}
    return whole | {"left_out": 0}


def estimate(agrees: PerList, propensities: PerList, picked: PerList) -> dict[str, Any]:
    """Self-normalised inverse propensity scoring. Each argument is (L,).

    agrees: the log showed the model's first result first. propensities: the chance of that.
    picked: the first result shown was picked.
    """
    weights = np.divide(agrees, propensities, np.zeros(len(agrees)), where=propensities > 0)
    effective = float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0
    result: dict[str, Any] = {"impressions": len(agrees), "effective_sample_size": effective}
    result |= {"logged_pick_rate": float(picked.mean()) if len(picked) else None}
    if declined := _why_not(weights, propensities, effective):
        return result | {"pick_rate": None, "interval": None, "declined": declined}
    rate = float(weights @ picked / weights.sum())
    spread = math.sqrt(np.square(weights * (picked - rate)).sum()) / weights.sum()
    # Heavy weights that happened not to be picked hide from the sample's own variance.
    low, high = wilson_interval(rate, effective)
    interval = [max(0, min(low, rate - _Z * spread)), min(1, max(high, rate + _Z * spread))]
    return result | {"pick_rate": rate, "interval": [*map(float, interval)], "declined": None}


def wilson_interval(rate: float, count: float) -> list[float]:
    """95%, for a share of `count` trials."""
    pull = _Z**2 / count
    reach = math.sqrt(rate * (1 - rate) * pull + pull**2 / 4)
    return [float((rate + pull / 2 + sign * reach) / (1 + pull)) for sign in (-1, 1)]


def _why_not(weights: PerList, propensities: PerList, effective: float) -> str | None:
    if not len(weights):
        return "every impression may still get its pick; wait, or lower --attribution-seconds"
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
