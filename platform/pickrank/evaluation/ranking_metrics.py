"""Ranking metrics over packed lists, with linear gain.

Tied candidates get the expected value over all their orders, so the input order earns nothing.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

PerList = NDArray[np.float64]

CUTOFF = 10
NDCG = f"ndcg@{CUTOFF}"


def ranking_metrics(
    scores: NDArray[np.number], labels: NDArray[np.floating], list_of: NDArray[np.int64]
) -> dict[str, PerList]:
    """All three are (C,). Returns (L,) values of each metric. Every list needs a label above 0.

    For `mrr` and `top1`, any label above 0 is relevant.
    """
    order = np.lexsort((-scores, list_of))
    scores, gains = scores[order], labels[order].astype(np.float64)
    starts = np.flatnonzero(np.diff(list_of, prepend=-1))
    rank = np.arange(len(scores)) - starts[list_of]

    opens_tie = (rank == 0) | (scores != np.roll(scores, 1))
    tie_of = opens_tie.cumsum() - 1
    tied = np.bincount(tie_of)[tie_of]
    tied_gain = np.bincount(tie_of, gains)[tie_of] / tied
    discount = (rank < CUTOFF) / np.log2(rank + 2)
    ideal = labels[np.lexsort((-labels, list_of))]

    # The first relevant result lies in the first tie that has one. With r relevant among n tied,
    # it is at offset j with probability C(n−j−1, r−1) / C(n, r).
    relevant = np.bincount(tie_of, gains > 0)[tie_of]
    first_tie = np.minimum.reduceat(np.where(gains > 0, tie_of, len(scores)), starts)
    behind = tied - 1 - (rank - rank[opens_tie][tie_of])
    can_be = (tie_of == first_tie[list_of]) & (behind >= relevant - 1)
    is_first = np.zeros(len(scores))
    is_first[can_be] = np.exp(
        _log_choose(behind[can_be], relevant[can_be] - 1)
        - _log_choose(tied[can_be], relevant[can_be])
    )

    def per_list(values: NDArray[np.floating]) -> PerList:
        return np.bincount(list_of, values).astype(np.float64)

    return {
        NDCG: per_list(tied_gain * discount) / per_list(ideal * discount),
        "mrr": per_list(is_first / (rank + 1)),
        "top1": is_first[starts],
    }


def _log_choose(n: NDArray[np.number], k: NDArray[np.number]) -> NDArray[np.float64]:
    return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1), np.float64)
