"""The range of ranks that a candidate takes over the samples."""

import numpy as np
from numpy.typing import NDArray

from pickrank.nn.frozen_head import Singles
from pickrank.system.pacing import paced
from pickrank.uncertainty.probabilities import SampledScores
from pickrank.uncertainty.sobol import gumbel_points

# The share of the samples that an interval holds.
INTERVAL = 0.9
_SCORES_AT_A_TIME = 2**17


def rank_intervals(sampled: SampledScores, temperature: float, seed: int) -> NDArray[np.int64]:
    """Returns (L, N, 2) ranks from 1, between which lie 90% of a candidate's sampled ranks.

    Gumbel noise turns each sample's softmax into a whole order (the Plackett–Luce model), in
    which a candidate comes first as often as its probability says.
    """
    (lists, size), samples = sampled.scores.shape, sampled.deviations.shape[2]
    noise, counts = gumbel_points(samples, size, seed), np.zeros(lists * size * size, np.int32)
    gaps, rows = (sampled.scores[:, :1] - sampled.scores)[..., None], np.arange(lists)[:, None]
    step = max(_SCORES_AT_A_TIME // size, 1)
    for start in paced(range(0, samples, step)):
        some = slice(start, start + step)
        costs = (gaps - sampled.deviations[..., some][rows, sampled.columns]) / np.float32(
            temperature
        )
        # (L, S, N): the candidate at each rank, and then the cell of that candidate and rank.
        cells = _order(np.subtract(costs.mT, noise[some], order="C")) * np.int64(size)
        cells += np.arange(size) + size * size * rows[..., None]
        np.add.at(counts, cells.ravel(), np.int32(1))

    # up_to[c, r] counts the samples in which candidate c took one of the first r + 1 ranks.
    up_to = counts.reshape(-1, size).cumsum(axis=1, dtype=np.int32)
    tail = samples * (1 - INTERVAL) / 2
    low, high = (up_to > tail).argmax(axis=1), (up_to >= samples - tail).argmax(axis=1)

    # An interval also holds the rank that the reply gives, and equal scores share one.
    given = np.arange(lists * size) % size
    opens_tie = np.ones((lists, size), bool)
    opens_tie[:, 1:] = sampled.scores[:, 1:] != sampled.scores[:, :-1]
    tie_starts = opens_tie.ravel().nonzero()[0]
    low = np.minimum.reduceat(np.minimum(low, given), tie_starts)
    high = np.maximum.reduceat(np.maximum(high, given), tie_starts)
    intervals: NDArray[np.int64] = 1 + np.array([low, high]).T
    return np.asarray(intervals[opens_tie.cumsum() - 1]).reshape(lists, size, 2)


def _order(costs: Singles) -> NDArray[np.integer]:
    """Returns `argsort` along the last axis, and overwrites the costs.

    Sorting is several times as fast as that. So each index takes the place of its cost's last
    bits, which are far below the noise.
    """
    size = costs.shape[-1]
    if size > 256:
        return costs.argsort()
    bits = costs.view(np.int32)
    bits &= -256
    bits |= np.arange(size, dtype=np.int32)
    costs.sort()
    return bits & 255
