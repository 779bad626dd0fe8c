"""The promised precision: how sure the model must be of a request before it answers alone.

The threshold is chosen by fixed-sequence testing, from Angelopoulos et al. (2021), "Learn then
Test: Calibrating Predictive Algorithms to Achieve Risk Control". It walks down from the surest
calibration lists, and stops when an exact binomial test no longer shows the target.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.calibration.logistic import Floats
from pickrank.calibration.wilson import wilson_interval
from pickrank.data.arrays import EMPTY, Array
from pickrank.data.hashing import Hashes

# A promise may be false for this share of training runs.
RISK = 0.1
# The level of each test is half that, since lists whose heads share data are not quite independent.
_LEVEL = RISK / 2
# The sureness of a request that is handed over whatever its confidence.
NEVER = -1.0
# The factors by which the data is imagined to grow.
_GROWTH = np.geomspace(1.25, 10_000, 50)


class Threshold(NamedTuple):
    """The least sureness to answer at, or None if the calibration lists cannot show the target."""

    sureness: float | None
    # Then about how many more lists would show it. None if the model is not right that often.
    more_lists: int | None = None
    # What the run's own test reached instead, if that is why.
    tested: float | None = None


class Promise(BaseModel):
    """The sureness and the outcome of n calibration lists, which give any target its threshold."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True)

    # (n,) each, surest first. Lists that would never be answered are left out.
    sureness: Array
    correct: Array
    # How many lists say as much as one independent list does.
    design_effect: float = 1.0
    # The size of the data that the calibration lists came from.
    source_lists: int = 0
    # The same two columns of the run's test lists. They set no threshold, but may veto one.
    tested_sureness: Array = EMPTY
    tested_correct: Array = EMPTY

    @classmethod
    def fit(
        cls,
        sureness: Floats,
        correct: Floats,
        clusterings: Iterable[Hashes] = (),
        source_lists: int = 0,
    ) -> Self:
        """All arrays are (n,). Lists with one key in a clustering may not be independent."""
        kept = np.argsort(-sureness, kind="stable")[: int((sureness > NEVER).sum())]
        errors = (correct - sureness)[kept]
        return cls(
            sureness=Array(sureness[kept]),
            correct=Array(correct[kept].astype(np.float32)),
            design_effect=max([1.0, *(design_effect(errors, keys[kept]) for keys in clusterings)]),
            source_lists=source_lists or len(sureness),
        )

    def with_test(self, sureness: Floats, correct: Floats) -> Self:
        tested = {"tested_sureness": Array(sureness), "tested_correct": Array(correct)}
        return self.model_copy(update=tested)

    # Clients ask for the same few targets again and again, and a promise is small enough to keep.
    @lru_cache(64)  # noqa: B019
    def threshold(self, precision: float) -> Threshold:
        sureness = self.sureness.values
        if not len(sureness):
            return Threshold(None, self._more_lists(precision, np.ones(1), np.ones(1)))
        # A threshold cannot part equal lists, so only the last of each run of them is tried.
        lasts = np.flatnonzero(np.diff(sureness, append=NEVER))
        answered = (lasts + 1) / self.design_effect
        right = self.correct.values.cumsum(dtype=np.float64)[lasts] / self.design_effect
        expected = sureness.cumsum()[lasts] / self.design_effect

        # The few surest lists can show nothing, so the walk starts where the model itself expects
        # the clearest evidence. That reads no outcome, so the test stays valid.
        start = int(((expected - precision * answered) / np.sqrt(answered)).argmax())
        start = max(start, int(answered[:-1].searchsorted(_fewest_lists(precision))))
        is_shown = _p_values(right[start:], answered[start:], precision) <= _LEVEL
        if steps := int(np.append(is_shown, False).argmin()):
            return self._tested(float(sureness[lasts[start + steps - 1]]), precision)
        # A few lucky lists would promise too much, so the outcomes count only half here.
        return Threshold(None, self._more_lists(precision, (right + expected) / 2, answered))

    def _tested(self, least: float, precision: float) -> Threshold:
        correct = self.tested_correct.values[self.tested_sureness.values >= least]
        if len(correct):
            rate = float(correct.mean())
            if precision > wilson_interval(rate, len(correct) / self.design_effect)[1]:
                return Threshold(None, tested=rate)
        return Threshold(least)

    def _more_lists(self, precision: float, right: Floats, answered: Floats) -> int | None:
        clearest = ((right - precision * answered) / np.sqrt(answered)).argmax()
        grown = _GROWTH * right[clearest], _GROWTH * answered[clearest]
        is_enough = _p_values(*grown, precision) <= _LEVEL
        if not is_enough.any():
            return None
        more = (_GROWTH[is_enough.argmax()] - 1) * max(self.source_lists, 1)
        return math.ceil(float(f"{more:.2g}"))


def design_effect(errors: Floats, keys: Hashes) -> float:
    """Returns how much likeness within clusters raises the variance of the (n,) errors' mean.

    It is m if each list has m copies, and about 1 if the lists are independent. See Kish (1965),
    "Survey Sampling".
    """
    by_cluster = np.bincount(np.unique(keys, return_inverse=True)[1], errors)
    return float(by_cluster @ by_cluster / (errors @ errors)) if errors.any() else 1.0


def _p_values(right: Floats, answered: Floats, precision: float) -> NDArray[np.float64]:
    """Returns the binomial chance of so many right answers or more, at that true precision."""
    from scipy.special import betainc  # Slow to import, and only a decision needs it.

    return np.asarray(betainc(right, answered - right + 1, precision))


def _fewest_lists(precision: float) -> float:
    """Returns how many lists it takes to show a precision, if every one is right."""
    return math.log(_LEVEL) / math.log(precision)
