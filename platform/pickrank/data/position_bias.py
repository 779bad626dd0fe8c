"""Position bias: people look at position k with probability k^−bias."""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.data.lists import Lists
from pickrank.nn.pairs import position_weights

MAX_BIAS = 4


class PositionBias(BaseModel):
    """One bias for lists with propensities, such as feedback, and one for all other lists.

    They are apart because feedback often joins labelled data, whose order nobody ever saw.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    with_propensities: float = 0
    others: float = 0

    @classmethod
    def everywhere(cls, bias: float) -> Self:
        return cls(with_propensities=bias, others=bias)

    @property
    def largest(self) -> float:
        return max(self.with_propensities, self.others)

    def of_each(self, lists: Lists) -> NDArray[np.float64]:
        """(L,) each list's bias."""
        return np.where(lists.has_propensities, self.with_propensities, self.others).astype(float)

    def weights(self, lists: Lists) -> NDArray[np.float64]:
        """(L,) how many lists each stands for: a pick far down implies others that went unseen."""
        columns = lists.labels, lists.list_of, self.of_each(lists)
        return position_weights(*map(torch.from_numpy, columns)).numpy()

    def resampled(self, lists: Lists) -> Lists:
        """Drawn again, so that picks far down a list are as common as if all had been looked at."""
        if not self.largest:
            return lists
        shares = (weights := self.weights(lists)).cumsum() / weights.sum()
        return lists[shares.searchsorted((np.arange(len(lists)) + 0.5) / len(lists))]


NO_BIAS = PositionBias()
