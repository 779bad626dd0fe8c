"""The base ranker's probability of each candidate."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor

from pickrank.data.lists import EmbeddedLists
from pickrank.nn.packed import list_log_softmax
from pickrank.signals.base_ranker import BaseRanker
from pickrank.signals.signal import Signal

# Anything smaller becomes 0, since denormal numbers would slow every matmul that they enter.
_SMALLEST = 1e-12


class BaseProbability(Signal):
    """The softmax of the base's logits over the list. It tells the head how a candidate compares.

    Where `top_n` cut a logged list, the rest keep the probabilities that they were served with.
    """

    name: ClassVar[str] = "base_probability"
    compares: ClassVar[bool] = True

    def compute(self, lists: EmbeddedLists, earlier: Mapping[str, Tensor]) -> Tensor:
        list_of = torch.from_numpy(lists.list_of)
        # In double precision, so that the candidates' order does not show in the rounding.
        logits = earlier[BaseRanker.name].double()
        probabilities = list_log_softmax(logits, list_of, len(lists)).exp().float()
        probabilities *= torch.from_numpy(lists.shown_shares)[list_of]
        probabilities[probabilities < _SMALLEST] = 0
        return probabilities
