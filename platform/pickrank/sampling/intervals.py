"""The ranges that a candidate's rank and its probability take over the draws."""

import numpy as np
from numpy.typing import NDArray

from pickrank.data.columns import Indices
from pickrank.nn.frozen_heads import Singles
from pickrank.system.pacing import paced

# The share of the draws that an interval holds.
INTERVAL = 0.9
_SCORES_AT_A_TIME = 2**17


def drawn_ranks(drawn: Singles) -> NDArray[np.int32]:
    """Returns each candidate's (L, N, S) rank from 1, in each of S draws of the scores."""
    ranks, size = np.empty(drawn.shape, np.int32), drawn.shape[1]
    step = max(_SCORES_AT_A_TIME // size, 1)
    for start in paced(range(0, drawn.shape[2], step)):
        some = slice(start, start + step)
        order = np.negative(drawn[..., some].mT, order="C").argsort()
        np.put_along_axis(ranks[..., some].mT, order, np.arange(1, size + 1, dtype=np.int32), 2)
    return ranks


def rank_intervals(ranks: NDArray[np.int32], scores: Singles) -> Indices:
    """Returns (L, N, 2) ranks between which lie 90% of the drawn ones. `scores` fall along a list.

    An interval also holds the rank that the reply gives, and equal scores share one.
    """
    low, high = _ends(ranks)
    given = np.arange(1, scores.shape[1] + 1)
    opens_tie = np.ones(scores.shape, bool)
    opens_tie[:, 1:] = scores[:, 1:] != scores[:, :-1]
    tie_starts = np.flatnonzero(opens_tie)
    low = np.minimum.reduceat(np.minimum(low, given).ravel(), tie_starts)
    high = np.maximum.reduceat(np.maximum(high, given).ravel(), tie_starts)
    intervals: Indices = np.column_stack([low, high])[opens_tie.cumsum() - 1]
    return intervals.reshape(*scores.shape, 2)


def probability_intervals(
    probabilities: NDArray[np.float64], deviations: Singles
) -> NDArray[np.float64]:
    """Returns (L, N, 2) ranges that hold (L, N) probabilities, and 90% of their draws.

    `deviations` are (L, N, S) changes of the log-odds.
    """
    logs = deviations + np.log(probabilities.clip(1e-300)).astype(np.float32)[..., None]
    logs -= logs.max(axis=1, keepdims=True)
    # Anything less would give a denormal number, which is slow.
    weights = np.exp(np.maximum(logs, -60, out=logs), out=logs)
    # Retrieval may have left some of the chance to other items.
    weights *= probabilities.sum(axis=1)[:, None, None] / weights.sum(axis=1, keepdims=True)
    low, high = _ends(weights)
    return np.stack([np.minimum(low, probabilities), np.maximum(high, probabilities)], axis=2)


def _ends(draws: NDArray[np.number]) -> NDArray[np.number]:
    """Returns (2, L, N) values, beyond each of which lie at most 5% of (L, N, S) draws."""
    tail = int(draws.shape[2] * (1 - INTERVAL) / 2 + 1e-9)
    step = max(_SCORES_AT_A_TIME // draws.shape[2], 1)
    starts = paced(range(0, draws.shape[1], step))
    parts = [np.sort(draws[:, at : at + step])[..., [tail, -1 - tail]] for at in starts]
    return np.concatenate(parts, axis=1).transpose(2, 0, 1)
