"""The floor under rare and new items: none ranks lower than the base would rank it.

The heads learn from picks, so they raise the items that have many. An item with few or none then
loses to those even where its text fits best, and so never gets the picks that would mend that.
First place is kept from it only where the heads are sure and the base is not, or a weak base would
spoil the commonest answers.
"""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.data.columns import Indices
from pickrank.nn.frozen_heads import Singles

# Between two logits that are this near, the base has no strong opinion.
_CLOSE_BASES = 2.0


class Floor(BaseModel):
    """Which items are rare: those with no more picks and no more showings than this."""

    model_config = ConfigDict(frozen=True)

    picks: float
    # None where every list is the whole catalogue, so that a showing says nothing.
    showings: float | None
    # The gap between the two best scores from which the heads' first result stays first.
    clear_lead: float

    def is_rare(self, tallies: Singles) -> NDArray[np.bool_]:
        """Marks candidates by their (C, 2) showings and picks."""
        return np.asarray((tallies <= [self.showings or np.inf, self.picks]).all(axis=1))

    def under(self, scores: Singles, bases: Singles, tallies: Singles, list_of: Indices) -> Singles:
        """Returns the (C,) scores, with each rare candidate raised to the place that it is due."""
        is_rare, scores = self.is_rare(tallies), scores.copy()
        starts = list_of.searchsorted(np.arange(list_of[-1] + 2))
        places = np.empty(len(scores), np.int64)
        places[np.lexsort((-bases, list_of))] = np.arange(len(scores)) - starts[list_of]
        for row in np.unique(list_of[is_rare]).tolist():
            own = slice(starts[row], starts[row + 1])
            due = np.where(is_rare[own], places[own], len(scores))
            leader = int(scores[own].argmax())
            is_close = bases[own].max() - bases[own][leader] < _CLOSE_BASES
            if is_close and np.ptp(np.sort(scores[own])[-2:]) >= self.clear_lead:
                due = _behind(due, leader)
            scores[own] = _raised(scores[own], due)
        return scores


def _behind(due: Indices, leader: int) -> Indices:
    """Returns the due places with the first one given to the leader."""
    later: Indices = due + (due < due[leader])
    later[leader] = 0
    return later


def _raised(scores: Singles, due: Indices) -> Singles:
    """Raises (N,) scores until each is at its due place from 0, or before it.

    Places are filled from the last. Each takes the worst candidate that is not due before it.
    """
    left, placed = scores.argsort(kind="stable").tolist(), []
    due_places = due.tolist()
    for place in reversed(range(len(scores))):
        placed.append(left.pop(next(n for n, at in enumerate(left) if due_places[at] >= place)))
    raised, least = scores.copy(), -np.inf
    for at in placed:
        if scores[at] < least:
            raised[at] = least + 1e-3 * (1 + abs(least) / 100)
        least = raised[at]
    return raised
