"""Position bias: people look at position k with probability k^−bias.

This is the position-based click model, in which a candidate is picked only if it is seen and
appeals. See Craswell et al. (2008), "An Experimental Comparison of Click Position-Bias Models".
"""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.data.lists import AnyLists, Lists
from pickrank.nn.pairs import position_weights

MAX_BIAS = 4


class PositionBias(BaseModel):
    """The strength of position bias in the data, as the exponent in k^−bias. 0 means none.

    Lists with propensities, such as feedback, have one exponent, and all other lists have another.
    They are apart because feedback is often mixed with labelled data, whose order nobody ever saw.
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
        """Returns the bias that applies to each list, (L,). The whole catalogue has no order."""
        biases = np.where(lists.has_propensities, self.with_propensities, self.others)
        return np.where(lists.is_whole_catalogue, 0.0, biases)

    def weights(self, lists: Lists) -> NDArray[np.float64]:
        """Returns each list's inverse propensity weight, (L,): how many lists it stands for.

        A pick far down weighs more, because it implies other good candidates that went unseen.
        """
        labels = torch.from_numpy(lists.labels)
        list_of = torch.from_numpy(lists.list_of)
        biases = torch.from_numpy(self.of_each(lists))
        return position_weights(labels, list_of, biases).numpy()

    def resampled(self, lists: AnyLists) -> AnyLists:
        """Draws as many lists again, each in proportion to its weight.

        Picks far down a list are then as common as if every position had been looked at.
        """
        if not self.largest:
            return lists
        # Systematic resampling, with no randomness: each list owns a stretch of [0, 1] in
        # proportion to its weight, and is drawn once for each evenly spaced point in that stretch.
        weights = self.weights(lists)
        stretch_ends = weights.cumsum() / weights.sum()
        points = (np.arange(len(lists)) + 0.5) / len(lists)
        return lists[stretch_ends.searchsorted(points)]


NO_BIAS = PositionBias()
