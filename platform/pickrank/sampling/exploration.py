"""Exploration: now and then showing another order, so that the log can judge other candidates.

A request that explores is ordered by one draw of its scores. That is Thompson (1933) sampling,
in the optimistic form of May et al. (2012). It tries a candidate about as often as it may be the
best, and so costs little where the model is sure.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pickrank.data.columns import Indices

# In this share of the explorations, the first result is instead drawn by its probability. Draws
# alone would never try most candidates, and the log could then not judge a model that likes those.
_BY_PROBABILITY = 1 / 8


class Explored(NamedTuple):
    """How N candidates are shown, and what the log must know of that. Each array is (N,)."""

    # Whether the request explored, even if that left its order as it was.
    has_explored: bool
    order: Indices
    # Each candidate's chance of being shown first.
    propensities: NDArray[np.float64]
    # The mean log of its position, over the orders in which it is shown at all.
    mean_log_positions: NDArray[np.float64]


def explore(
    probabilities: NDArray[np.float64],
    ranks: NDArray[np.int32],
    share: float,
    shown: int,
    random: np.random.Generator,
) -> Explored:
    """Chooses the order of one list's candidates, which are given best first.

    Args:
        probabilities: (N,).
        ranks: (N, S) each candidate's rank from 1 in each draw.
        share: The chance of exploring.
        shown: How many results are returned.
    """
    size, draws = ranks.shape
    by_probability, own = share * _BY_PROBABILITY, np.arange(1, size + 1)
    # A candidate that is drawn moves to the front, and those that it passes move down by one.
    below = (1 - probabilities.cumsum()).clip(0)
    moves = by_probability * np.column_stack([probabilities, below])
    stays = 1 - share + by_probability - moves.sum(axis=1)
    # (N, 3 + S) each position that a candidate may get, and the chance of that.
    positions = np.column_stack([np.ones(size), own + 1, own, ranks])
    chances = np.column_stack(
        [moves, stays, np.full(ranks.shape, (share - by_probability) / draws)]
    )
    chances = chances.clip(0) * (positions <= shown)

    order, luck = np.arange(size), random.random()
    if luck < by_probability:
        drawn = random.choice(size, p=probabilities)
        order = np.append(drawn, np.delete(order, drawn))
    elif luck < share:
        order = ranks[:, random.integers(draws)].argsort()
    return Explored(
        has_explored=luck < share,
        order=order,
        propensities=np.vecdot(chances, positions == 1).clip(max=1),
        mean_log_positions=np.vecdot(chances, np.log(positions)) / chances.sum(axis=1).clip(1e-300),
    )
