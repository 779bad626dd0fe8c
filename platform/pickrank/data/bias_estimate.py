"""Estimating position bias from a log, by maximum likelihood.

Picks crowd at the top of any good ranker's lists, so that alone shows no bias. Only a candidate
that is seen at several positions can. Exploration brings that about, and so does a query that
recurs in different orders. Both estimates assume the position-based model (Craswell et al., 2008).
"""

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from pickrank.data.lists import Lists, Sample
from pickrank.data.position_bias import MAX_BIAS, PositionBias
from pickrank.nn.pairs import is_picked
from pickrank.system.progress import log

BiasSetting = float | Literal["auto"]
# From a bias to the log-likelihood of where the picks were shown.
Likelihood = Callable[[float], float]

_SAMPLE = 30_000, 300_000
# A rarer query's few picks would be fitted too well, which inflates the estimate.
_MIN_LISTS_OF_QUERY = 30
_FITTING_ROUNDS = 40
# A log-likelihood that bends less than this leaves a standard error above 0.35.
_MIN_CURVATURE = 0.35**-2
# A likelihood-ratio test against no bias, at the 1% level.
_MIN_LOG_RATIO = 6.63 / 2


def resolve_bias(setting: BiasSetting, shards: Iterable[Lists]) -> PositionBias:
    """A number holds for every list. "auto" is estimated from the shards, and is logged."""
    if setting != "auto":
        return PositionBias.everywhere(setting)
    served, others = Sample(*_SAMPLE), Sample(*_SAMPLE)
    for lists in shards:
        served.add(lists, np.flatnonzero(lists.offers_choice & lists.has_propensities))
        others.add(lists, np.flatnonzero(lists.offers_choice & ~lists.has_propensities))
    return PositionBias(
        with_propensities=_estimate(served.lists, "served lists (those with propensities)"),
        others=_estimate(others.lists, "lists from your own logs"),
    )


def _estimate(lists: Lists, which: str) -> float:
    if not len(lists):
        return 0.0
    likelihood = _of_exploration(lists)
    bias, peak, curvature = _maximum(likelihood)
    if curvature < _MIN_CURVATURE and peak - likelihood(0) <= _MIN_LOG_RATIO:
        likelihood = _of_recurring_queries(lists)
        bias, peak, curvature = _maximum(likelihood)
    is_above_zero = peak - likelihood(0) > _MIN_LOG_RATIO
    if is_above_zero and likelihood(MAX_BIAS) > peak - _MIN_LOG_RATIO:
        log.warning(
            f"position_bias: auto is 0 for {which}: the estimate reached its bound of {MAX_BIAS}, "
            "as it does when a file lists the picks first"
        )
    elif curvature < _MIN_CURVATURE:
        log.info(
            f"position_bias: auto is 0 for {which}, as they cannot show it; that takes enough "
            "traffic with `explore`, or queries that recur in different orders"
        )
    elif not is_above_zero:
        log.info(f"position_bias: auto is 0 for {which}, as they show no significant bias")
    else:
        error = curvature**-0.5
        log.info(f"position_bias: auto is {bias:.2f} (standard error {error:.2f}) for {which}")
        return round(bias, 2)
    return 0.0


def _maximum(likelihood: Likelihood) -> tuple[float, float, float]:
    """The likeliest bias, and the log-likelihood and its curvature there."""
    best = minimize_scalar(lambda b: -likelihood(b), bounds=(0, MAX_BIAS), options={"xatol": 0.01})
    bias, peak, step = float(best.x), -float(best.fun), 0.1
    return bias, peak, (2 * peak - likelihood(bias - step) - likelihood(bias + step)) / step**2


def _of_exploration(lists: Lists) -> Likelihood:
    """For lists in which one candidate, drawn by its propensity, was moved to the front.

    That is what `explore` does. The others keep the ranker's order, in which propensities fall.
    So a candidate of rank r was shown first, or at r, or at r + 1 if one below it was drawn, each
    with a known chance. Given that it was picked, those chances are multiplied by k^−bias, and
    its own appeal cancels. A list whose propensities are all equal is taken as shuffled.
    """
    rises = (np.diff(lists.propensities, prepend=np.inf) > 1e-9) & (lists.positions > 1)
    is_odd = np.logical_or.reduceat(rises | np.isnan(lists.propensities), lists.starts)
    # If many do not fit, the propensities come from another scheme, and the rest fit by chance.
    if is_odd.mean() > 0.05:
        return lambda bias: 0.0
    lists = lists.where(~is_odd)
    chances, list_of, positions = lists.propensities, lists.list_of, lists.positions
    by_rank = np.lexsort((-chances, list_of))
    chances, shown_at, picked = chances[by_rank], positions[by_rank] + 1, _picked(lists)[by_rank]
    rank, length, total = positions + 1, lists.lengths[list_of], np.bincount(list_of, chances)
    above = chances.cumsum() - chances - (total.cumsum() - total)[list_of]
    below = (1 - above - chances).clip(0)
    is_shuffled = np.isclose(chances, 1 / length)
    is_shuffled = np.logical_and.reduceat(is_shuffled, lists.starts)[list_of]
    # The last rank of a list that `top_n` cut may have been drawn from any rank past the cut.
    rank_is_unknown = (rank == length) & (total[list_of] < 1 - 1e-6)
    moved, shuffled = picked & ~is_shuffled & ~rank_is_unknown, picked & is_shuffled
    log_positions = np.log(shown_at[moved | shuffled]).sum()
    all_positions = np.arange(1.0, lists.lengths.max() + 1)

    def likelihood(bias: float) -> float:
        seen = chances + above * rank ** -float(bias) + below * (rank + 1.0) ** -bias
        seen_if_shuffled = (all_positions**-bias).cumsum()[length[shuffled] - 1]
        totals = np.log(seen[moved]).sum() + np.log(seen_if_shuffled).sum()
        return float(-bias * log_positions - totals)

    return likelihood


def _of_recurring_queries(lists: Lists) -> Likelihood:
    """Each frequent query's candidates get an appeal, and are picked by appeal × k^−bias.

    For each bias, the appeals are fitted by Hunter's (2004) MM algorithm. If a query always has
    the same order, they explain as much as any bias does, and the likelihood is flat.
    """
    lists = lists.where(np.bincount(lists.query_of)[lists.query_of] >= _MIN_LISTS_OF_QUERY)
    if not len(lists):
        return lambda bias: 0.0
    list_of, picked = lists.list_of, _picked(lists)
    pairs = lists.query_of[list_of] * len(lists.items) + lists.item_of
    pair_of = np.unique(pairs, return_inverse=True)[1]
    picks_of_pair, picks_of_list = np.bincount(pair_of, picked), np.bincount(list_of, picked)
    positions = lists.positions + 1.0

    def likelihood(bias: float) -> float:
        seen = positions**-bias
        totals = np.ones(len(lists))
        for _ in range(_FITTING_ROUNDS):
            exposure = np.bincount(pair_of, seen * (picks_of_list / totals)[list_of])
            odds = (picks_of_pair / exposure)[pair_of] * seen
            totals = np.bincount(list_of, odds).astype(np.float64)
        return float(np.log(odds[picked]).sum() - picks_of_list @ np.log(totals))

    return likelihood


def _picked(lists: Lists) -> NDArray[np.bool_]:
    labels, list_of = torch.from_numpy(lists.labels), torch.from_numpy(lists.list_of)
    return is_picked(labels, list_of, len(lists)).numpy()
