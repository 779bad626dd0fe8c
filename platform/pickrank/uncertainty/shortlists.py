"""Shortlists that hold the pick at a promised rate, by split conformal prediction.

A shortlist is the first result and every candidate whose probability reaches a threshold. That is
the least ambiguous set of Sadinle, Lei and Wasserman (2019), "Least Ambiguous Set-Valued
Classifiers with Bounded Error Levels". The threshold comes from held-out lists, as in Papadopoulos
et al. (2002), "Inductive Confidence Machines for Regression".
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pickrank.data.columns import Indices
from pickrank.uncertainty.probabilities import Probabilities

# Keeps a count such as 10 × (1 − 0.9) from rounding down to 0.
_EPSILON = 1e-9
# Slack for float32 rounding, so that a list that equals a calibration list is held.
_SLACK = 1e-5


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
        if self._allowed_misses(coverage):
            return None
        needed = math.ceil((1 - _EPSILON) / (1 - coverage)) - 1
        return (
            f"coverage {coverage} needs {needed:,} calibration lists and this model had "
            f"{len(self):,}, so the shortlist holds every candidate"
        )

    def _allowed_misses(self, coverage: float) -> int:
        """Returns how many of the n calibration lists and one new list may miss their pick."""
        return math.floor((len(self) + 1) * (1 - coverage) + _EPSILON)

    def _threshold(self, coverage: float) -> float:
        misses = self._allowed_misses(coverage)
        if not misses:
            return 0.0
        if not len(self):
            return 1.0
        return float(self.conformity[min(misses, len(self)) - 1]) * (1 - _SLACK)


UNCALIBRATED = Shortlister.of([])
