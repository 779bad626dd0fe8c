"""From sampled scores to probabilities."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.columns import Indices
from pickrank.nn.frozen_head import Singles

Probabilities = NDArray[np.float64]


@dataclass(frozen=True)
class SampledScores:
    """S samples of the scores of L lists that each have N candidates, best first.

    There are K ≤ N columns of samples. Equal candidates share a column, and so may those that are
    too far behind to matter. The work on samples then grows with K, and not with N.

    Attributes:
        members: (L, N) where the candidates stand in their batch.
        scores: (L, N), falling along each list.
        deviations: (L, K, S) each sample's distance from the scores. They average to 0.
        columns: (L, N) each candidate's column. Every column has at least one.
        score_stds: (L, N) each score's spread.
        query_stds: (L,) the RMS spread of a coordinate of the query, at a noise scale of 1.
    """

    members: Indices
    scores: Singles
    deviations: Singles
    columns: Indices
    score_stds: Singles
    query_stds: Singles

    def without_noise(self) -> Self:
        """Returns one sample at the scores themselves, which gives a plain softmax."""
        return replace(self, deviations=np.zeros_like(self.deviations[..., :1]))

    @property
    def has_leader(self) -> NDArray[np.bool_]:
        """(L,) whether one candidate is ahead of at least one other, and level with none."""
        return np.asarray((self.scores[:, :1] > self.scores[:, 1:2]).any(axis=1))

    def log_mean_softmax(self, temperature: float) -> NDArray[np.float64]:
        """Returns the (L, N) log of the softmax's mean over the samples."""
        lists, width, _ = self.deviations.shape
        logits = (self.scores - self.scores[:, :1]).astype(np.float64) / temperature
        # The candidates of a column move together, so in each sample they count as one.
        cells = self.columns + width * np.arange(lists)[:, None]
        of_columns = np.full(lists * width, -np.inf)
        np.logaddexp.at(of_columns, cells.ravel(), logits.ravel())
        logs = self.deviations * np.float32(1 / temperature)
        logs += of_columns.astype(np.float32).reshape(lists, width, 1)
        logs -= _log_mean_exp(logs, axis=1) + np.float32(np.log(width))
        return np.asarray(logits + (_log_mean_exp(logs, axis=2).ravel() - of_columns)[cells])

    def probabilities(self, temperature: float) -> Probabilities:
        """Returns the (L, N) mean softmax, which falls with the score and sums to 1."""
        means, scores = np.exp(self.log_mean_softmax(temperature)), self.scores
        # A wide spread can lift a candidate just past a better-scored one. Pooling the two keeps
        # one order for the whole reply. Equal scores are pooled too.
        is_out_of_order = (means[:, 1:] > means[:, :-1]) | (scores[:, 1:] == scores[:, :-1])
        for row in is_out_of_order.any(axis=1).nonzero()[0]:
            means[row] = _pooled(means[row], scores[row])
        probabilities: Probabilities = means / means.sum(axis=1, keepdims=True)
        return probabilities


def _log_mean_exp(logs: Singles, axis: int) -> Singles:
    largest = logs.max(axis, keepdims=True)
    # Anything less would give a denormal number, which is slow.
    shifted = np.maximum(logs - largest, -80)
    sums = np.exp(shifted, out=shifted).sum(axis, keepdims=True)
    return np.asarray(largest + np.log(sums / logs.shape[axis]))


def _pooled(means: Probabilities, scores: Singles) -> Probabilities:
    """Returns the (N,) values nearest to the means that fall with the scores, and tie with them.

    This is isotonic regression, by pooling adjacent violators. SciPy's takes longer to import
    than a model takes to load.
    """
    run_of = np.append(0, scores[1:] != scores[:-1]).cumsum()
    while True:
        pooled: Probabilities = np.bincount(run_of, means) / np.bincount(run_of)
        falls = pooled[1:] <= pooled[:-1]
        if falls.all():
            return np.asarray(pooled[run_of])
        run_of = np.append(0, falls).cumsum()[run_of]
