"""`Signal`: the interface of everything that turns lists into numbers for the head."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Column
from pickrank.data.dataset import Shard
from pickrank.data.folds import PARENTS, Folds
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.data.mapping import Result, map_shards
from pickrank.data.position_bias import PositionBias
from pickrank.signals.pick_table import Picks

# Stands before the name of a cause that is one of the user's features.
FIELD = "features."


@dataclass(frozen=True)
class Log:
    """All the lists that a model learns from, for the signals that a sample is not enough for."""

    # Their lists are embedded, and have their folds.
    shards: Sequence[Shard]
    folds: Folds
    bias: PositionBias
    catalogue: Catalogue | None

    def map(self, work: Callable[[EmbeddedLists], Result]) -> Iterator[Result]:
        """Calls `work` on each shard's lists that offer a choice, perhaps in another process.

        Only some of their picks may be used; see `is_seen`.
        """
        results = map_shards(partial(_on_choices, work), self.shards)
        return (result for result in results if result is not None)


def is_seen(lists: Lists) -> NDArray[np.bool_]:
    """(L,) whether a list's picks may be used: it is no test list, and no parent has it."""
    return np.asarray(lists.folds < PARENTS)


def _on_choices(work: Callable[[EmbeddedLists], Result], lists: Lists) -> Result | None:
    return work(EmbeddedLists.of(lists)) if len(lists := lists.with_choice()) else None


class Signal(BaseModel):
    """Numbers that describe each candidate, such as its similarity to the query.

    The same `compute` runs in training and in serving. What a signal learns in `fit` goes in its
    pydantic fields, which are saved with the model.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True)

    # Bundles refer to the signal by this name, so it must never change.
    name: ClassVar[str]
    # Whether its values depend on the list's other candidates. `relevance` then goes without it.
    compares: ClassVar[bool] = False
    # Its columns that rise with the number of lists that it has learned from. They are higher in
    # serving than in training's folds, which a softmax cancels and `no_pick` would not.
    growing_columns: ClassVar[tuple[int, ...]] = ()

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
    def causes(self) -> Sequence[str | None]:
        """What each column counts towards in a reply's `contributions`.

        It is None for a column that is the same for all candidates of a list.
        """
        return [self.name] * self.width

    @property
    def popularity_weights(self) -> list[float]:
        """What makes the log of an item's present popularity from its values, if they have that."""
        return [0.0] * self.width

    @property
    def cosine_slope(self) -> float:
        """How much its values rise with the cosine, which the sampler's noise moves."""
        return 0.0

    def fit(self, train: EmbeddedLists) -> Self | None:
        """Returns it as fitted on a sample of the lists, or None if it does not apply.

        The sample is of all splits, so it must not look at the labels. `learn` may.
        """
        return self

    def learn(self, log: Log) -> Self:
        """Returns it with what it takes from all the lists. A continued model calls this again."""
        return self

    def with_catalogue(self, catalogue: Catalogue) -> Self:
        """Returns it as it should be with those embedded items."""
        return self

    def with_picks(self, picks: Picks, since: float | None) -> Self:
        """Returns it with the live picks that were made since its newest list, oldest first."""
        return self

    def for_serving(self) -> Self:
        """Returns it without what only training needs."""
        return self

    def check_request(self, lists: Lists) -> None:
        """Raises an InputError for a value that training puts up with, but a client can mend."""

    def notes(self, lists: Lists) -> list[str]:
        """Returns what a reply should tell its client about the request."""
        return []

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
