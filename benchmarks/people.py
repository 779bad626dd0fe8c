"""Simulated people: what they look at, what they click, and how their tastes change."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pickrank.data.lists import Lists


@dataclass(frozen=True)
class People:
    # Position k is looked at with probability k^−power × decay^(k−1).
    power: float = 1
    decay: float = 1
    # The chance of clicking a wrong result that is looked at. The right one is always clicked.
    wrong_clicks: float = 0
    # The share of the items that lose their picks to others after the first round.
    drift: float = 0

    def clicks(
        self, is_wanted: NDArray[np.bool_], random: np.random.Generator
    ) -> NDArray[np.bool_]:
        """(N,) in the order shown → (N,)."""
        positions = np.arange(1.0, len(is_wanted) + 1)
        looks = positions**-self.power * self.decay ** (positions - 1)
        return random.random(len(looks)) < looks * np.where(is_wanted, 1, self.wrong_clicks)

    def later_picks(self, lists: Lists) -> Lists:
        """A pick of an item that fell out of favour goes to the item whose hash comes next."""
        keys, labels = lists.items.keys()[lists.item_of], lists.labels.copy()
        for pick in np.flatnonzero((labels > 0) & (keys % 100 < 100 * self.drift)):
            start, length = lists.starts[lists.list_of[pick]], lists.lengths[lists.list_of[pick]]
            # Unsigned numbers wrap around, so the pick's own hash comes last.
            successor = start + (keys[start : start + length] - keys[pick] - np.uint64(1)).argmin()
            labels[pick], labels[successor] = 0, 1
        return lists.with_columns(labels=labels)
