"""Where each of a candidate's numbers stands in its list: the cheapest, say, or the slowest."""

from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pickrank.data.columns import Indices
from pickrank.data.lists import EmbeddedLists
from pickrank.signals.feature_columns import Feature, fit_features
from pickrank.signals.signal import FIELD, Signal

_MOST_NUMBERS = 16


class Standing(Signal):
    """A number's rank within its list, and its gap to the list's mean.

    People compare what is in front of them, and the head sees only one candidate at a time. Where
    `top_n` cut a logged list, the candidates that were cut still count, as they did in serving.
    """

    name: ClassVar[str] = "standing"
    compares: ClassVar[bool] = True

    features: tuple[Feature, ...] = ()

    @property
    def width(self) -> int:
        return 2 * len(self.features)

    @property
    def causes(self) -> list[str]:
        return [FIELD + feature.name for feature in self.features for _ in range(2)]

    def fit(self, train: EmbeddedLists) -> Self | None:
        features = fit_features(train.candidate_features, 0, 2 * _MOST_NUMBERS)
        numbers = tuple(feature for feature in features if feature.kind == "number")
        return type(self)(features=numbers[:_MOST_NUMBERS]) if numbers else None

    def compute(self, lists: EmbeddedLists, earlier: Mapping[str, Tensor]) -> Tensor:
        unshown, columns = lists.unshown_features, []
        list_of = np.append(lists.list_of, unshown.list_of)
        for feature in self.features:
            shown = lists.candidate_features.numbers(feature.name)
            others = unshown.items.features.numbers(feature.name)[unshown.item_of]
            values = feature.scaled(np.append(shown, others))
            columns.append(_within_lists(values, list_of)[: len(shown)])
        return torch.from_numpy(np.hstack(columns))


def _within_lists(values: NDArray[np.float64], list_of: Indices) -> NDArray[np.float32]:
    """Returns (C, 2) ranks and gaps, both around 0. A missing value gets 0, and does not count."""
    columns = np.zeros((len(values), 2), np.float32)
    present = np.flatnonzero(~np.isnan(values))
    # Sorted, so that the order of a request does not even change the rounding.
    present = present[np.lexsort((values[present], list_of[present]))]
    values, list_of = values[present], list_of[present]
    counts = np.bincount(list_of)[list_of]
    places = np.arange(len(values)) - list_of.searchsorted(list_of) + 0.5
    # Equal values share the mean of their places.
    is_new = (np.diff(values, prepend=np.nan) != 0) | (np.diff(list_of, prepend=-1) != 0)
    run_of = is_new.cumsum() - 1
    places = (np.bincount(run_of, places) / np.bincount(run_of))[run_of]
    columns[present, 0] = 3 * (places / counts - 0.5)
    columns[present, 1] = 1.5 * (values - np.bincount(list_of, values)[list_of] / counts)
    return columns
