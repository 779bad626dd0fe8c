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
    """Computes nDCG@10, the reciprocal rank and top-1 accuracy for each of L lists.

    Args:
        scores: (C,) the scores of all lists' candidates. A higher score ranks earlier.
        labels: (C,) their labels, which are nDCG's gains. For `mrr` and `top1`, the picks are
            those with their list's best label, which must be above 0.
        list_of: (C,) each candidate's list, in rising order.

    Returns:
        (L,) values under each of the names `ndcg@10`, `mrr` and `top1`.
    """
    # Sort each list by falling score. Ranks count from 0.
    order = np.lexsort((-scores, list_of))
    scores = scores[order]
    gains = labels[order].astype(np.float64)
    starts = np.flatnonzero(np.diff(list_of, prepend=-1))
    rank = np.arange(len(scores)) - starts[list_of]

    # A tie is a run of one or more equal scores in a list. Each member gets the tie's mean gain.
    opens_tie = (rank == 0) | (scores != np.roll(scores, 1))
    tie_of = opens_tie.cumsum() - 1
    tied = np.bincount(tie_of)[tie_of]
    tied_gain = np.bincount(tie_of, gains)[tie_of] / tied
    discount = (rank < CUTOFF) / np.log2(rank + 2)
    ideal_order = np.lexsort((-labels, list_of))
    ideal = labels[ideal_order]

    # The first relevant result lies in the first tie that has one. With r relevant among n tied,
    # it is at offset j with probability C(n−j−1, r−1) / C(n, r).
    is_pick = labels[order] == ideal[starts][list_of]
    relevant = np.bincount(tie_of, is_pick)[tie_of]
    # An irrelevant candidate gets a number past every tie's, so that it is never the minimum.
    tie_if_relevant = np.where(is_pick, tie_of, len(scores))
    first_tie = np.minimum.reduceat(tie_if_relevant, starts)
    offset = rank - rank[opens_tie][tie_of]
    behind = tied - 1 - offset
    # The other r − 1 relevant candidates must fit into the n − j − 1 places behind the first.
    can_be = (tie_of == first_tie[list_of]) & (behind >= relevant - 1)
    log_ways = _log_choose(behind[can_be], relevant[can_be] - 1)
    log_all_ways = _log_choose(tied[can_be], relevant[can_be])
    chance_first = np.zeros(len(scores))
    chance_first[can_be] = np.exp(log_ways - log_all_ways)

    def per_list(values: NDArray[np.floating]) -> PerList:
        return np.bincount(list_of, values).astype(np.float64)

    return {
        NDCG: per_list(tied_gain * discount) / per_list(ideal * discount),
        "mrr": per_list(chance_first / (rank + 1)),
        "top1": chance_first[starts],
    }


def _log_choose(n: NDArray[np.number], k: NDArray[np.number]) -> NDArray[np.float64]:
    return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1), np.float64)
