"""From sampled scores to probabilities, rank intervals and shortlists."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from scipy.optimize import isotonic_regression
from torch import Tensor

from pickrank.uncertainty.confidence import ConfidenceModel
from pickrank.uncertainty.sampling import SamplerName, uniform_points

INTERVAL = 0.9
LOG_TEMPERATURE_RANGE = (-5, 9)

Probabilities = NDArray[np.float64]


class Calibration(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    temperature: float = Field(1.0, gt=0)
    noise_scale: float = Field(0.25, gt=0)
    sampler: SamplerName = "fast"
    # The mean total variation between the two samplers' probabilities, where it was measured.
    sampler_distance: float | None = None
    confidence: ConfidenceModel | None = None
    # For the plain softmax, with no sampling, that `evaluate` puts beside the model.
    softmax_temperature: float = Field(1.0, gt=0)
    # The head has learned since. Such a bundle is never stored.
    is_stale: bool = Field(False, exclude=True)


@dataclass(frozen=True)
class SampledScores:
    """One list, best first. scores: (N,). deviations: (S, N), each sample's distance from them."""

    scores: Tensor
    deviations: Tensor

    def log_mean_softmax(self, temperature: float) -> Tensor:
        """(N,) the log of the softmax's mean over the samples."""
        logits = (self.scores - self.scores[0] + self.deviations) / temperature
        return logits.log_softmax(dim=1).logsumexp(dim=0) - math.log(len(logits))

    def probabilities(self, temperature: float) -> Probabilities:
        """(N,) the softmax, averaged over the samples. They fall with the score, and sum to 1."""
        mean = self.log_mean_softmax(temperature).double().exp().numpy()
        # A wide spread can lift a candidate just past a better-scored one. Pooling the two keeps
        # one order for the whole reply. Equal scores are pooled too.
        tie_of = self.scores.unique_consecutive(return_inverse=True)[1].numpy()
        sizes = np.bincount(tie_of)
        pooled = isotonic_regression(
            np.bincount(tie_of, mean) / sizes, weights=sizes, increasing=False
        )
        probabilities: Probabilities = pooled.x[tie_of] / (pooled.x @ sizes)
        return probabilities

    def rank_intervals(self, temperature: float, seed: int) -> NDArray[np.int64]:
        """(N, 2) ranks from 1, holding 90% of each candidate's sampled ranks.

        Gumbel noise turns each sample's softmax into a whole order (Plackett–Luce), in which a
        candidate comes first as often as its probability says.
        """
        count, size = self.deviations.shape
        # Other Sobol dimensions than the fast sampler's, so that the two are independent.
        gumbel = uniform_points(count, 2 * size, seed)[:, size:].log().neg_().log_()
        order = np.argsort((gumbel - (self.scores + self.deviations) / temperature).numpy())
        # below[c, r]: in how many samples candidate c took one of the first r + 1 ranks.
        cells = (order * size + np.arange(size)).ravel()
        below = np.bincount(cells, minlength=size * size).reshape(size, size).cumsum(axis=1)
        tail = count * (1 - INTERVAL) / 2
        # An interval also holds the rank that the reply gives, and equal scores share one.
        first = np.flatnonzero(np.diff(self.scores.numpy(), prepend=np.inf))
        sizes = np.diff(first, append=size)
        low = np.minimum(np.minimum.reduceat((below <= tail).sum(axis=1), first), first)
        high = np.maximum.reduceat((below < count - tail).sum(axis=1), first)
        return np.stack([low + 1, np.maximum(high + 1, first + sizes)], 1).repeat(sizes, axis=0)


def conformity(probabilities: Probabilities, picked: NDArray[np.bool_]) -> float:
    """The highest threshold at which the shortlist holds a pick. Both are (N,), best first.

    The first result is always on the shortlist, so a pick there is held at any threshold.
    """
    return 1.0 if picked[0] else float(probabilities[picked].max())


@dataclass(frozen=True)
class Shortlister:
    """Split conformal prediction. conformity: (n,) sorted, one for each calibration list."""

    conformity: Tensor

    @classmethod
    def of(cls, conformities: Iterable[float]) -> Self:
        return cls(torch.tensor(sorted(conformities), dtype=torch.float64))

    def size(self, probabilities: Probabilities, coverage: float) -> tuple[int, str | None]:
        """How many of the best candidates make the shortlist, and a note if it must be all."""
        lists = len(self.conformity)
        misses = math.floor((lists + 1) * (1 - coverage) + 1e-9)
        if misses < 1:
            needed = math.ceil((1 - 1e-9) / (1 - coverage)) - 1
            return len(probabilities), (
                f"coverage {coverage} needs {needed:,} calibration lists and this model had "
                f"{lists:,}, so the shortlist holds every candidate"
            )
        # The slack is for float32 rounding, so that a list like a calibration list is held.
        threshold = float(self.conformity[min(misses, lists) - 1]) * (1 - 1e-5) if lists else 1.0
        return max(1, int((probabilities >= threshold).sum())), None
