"""From sampled scores to probabilities."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from torch import Tensor

Probabilities = NDArray[np.float64]


@dataclass(frozen=True)
class SampledScores:
    """S samples of the scores of L lists that each have N candidates, best first.

    Attributes:
        members: (L, N) where the candidates stand in their batch.
        scores: (L, N), falling along each list.
        deviations: (L, S, N) each sample's distance from the scores. They average to 0.
        query_stds: (L,) the RMS spread of a coordinate of the query, at a noise scale of 1.
    """

    members: Tensor
    scores: Tensor
    deviations: Tensor
    query_stds: Tensor

    def without_noise(self) -> Self:
        """Returns one sample at the scores themselves, which gives a plain softmax."""
        return replace(self, deviations=torch.zeros_like(self.scores[:, None]))

    @property
    def score_stds(self) -> Tensor:
        """(L, N) each score's spread over the samples."""
        return self.deviations.square().mean(dim=1).sqrt()

    @property
    def has_leader(self) -> NDArray[np.bool_]:
        """(L,) whether one candidate is ahead of at least one other, and level with none."""
        return (self.scores[:, :1] > self.scores[:, 1:2]).any(dim=1).numpy()

    def log_mean_softmax(self, temperature: float) -> Tensor:
        """Returns the (L, N) log of the softmax's mean over the samples."""
        gaps = self.scores - self.scores[:, :1]
        logits = (gaps[:, None] + self.deviations) / temperature
        samples = self.deviations.shape[1]
        return logits.log_softmax(dim=2).logsumexp(dim=1) - math.log(samples)

    def probabilities(self, temperature: float) -> Probabilities:
        """Returns the (L, N) mean softmax, which falls with the score and sums to 1."""
        means = self.log_mean_softmax(temperature).double().exp().numpy()
        scores = self.scores.numpy()
        # A wide spread can lift a candidate just past a better-scored one. Pooling the two keeps
        # one order for the whole reply. Equal scores are pooled too.
        is_out_of_order = (np.diff(means) > 0) | (np.diff(scores) == 0)
        for row in np.flatnonzero(is_out_of_order.any(axis=1)):
            means[row] = _pooled(means[row], scores[row])
        probabilities: Probabilities = means / means.sum(axis=1, keepdims=True)
        return probabilities


def _pooled(means: Probabilities, scores: NDArray[np.float32]) -> Probabilities:
    """Returns the (N,) values nearest to the means that fall with the scores, and tie with them."""
    _, tie_of, sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    tie_means = np.bincount(tie_of, means) / sizes
    falling: Probabilities = isotonic_regression(tie_means, weights=sizes, increasing=False).x
    return falling[tie_of]
