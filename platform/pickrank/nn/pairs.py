"""Turning picks and graded labels into pairs of a winner and a loser."""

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
    """P pairs over packed candidates, grouped into one contest for each winner.

    winners, losers: (P,) candidate indices. contest_of: (P,) rising, within [0, contests).
    """

    winners: Tensor
    losers: Tensor
    contest_of: Tensor
    contests: int

    def to(self, device: torch.device) -> "Pairs":
        indices = (self.winners, self.losers, self.contest_of)
        winners, losers, contest_of = (to_device(index, device) for index in indices)
        return Pairs(winners, losers, contest_of, self.contests)


def is_picked(labels: Tensor, list_of: Tensor, lists: int) -> Tensor:
    """(C,) whether a candidate has its list's best label: with graded labels, a pick."""
    return labels == list_max(labels, list_of, lists)[list_of]


def make_pairs(labels: Tensor, list_of: Tensor, lists: int, rule: PairRule) -> Pairs:
    """labels, list_of: (C,), with each list in the order shown.

    A candidate beats the lower-labelled ones of its list: all of them ("unpicked"), or only
    those shown "below" or "above" it.
    """
    lengths = torch.bincount(list_of, minlength=lists)
    lowest = -list_max(-labels, list_of, lists)
    preferred = (labels > lowest[list_of]).nonzero()[:, 0]
    start = list_starts(lengths)[list_of[preferred]]
    stop = start + lengths[list_of[preferred]]
    if rule == "below":
        start = preferred + 1
    elif rule == "above":
        stop = preferred
    rivals, rival_of = spans(start, stop - start)
    beaten = (labels[rivals] < labels[preferred][rival_of]).nonzero()[:, 0]
    winners = preferred[rival_of[beaten]]
    distinct_winners, contest_of = winners.unique_consecutive(return_inverse=True)
    return Pairs(winners, rivals[beaten], contest_of, len(distinct_winners))


def positions(list_of: Tensor, lists: int) -> Tensor:
    """(C,) where each candidate was shown, from 1."""
    starts = list_starts(torch.bincount(list_of, minlength=lists))
    return torch.arange(1, len(list_of) + 1) - starts[list_of]


def position_weights(labels: Tensor, list_of: Tensor, biases: Tensor) -> Tensor:
    """(L,) how many lists each stands for, if position k is seen with probability k^−bias.

    labels, list_of: (C,). biases: (L,).
    """
    lists = len(biases)
    picked = is_picked(labels, list_of, lists).double()
    weights = (positions(list_of, lists).double() ** biases[list_of]).clamp_max(
        _MAX_POSITION_WEIGHT
    )
    return list_sum(weights * picked, list_of, lists) / list_sum(picked, list_of, lists)
