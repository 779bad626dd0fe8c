"""Shortlists that hold the pick at a promised rate, by split conformal prediction.

A shortlist is the first result and every candidate whose probability reaches a threshold. That is
the least ambiguous set of Sadinle, Lei and Wasserman (2019), "Least Ambiguous Set-Valued
Classifiers with Bounded Error Levels". The threshold comes from held-out lists, as in Papadopoulos
et al. (2002), "Inductive Confidence Machines for Regression".

That alone lets easy requests pay for hard ones, so `HardLists` then lengthens the least sure.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from pickrank.data.arrays import Array
from pickrank.data.columns import Indices
from pickrank.uncertainty.probabilities import Probabilities

# Keeps a count such as 10 × (1 − 0.9) from rounding down to 0.
_EPSILON = 1e-9
# Slack for float32 rounding, so that a list that equals a calibration list is held.
_SLACK = 1e-5
# Coverage is made to hold for the least confident fifth of requests, and so on.
_HARD_SHARES = (0.2, 0.05, 0.01)


@dataclass(frozen=True)
class Shortlister:
    """Chooses a shortlist's threshold for any coverage.

    `conformity` is (n,) and sorted. For each calibration list, it has the highest threshold at
    which that list's shortlist would hold a pick.
    """

    conformity: Tensor

    @classmethod
    def of(cls, conformity: ArrayLike) -> Self:
        return cls(torch.from_numpy(np.sort(np.asarray(conformity, np.float64))))

    def __len__(self) -> int:
        return len(self.conformity)

    def sizes(self, probabilities: Probabilities, list_of: Indices, coverage: float) -> Indices:
        """Returns the (L,) shortlists' sizes, given the (C,) probabilities of packed lists."""
        is_held = probabilities >= self._threshold(coverage)
        return np.bincount(list_of, is_held).astype(np.int64).clip(min=1)

    def note(self, coverage: float) -> str | None:
        """Returns why every candidate makes the shortlist, if the calibration lists are too few."""
        if _allowed_misses(len(self), coverage):
            return None
        needed = math.ceil((1 - _EPSILON) / (1 - coverage)) - 1
        return (
            f"coverage {coverage} needs {needed:,} calibration lists and this model had "
            f"{len(self):,}, so the shortlist holds every candidate"
        )

    def _threshold(self, coverage: float) -> float:
        misses = _allowed_misses(len(self), coverage)
        if not misses:
            return 0.0
        if not len(self):
            return 1.0
        return float(self.conformity[min(misses, len(self)) - 1]) * (1 - _SLACK)


UNCALIBRATED = Shortlister.of([])


class HardLists(BaseModel):
    """The least confident calibration lists, which say how long such lists' shortlists must be.

    Such a shortlist grows until its probabilities add up to a threshold, as in Romano, Sesia and
    Candès (2020), "Classification with Valid and Adaptive Coverage".
    """

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    # How many calibration lists there were in all.
    lists: int
    # (m,) each, least confident first. The second is the probability of all that beat the pick.
    confidence: Array
    before_pick: Array

    @classmethod
    def fit(cls, confidence: Probabilities, before_pick: Probabilities) -> Self:
        kept = confidence.argsort(kind="stable")[: int(len(confidence) * max(_HARD_SHARES))]
        return cls(
            lists=len(confidence),
            confidence=Array(confidence[kept]),
            before_pick=Array(before_pick[kept]),
        )

    def sizes(
        self, confidence: Probabilities, before: Probabilities, list_of: Indices, coverage: float
    ) -> Indices:
        """Returns the (L,) least sizes. before: (C,) the probability of all that beat each one."""
        wanted = np.zeros(len(confidence))
        for share in _HARD_SHARES:
            count = int(self.lists * share)
            if misses := min(_allowed_misses(count, coverage), count):
                is_as_hard = confidence <= self.confidence.values[count - 1] * (1 + _SLACK)
                enough = np.partition(self.before_pick.values[:count], -misses)[-misses]
                wanted[is_as_hard] = np.maximum(wanted[is_as_hard], enough * (1 + _SLACK))
        return np.bincount(list_of, before <= wanted[list_of]).astype(np.int64)


def _allowed_misses(lists: int, coverage: float) -> int:
    """Returns how many of so many calibration lists and one new list may miss their pick."""
    return math.floor((lists + 1) * (1 - coverage) + _EPSILON)
