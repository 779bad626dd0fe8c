"""`Signal`: the interface of everything that turns lists into numbers for the head."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict
from torch import Tensor

from pickrank.data.columns import Column
from pickrank.data.lists import EmbeddedLists, Lists


class Signal(BaseModel):
    """Numbers that describe each candidate, such as its similarity to the query.

    The same `compute` runs in training and in serving. What a signal learns in `fit` goes in its
    pydantic fields, which are saved with the model.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    # Bundles refer to the signal by this name, so it must never change.
    name: ClassVar[str]

    def __str__(self) -> str:
        return f"the signal {self.name}"

    @property
    def needs(self) -> tuple[Column[Any], ...]:
        """The columns that every list must have, in its query too if they are of `Contents`.

        Training leaves the signal out if some list lacks one. Once a model has the signal, such a
        request is refused, the gate compares them with the champion's, and the page sends them.
        """
        return ()

    @property
    def width(self) -> int:
        """How many numbers it gives for each candidate."""
        return 1

    @property
    def cosine_slope(self) -> float:
        """How much its values rise with the cosine, which the sampler's noise moves."""
        return 0.0

    def fit(self, train: EmbeddedLists) -> Self | None:
        """Returns it as fitted on a sample of the training lists, or None if it does not apply."""
        return self

    @abstractmethod
    def compute(self, lists: EmbeddedLists, earlier: Mapping[str, Tensor]) -> Tensor:
        """Returns (C,) values, or (C, width) if the width is above 1.

        They must be finite, and should be of about unit size, as the head takes them unscaled.
        `earlier` has the values of the signals before it by name, with the base's logits first.
        A list's values must not depend on its labels, on the other lists, or on its order.
        """

    def check(self, lists: Lists) -> None:
        """Raises an InputError for the first list that lacks something that it needs."""
        for column in self.needs:
            lists.require(column, f"has no `{column.field}`, which {self} reads; add it")
