"""Judging a challenger by live traffic, with intervals that hold however often one looks.

A user's requests are alike, so the variance of a rate is taken over users, by the delta method of
Deng, Knoblich and Lu (2018). The interval is the normal mixture of Robbins (1970), as Johari et al.
(2017) use it in "Peeking at A/B Tests".
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln

from pickrank.schema.results import Comparison, Lift, Side

Floats = NDArray[np.float64]

_RISK = 0.05
# The size of the lifts that are found soonest.
_USUAL_LIFT = 0.1
# A challenger that cannot gain this much is not worth its traffic.
_LEAST_GAIN = 0.01
# With fewer users who picked, on either side, the normal law is not to be trusted.
_FEWEST_PICKERS = 30
# The split is called wrong once another share explains it this much better.
_SPLIT_ODDS = 1_000


class Users(NamedTuple):
    """One side's U users: each one's requests, picks, and the value of those."""

    requests: Floats
    picks: Floats
    values: Floats


def compared(champion: Users, challenger: Users, share: float, days: float) -> Comparison:
    """`share` is the challenger's as it was set, and `days` how long the two have served."""
    sides = champion, challenger
    picks, error = _lift(*((each.picks, each.requests) for each in sides))
    value, _ = _lift(*((each.values, each.requests) for each in sides))
    counts = [len(each.requests) for each in sides]
    is_as_set = _is_as_set(counts[1], counts[0], share)
    verdict, wait = "wait", None
    if not is_as_set:
        reason = (
            f"the challenger has {counts[1] / sum(counts):.1%} of the users and not {share:.1%}, "
            "so one side loses requests or impressions; mend that first"
        )
    elif not picks:
        fewest = min(int((each.picks > 0).sum()) for each in sides)
        reason = f"each side needs {_FEWEST_PICKERS} users with a pick, and one has {fewest}"
        wait = days * (_FEWEST_PICKERS / fewest - 1) if fewest else None
    elif value and value["interval"][1] < 0:
        verdict, reason = "drop", "the challenger's picks are worth less"
    elif picks["interval"][0] > 0:
        verdict, reason = "promote", "the challenger gets more picks"
    elif picks["interval"][1] < _LEAST_GAIN and not (value and value["interval"][0] > 0):
        is_worse = picks["interval"][1] < 0
        verdict = "drop"
        reason = "the challenger " + (
            "gets fewer picks" if is_worse else f"cannot gain {_LEAST_GAIN:.0%}"
        )
    elif picks["interval"][1] < _LEAST_GAIN:
        verdict, reason = "promote", "the challenger's picks are no more, but are worth more"
    else:
        reason = "either could still be the better"
        wait = days * (_growth_needed(math.log1p(picks["lift"]), error) - 1)
    return Comparison(
        champion=_side(champion),
        challenger=_side(challenger),
        days=days,
        picks=picks,
        value=value,
        split={"set": share, "observed": counts[1] / max(sum(counts), 1), "is_as_set": is_as_set},
        verdict=verdict,
        reason=reason,
        wait_days=wait,
    )


def _side(users: Users) -> Side:
    requests, picks, value = (float(each.sum()) for each in users)
    return Side(users=len(users.requests), requests=int(requests), picks=int(picks), value=value)


def _lift(*sides: tuple[Floats, Floats]) -> tuple[Lift | None, float]:
    """Returns the second side's lift in an amount for each request, and its log's error."""
    if any((amounts > 0).sum() < _FEWEST_PICKERS for amounts, _ in sides):
        return None, math.inf
    rates = [amounts.sum() / requests.sum() for amounts, requests in sides]
    shares = [amounts / amounts.sum() - requests / requests.sum() for amounts, requests in sides]
    error = max(math.sqrt(sum(each @ each for each in shares)), 1e-6)
    centre, reach = math.log(rates[1] / rates[0]), _reach(error)
    interval = [math.expm1(centre - reach), math.expm1(centre + reach)]
    return Lift(lift=math.expm1(centre), interval=interval), error


def _reach(error: float) -> float:
    ratio = 1 + (_USUAL_LIFT / error) ** 2
    return error * math.sqrt(ratio / (ratio - 1) * math.log(ratio / _RISK**2))


def _growth_needed(effect: float, error: float) -> float:
    """Returns by what factor the users must grow for a verdict, if the lift stays as it is."""
    distance = max(effect, math.log1p(_LEAST_GAIN) - effect)
    factors = np.geomspace(1.05, 10_000, 200).tolist()
    enough = (factor for factor in factors if _reach(error / math.sqrt(factor)) < distance)
    return float(next(enough, factors[-1]))


def _is_as_set(challengers: int, champions: int, share: float) -> bool:
    """A mixture of likelihood ratios, which is as valid at every look as the intervals are."""
    if not 0 < share < 1:
        return True
    as_set = challengers * math.log(share) + champions * math.log1p(-share)
    prior = 100 * share, 100 * (1 - share)
    otherwise = betaln(challengers + prior[0], champions + prior[1]) - betaln(*prior)
    return bool(otherwise - as_set < math.log(_SPLIT_ODDS))
