"""The base ranker's probability of each candidate."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from pickrank.data.lists import EmbeddedLists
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

    @property
    def causes(self) -> list[str]:
        return [BaseRanker.name]

    def compute(self, lists: EmbeddedLists, earlier: Mapping[str, Tensor]) -> Tensor:
        # In double precision, so that the candidates' order does not show in the rounding.
        logits = earlier[BaseRanker.name].numpy().astype(np.float64)
        weights = np.exp(logits - np.maximum.reduceat(logits, lists.starts)[lists.list_of])
        factors = lists.shown_shares / np.add.reduceat(weights, lists.starts)
        probabilities = (weights * factors[lists.list_of]).astype(np.float32)
        probabilities[probabilities < _SMALLEST] = 0
        return torch.from_numpy(probabilities)
