"""An adapter's objective: the likelihood of its partner's vector in each picked pair.

This is the cross-modal alignment loss of Upadhyay et al. (2023), "ProbVLM: Probabilistic Adapter
for Frozen Vision-Language Models", with the query and its pick as the two modalities.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pickrank.data.lists import EmbeddedLists
from pickrank.nn.adapter import ProbabilisticAdapter
from pickrank.nn.packed import list_starts, spans, to_device
from pickrank.recipe import Recipe
from pickrank.schema.records import Role
from pickrank.training.objectives.objective import MetricValues, Objective, Schedule
from pickrank.training.precision import autocast

_CPU_MICRO_BATCH, _GPU_MICRO_BATCH = 256, 2**15
_MIN_BATCH_SIZE = 128
# A large order would otherwise count for hundreds of lists.
_MOST_PICKS = 3


@dataclass(frozen=True)
class PickedPairs:
    """The P pairs of a query and a pick that L lists have, list by list.

    queries, items: distinct vectors. query_of, item_of: (P,) rows of those. counts: (L,).
    """

    queries: Tensor
    items: Tensor
    query_of: Tensor
    item_of: Tensor
    counts: Tensor

    @classmethod
    def of(cls, lists: EmbeddedLists, numbers: Tensor | None = None) -> Self:
        """Finds the pairs. A loader also gives the lists' numbers, which only dropout needs."""
        picks = np.flatnonzero(lists.picked)
        list_of = lists.list_of[picks]
        picks = picks[np.arange(len(picks)) - list_of.searchsorted(list_of) < _MOST_PICKS]
        list_of = lists.list_of[picks]
        used_items, item_of = np.unique(lists.item_of[picks], return_inverse=True)
        return cls(
            queries=torch.from_numpy(lists.queries.matrix()),
            items=torch.from_numpy(lists.items[used_items].matrix()),
            query_of=torch.from_numpy(lists.query_of[list_of]),
            item_of=torch.from_numpy(item_of),
            counts=torch.from_numpy(np.bincount(list_of, minlength=len(lists))),
        )

    def __len__(self) -> int:
        return len(self.item_of)

    @cached_property
    def starts(self) -> Tensor:
        return list_starts(self.counts)

    def vectors(self, pairs: Tensor | slice, role: Role) -> tuple[Tensor, Tensor]:
        """Returns those pairs' vectors, (P, d) each: that role's own, and its partner's."""
        queries = self.queries.index_select(0, self.query_of[pairs])
        items = self.items.index_select(0, self.item_of[pairs])
        return (queries, items) if role == "query" else (items, queries)


class AdapterObjective(Objective[ProbabilisticAdapter, PickedPairs]):
    """Trains one role's adapter to predict the vector of what that role is paired with."""

    parts = "adapters", "adapters_watched"
    validation_metrics = ("loss",)
    watched = "loss"
    more_is_better = False

    def __init__(
        self,
        adapter: ProbabilisticAdapter,
        role: Role,
        recipe: Recipe,
        train_lists: int,
        device: torch.device,
    ) -> None:
        self.stage = f"{role}_adapter"
        self.network = adapter
        self.schedule = Schedule(
            epochs=recipe.adapter_epochs_for(train_lists),
            patience=2,
            batch_size=max(recipe.batch_size_for(train_lists), _MIN_BATCH_SIZE),
            learning_rate=recipe.adapter_learning_rate,
        )
        self.prepare = PickedPairs.of
        self.statistics = MetricValues()
        self._role = role
        self._device = device
        self._autocast = autocast(recipe.precision, device)
        self._micro_batch = _CPU_MICRO_BATCH if device.type == "cpu" else _GPU_MICRO_BATCH

    def losses(self, examples: PickedPairs, rows: Tensor, step: int) -> Iterator[Tensor]:
        pairs, _ = spans(examples.starts[rows], examples.counts[rows])
        for own, partner in self._micro_batches(examples, pairs):
            with self._autocast:
                distribution = self.network(own)
            yield distribution.nll(partner).mean(dim=1)

    def validate(
        self, network: ProbabilisticAdapter, examples: PickedPairs
    ) -> Iterator[Mapping[str, Tensor]]:
        for own, partner in self._micro_batches(examples, torch.arange(len(examples))):
            yield {"loss": network(own).nll(partner).mean(dim=1)}

    def _micro_batches(
        self, examples: PickedPairs, pairs: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        for start in range(0, len(pairs), self._micro_batch):
            own, partner = examples.vectors(pairs[start : start + self._micro_batch], self._role)
            yield to_device(own, self._device), to_device(partner, self._device)
