"""The similarity between a candidate and its query."""

from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor

from pickrank.data.lists import EmbeddedLists
from pickrank.signals.signal import Signal


class Similarity(Signal):
    """The cosine between the two vectors, which an MLP would be slow to learn from them."""

    name: ClassVar[str] = "similarity"

    @property
    def causes(self) -> list[str]:
        return ["text"]

    @property
    def cosine_slope(self) -> float:
        return 1.0

    def compute(self, lists: EmbeddedLists, earlier: Mapping[str, Tensor]) -> Tensor:
        return lists.cosines
