"""Estimating position bias from a log.

Picks crowd at the top of any good ranker's lists, so that alone shows no bias. Nor does an order
that varies with the user, the day or the version, since it varies with what people want. Only an
order that was drawn at random, with known chances, is an experiment.

The estimate assumes the position-based click model, in which a pick's chance is the candidate's
appeal times the chance k^−bias that its position k is seen. See Craswell et al. (2008), "An
Experimental Comparison of Click Position-Bias Models". Let a pick's shift be log k, less the mean
of that over the orders in which it could have been shown. Weighted by exp(bias × shift), shifts
average 0 whatever the appeal is, so the bias is where the sum of those weights is least.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import gammaln

from pickrank.data.dataset import Shard
from pickrank.data.lists import Lists
from pickrank.data.mapping import map_shards
from pickrank.data.position_bias import MAX_BIAS, PositionBias
from pickrank.system.progress import log

BiasSetting = float | Literal["auto"]
Floats = NDArray[np.float64]

_MOST_ERROR = 0.35
# A two-sided test against no bias at the 1% level, in standard errors.
_SIGNIFICANT = 2.58


def resolve_bias(setting: BiasSetting, shards: Sequence[Shard]) -> PositionBias:
    """Turns the recipe's `position_bias` setting into a `PositionBias`.

    A number holds for every list. With "auto", the bias of the lists with propensities is
    estimated from the shards and logged. The others have none.
    """
    if setting != "auto":
        return PositionBias.everywhere(setting)
    shifts = np.concatenate(list(map_shards(_shifts, shards)))
    return PositionBias(with_propensities=_estimate(shifts[np.abs(shifts) > 1e-9]))


def _estimate(shifts: Floats) -> float:
    """Returns the bias that the picks' shifts show, or 0 if they do not show one reliably."""
    best = minimize_scalar(lambda bias: np.exp(bias * shifts).sum(), bounds=(0, MAX_BIAS))
    bias = float(best.x)
    terms = np.exp(bias * shifts) * shifts
    # The sandwich estimate, as the sum is no likelihood.
    error = np.sqrt(terms @ terms) / (terms @ shifts) if len(shifts) else np.inf
    is_above_zero = -shifts.sum() > _SIGNIFICANT * np.sqrt(shifts @ shifts)
    if is_above_zero and bias > MAX_BIAS - 0.1:
        log.warning(
            f"position_bias: auto is 0: the estimate reached its bound of {MAX_BIAS}, "
            "as it does when a file lists the picks first"
        )
    elif error > _MOST_ERROR:
        log.info(
            "position_bias: auto is 0, as the lists cannot show it; that takes enough traffic "
            "with `explore`, or shuffled lists with their propensities"
        )
    elif not is_above_zero:
        log.info("position_bias: auto is 0, as the lists show no significant bias")
    else:
        log.info(f"position_bias: auto is {bias:.2f} (standard error {error:.2f})")
        return round(bias, 2)
    return 0.0


def _shifts(lists: Lists) -> Floats:
    """Returns each pick's shift, or NaN where the log does not say where else it could stand."""
    if not len(lists := lists.where(lists.offers_choice & lists.has_propensities)):
        return np.empty(0)
    means = lists.mean_log_positions.copy()
    says_none = np.logical_and.reduceat(np.isnan(means), lists.starts)
    if says_none.any():
        means[says_none[lists.list_of]] = _means_by_propensity(lists.where(says_none))
    return np.asarray((np.log1p(lists.positions) - means)[lists.picked])


def _means_by_propensity(lists: Lists) -> Floats:
    """Returns (C,) mean log positions, for the two schemes that propensities alone describe.

    A list whose propensities are all equal was shuffled. Or one candidate was drawn by its
    propensity and moved to the front, as release 0.1 explored. The others then keep the ranker's
    order, in which propensities fall, so a candidate of rank r was shown first, at r or at r + 1.
    """
    list_of, length = lists.list_of, lists.lengths[lists.list_of]
    # A list fits neither if a propensity is missing, or rises after the second place.
    rises = (np.diff(lists.propensities, prepend=np.inf) > 1e-9) & (lists.positions > 1)
    is_odd = np.logical_or.reduceat(rises | np.isnan(lists.propensities), lists.starts)
    # If many do not fit, the propensities come from another scheme, and the rest fit by chance.
    is_odd |= is_odd.mean() > 0.05

    # Sorting each list by falling propensity restores the ranker's order.
    by_rank = np.lexsort((-lists.propensities, list_of))
    chances, rank = np.nan_to_num(lists.propensities[by_rank]), lists.positions + 1
    # The chances that the drawn candidate ranked above or below this one. The running sum covers
    # all lists, so the earlier lists' part of it is taken off.
    total = np.bincount(list_of, chances)
    above = chances.cumsum() - chances - (total.cumsum() - total)[list_of]
    below = (1 - above - chances).clip(0)
    of_ranks = above * np.log(rank) + below * np.log(rank + 1)
    # The last rank of a list that `top_n` cut may have been drawn from any rank past the cut.
    of_ranks[(rank == length) & (total[list_of] < 1 - 1e-6)] = np.nan

    is_shuffled = np.logical_and.reduceat(np.isclose(chances, 1 / length), lists.starts)
    means = np.empty(len(rank))
    means[by_rank] = np.where(is_shuffled[list_of], gammaln(length + 1) / length, of_ranks)
    return np.where(is_odd[list_of], np.nan, means)
