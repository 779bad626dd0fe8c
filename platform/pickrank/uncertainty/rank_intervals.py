"""The range of ranks that a candidate takes over the samples."""

import numpy as np
from numpy.typing import NDArray

from pickrank.uncertainty.probabilities import SampledScores
from pickrank.uncertainty.sampling import uniform_points

# The share of the samples that an interval holds.
INTERVAL = 0.9


def rank_intervals(sampled: SampledScores, temperature: float, seed: int) -> NDArray[np.int64]:
    """Returns (L, N, 2) ranks from 1, between which lie 90% of a candidate's sampled ranks.

    Gumbel noise turns each sample's softmax into a whole order (the Plackett–Luce model), in
    which a candidate comes first as often as its probability says.
    """
    lists, samples, size = sampled.deviations.shape
    # Other Sobol dimensions than the fast sampler's, so that the two are independent.
    uniform = uniform_points(samples, 2 * size, seed)[:, size:]
    gumbel = -(-uniform.log()).log()
    logits = (sampled.scores[:, None] + sampled.deviations) / temperature
    # (L, S, N): the candidate at each rank, numbered through all the lists.
    at_rank = np.argsort(-(logits + gumbel).numpy())
    at_rank += size * np.arange(lists)[:, None, None]

    # up_to[c, r] counts the samples in which candidate c took one of the first r + 1 ranks.
    cells = at_rank * size + np.arange(size)
    counts = np.bincount(cells.ravel(), minlength=lists * size * size)
    up_to = counts.reshape(-1, size).cumsum(axis=1)
    tail = samples * (1 - INTERVAL) / 2
    low, high = (up_to <= tail).sum(axis=1), (up_to < samples - tail).sum(axis=1)

    # An interval also holds the rank that the reply gives, and equal scores share one.
    given = np.tile(np.arange(size), lists)
    tie_starts = np.flatnonzero(np.diff(sampled.scores.numpy(), prepend=np.inf))
    low = np.minimum.reduceat(np.minimum(low, given), tie_starts)
    high = np.maximum.reduceat(np.maximum(high, given), tie_starts)
    tie_sizes = np.diff(tie_starts, append=lists * size)
    intervals: NDArray[np.int64] = 1 + np.column_stack([low, high])
    return intervals.repeat(tie_sizes, axis=0).reshape(lists, size, 2)
