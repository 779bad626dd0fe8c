"""Estimating position bias from a log, by maximum likelihood.

Picks crowd at the top of any good ranker's lists, so that alone shows no bias. Nor does an order
that varies with the user, the day or the version, since it varies with what people want. Only an
order that was drawn at random, with known chances, is an experiment.

The estimate assumes the position-based click model, in which a pick's chance is the candidate's
appeal times the chance that its position is seen. See Craswell et al. (2008), "An Experimental
Comparison of Click Position-Bias Models".
"""

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
from scipy.optimize import minimize_scalar

from pickrank.data.lists import Lists
from pickrank.data.position_bias import MAX_BIAS, PositionBias
from pickrank.data.reservoir import Reservoir, SampleSize
from pickrank.system.progress import log

BiasSetting = float | Literal["auto"]
# From a bias to the log-likelihood of where the picks were shown.
Likelihood = Callable[[float], float]

# An estimate uses at most this many lists, and about this many candidates.
_SAMPLE = SampleSize(30_000, 300_000)
# A log-likelihood that bends less than this leaves a standard error above 0.35.
_MIN_CURVATURE = 0.35**-2
# A likelihood-ratio test against no bias, at the 1% level.
_MIN_LOG_RATIO = 6.63 / 2


def resolve_bias(setting: BiasSetting, shards: Iterable[Lists]) -> PositionBias:
    """Turns the recipe's `position_bias` setting into a `PositionBias`.

    A number holds for every list. With "auto", the bias of the lists with propensities is
    estimated from the shards and logged. The others have none.
    """
    if setting != "auto":
        return PositionBias.everywhere(setting)
    served = Reservoir[Lists](_SAMPLE)
    for lists in shards:
        served.add(lists, np.flatnonzero(lists.offers_choice & lists.has_propensities))
    return PositionBias(with_propensities=_estimate(served.lists))


def _estimate(lists: Lists) -> float:
    """Estimates the lists' bias, or returns 0 if they do not show one reliably."""
    likelihood = _of_exploration(lists) if len(lists) else lambda _: 0.0
    bias, peak, curvature = _maximum(likelihood)
    is_above_zero = peak - likelihood(0) > _MIN_LOG_RATIO
    if is_above_zero and likelihood(MAX_BIAS) > peak - _MIN_LOG_RATIO:
        log.warning(
            f"position_bias: auto is 0: the estimate reached its bound of {MAX_BIAS}, "
            "as it does when a file lists the picks first"
        )
    elif curvature < _MIN_CURVATURE:
        log.info(
            "position_bias: auto is 0, as the lists cannot show it; that takes enough traffic "
            "with `explore`, or shuffled lists with their propensities"
        )
    elif not is_above_zero:
        log.info("position_bias: auto is 0, as the lists show no significant bias")
    else:
        error = curvature**-0.5
        log.info(f"position_bias: auto is {bias:.2f} (standard error {error:.2f})")
        return round(bias, 2)
    return 0.0


def _maximum(likelihood: Likelihood) -> tuple[float, float, float]:
    """Returns the maximum-likelihood bias, and the log-likelihood and its curvature there."""
    best = minimize_scalar(lambda b: -likelihood(b), bounds=(0, MAX_BIAS), options={"xatol": 0.01})
    bias = float(best.x)
    peak = -float(best.fun)
    # The curvature is minus the second derivative, here by central differences.
    step = 0.1
    curvature = (2 * peak - likelihood(bias - step) - likelihood(bias + step)) / step**2
    return bias, peak, curvature


def _of_exploration(lists: Lists) -> Likelihood:
    """Builds the log-likelihood of the bias from lists that were served with exploration.

    `explore` draws one candidate by its propensity, and moves it to the front. The others keep the
    ranker's order, in which propensities fall. So a candidate of rank r was shown first, or at r,
    or at r + 1 if one below it was drawn, each with a known chance. Given that it was picked, the
    chance of each position k is multiplied by k^−bias, and the candidate's own appeal cancels.
    A list whose propensities are all equal is taken as shuffled.
    """
    # A list does not fit that scheme if a propensity is missing, or rises after the second place.
    steps = np.diff(lists.propensities, prepend=np.inf)
    rises = (steps > 1e-9) & (lists.positions > 1)
    is_odd = np.logical_or.reduceat(rises | np.isnan(lists.propensities), lists.starts)
    # If many do not fit, the propensities come from another scheme, and the rest fit by chance.
    if is_odd.mean() > 0.05:
        return lambda bias: 0.0
    lists = lists.where(~is_odd)
    list_of = lists.list_of
    length = lists.lengths[list_of]

    # Sorting each list by falling propensity restores the ranker's order. These are all (C,).
    by_rank = np.lexsort((-lists.propensities, list_of))
    chances = lists.propensities[by_rank]
    shown_at = lists.positions[by_rank] + 1
    picked = lists.picked[by_rank]
    rank = lists.positions + 1

    # `above` and `below` are the chances that the drawn candidate ranked above or below this one.
    # The running sum covers all lists, so the earlier lists' part of it is taken off.
    total = np.bincount(list_of, chances)
    earlier_lists = (total.cumsum() - total)[list_of]
    above = chances.cumsum() - chances - earlier_lists
    below = (1 - above - chances).clip(0)

    is_uniform = np.isclose(chances, 1 / length)
    is_shuffled = np.logical_and.reduceat(is_uniform, lists.starts)[list_of]
    # The last rank of a list that `top_n` cut may have been drawn from any rank past the cut.
    rank_is_unknown = (rank == length) & (total[list_of] < 1 - 1e-6)
    moved = picked & ~is_shuffled & ~rank_is_unknown
    shuffled = picked & is_shuffled
    log_positions = np.log(shown_at[moved | shuffled]).sum()
    all_positions = np.arange(1.0, lists.lengths.max() + 1)

    def likelihood(bias: float) -> float:
        # A pick at position k adds log(k^−bias / seen), less a constant. `seen` sums k^−bias over
        # where it could have been shown: 1, r and r + 1 by their chances, or anywhere if shuffled.
        seen = chances + above * rank ** -float(bias) + below * (rank + 1.0) ** -bias
        seen_if_shuffled = (all_positions**-bias).cumsum()[length[shuffled] - 1]
        totals = np.log(seen[moved]).sum() + np.log(seen_if_shuffled).sum()
        return float(-bias * log_positions - totals)

    return likelihood
