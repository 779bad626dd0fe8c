"""Shortlists that hold the pick at a promised rate, by split conformal prediction.

A shortlist is the first result and every candidate whose probability reaches a threshold. That is
the least ambiguous set of Sadinle, Lei and Wasserman (2019), "Least Ambiguous Set-Valued
Classifiers with Bounded Error Levels". The threshold comes from held-out lists, as in Papadopoulos
et al. (2002), "Inductive Confidence Machines for Regression".

That alone lets easy requests pay for hard ones. So an unsure request's shortlist then grows until
its probabilities add up to what equally unsure lists needed, as in Romano, Sesia and Candès (2020),
"Classification with Valid and Adaptive Coverage".
"""

import math
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from pickrank.calibration.logistic import Floats
from pickrank.data.arrays import EMPTY, Array
from pickrank.data.columns import Indices

# Keeps a count such as 10 × (1 − 0.9) from rounding down to 0.
_EPSILON = 1e-9
# Slack for float32 rounding, so that a list that equals a calibration list is held.
_SLACK = 1e-5
# A pick with less probability was not among the retrieved candidates.
_WITHHELD = 1e-12
# Coverage is made to hold for the least confident fifth of requests, and for these parts of that.
_HARD_PARTS = (1, 4, 20)


class Shortlists(BaseModel):
    """What the calibration lists needed, which gives the shortlists for any coverage."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    # (n,) sorted: the highest threshold at which each list's shortlist would hold a pick.
    conformity: Array = EMPTY
    # Of the least confident fifth, least confident first: that, and the probability of all that
    # beat the pick.
    confidence: Array = EMPTY
    before_pick: Array = EMPTY

    @classmethod
    def fit(cls, conformity: Floats, confidence: Floats, before_pick: Floats) -> Self:
        hard = confidence.argsort(kind="stable")[: len(confidence) // 5]
        return cls(
            conformity=Array(np.sort(conformity)),
            confidence=Array(confidence[hard]),
            before_pick=Array(before_pick[hard]),
        )

    def sizes(
        self, probabilities: Floats, before: Floats, list_of: Indices, coverage: float
    ) -> Indices:
        """Returns the (L,) sizes. `before` is (C,): the probability of all that beat each one."""
        confidence = np.maximum.reduceat(
            probabilities, np.flatnonzero(np.diff(list_of, prepend=-1))
        )
        wanted = np.zeros(len(confidence))
        for count in (len(self.confidence) // part for part in _HARD_PARTS):
            if misses := min(_allowed_misses(count, coverage), count):
                is_as_hard = confidence <= self.confidence.values[count - 1] * (1 + _SLACK)
                enough = np.partition(self.before_pick.values[:count], -misses)[-misses]
                wanted[is_as_hard] = np.maximum(wanted[is_as_hard], enough * (1 + _SLACK))
        is_held = (probabilities >= self._threshold(coverage)) | (before <= wanted[list_of])
        return np.bincount(list_of, is_held).astype(np.int64)

    def note(self, coverage: float, is_retrieved: bool = False) -> str | None:
        """Returns why every candidate makes the shortlist, if that is so."""
        found = (
            (self.conformity.values > _WITHHELD).mean()
            if is_retrieved and len(self.conformity)
            else 1
        )
        if found < coverage:
            return f"only {found:.0%} of the lists have a retrieved pick, so none covers more"
        if _allowed_misses(lists := len(self.conformity), coverage):
            return None
        needed = math.ceil((1 - _EPSILON) / (1 - coverage)) - 1
        return (
            f"coverage {coverage} needs {needed:,} calibration lists and this model had "
            f"{lists:,}, so the shortlist holds every candidate"
        )

    def _threshold(self, coverage: float) -> float:
        if not (misses := _allowed_misses(lists := len(self.conformity), coverage)):
            return 0.0
        return float(self.conformity.values[min(misses, lists) - 1]) * (1 - _SLACK) if lists else 1


def _allowed_misses(lists: int, coverage: float) -> int:
    """Returns how many of so many calibration lists and one new list may miss their pick."""
    return math.floor((lists + 1) * (1 - coverage) + _EPSILON)
