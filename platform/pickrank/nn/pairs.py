"""Turning picks and graded labels into pairs of a winner and a loser.

In the shapes, L lists hold C candidates in all, and `list_of`, (C,), gives each candidate's list.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from pickrank.nn.packed import list_max, list_starts, list_sum, spans, to_device

PairRule = Literal["unpicked", "below", "above"]

# One pick far down a long list should not outweigh a whole test set.
_MAX_POSITION_WEIGHT = 30


@dataclass(frozen=True)
class Pairs:
    """P preference pairs over packed candidates, grouped by their winner.

    The listwise losses need the groups, because they compare a winner with all that it beats.

    Attributes:
        winners: (P,) the index of each pair's preferred candidate.
        losers: (P,) the index of the candidate that it beats.
        winner_of: (P,) the number of each pair's group, rising within [0, winner_count).
        winner_count: The number of groups, one for each winner.
    """

    winners: Tensor
    losers: Tensor
    winner_of: Tensor
    winner_count: int

    def to(self, device: torch.device) -> "Pairs":
        return Pairs(
            to_device(self.winners, device),
            to_device(self.losers, device),
            to_device(self.winner_of, device),
            self.winner_count,
        )


def is_picked(labels: Tensor, list_of: Tensor, lists: int) -> Tensor:
    """Marks the picks, (C,): the candidates with their list's best label, unless that is 0."""
    return (labels > 0) & (labels == list_max(labels, list_of, lists)[list_of])


def make_pairs(labels: Tensor, list_of: Tensor, lists: int, rule: PairRule) -> Pairs:
    """Pairs each candidate with the lower-labelled candidates of its list, which it beats.

    The rule says which of those count: all of them ("unpicked"), or only those shown "below" or
    "above" it. `labels` and `list_of` are (C,), with each list in the order shown.
    """
    lengths = torch.bincount(list_of, minlength=lists)
    # Only a candidate above its list's lowest label can beat another.
    lowest = -list_max(-labels, list_of, lists)
    preferred = (labels > lowest[list_of]).nonzero()[:, 0]

    # Its rivals are the candidates in [start, stop): its whole list, or one side of it.
    own_list = list_of[preferred]
    start = list_starts(lengths)[own_list]
    stop = start + lengths[own_list]
    if rule == "below":
        start = preferred + 1
    elif rule == "above":
        stop = preferred
    rivals, rival_of = spans(start, stop - start)

    # Each rival with a lower label makes a pair.
    preferred_labels = labels[preferred][rival_of]
    beaten = (labels[rivals] < preferred_labels).nonzero()[:, 0]
    winners = preferred[rival_of[beaten]]
    losers = rivals[beaten]
    distinct_winners, winner_of = winners.unique_consecutive(return_inverse=True)
    return Pairs(winners, losers, winner_of, len(distinct_winners))


def positions(list_of: Tensor, lists: int) -> Tensor:
    """Returns the position at which each candidate was shown in its list, (C,), counted from 1."""
    starts = list_starts(torch.bincount(list_of, minlength=lists))
    return torch.arange(1, len(list_of) + 1) - starts[list_of]


def position_weights(labels: Tensor, list_of: Tensor, biases: Tensor) -> Tensor:
    """Returns each list's inverse propensity weight, (L,), which corrects for position bias.

    If position k is seen with probability k^−bias, a pick there stands for k^bias picks. A list's
    weight is the mean of that over its picks, each capped at `_MAX_POSITION_WEIGHT`.
    `labels` and `list_of` are (C,), and `biases` is (L,).
    """
    lists = len(biases)
    picked = is_picked(labels, list_of, lists).double()
    shown_at = positions(list_of, lists).double()
    weights = (shown_at ** biases[list_of]).clamp_max(_MAX_POSITION_WEIGHT)
    means = list_sum(weights * picked, list_of, lists) / list_sum(picked, list_of, lists)
    return means.nan_to_num(1.0)  # A list with no pick stands for itself.
