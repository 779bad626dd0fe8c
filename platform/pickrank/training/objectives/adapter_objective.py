"""An adapter's objective: the likelihood of its partner's embedding in each picked pair."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from pickrank.data.tensors import ListTensors
from pickrank.encoders.pretrained import Role
from pickrank.nn.adapter import ProbabilisticAdapter
from pickrank.nn.packed import to_device
from pickrank.recipe import Recipe
from pickrank.training.loader import Block
from pickrank.training.precision import autocast

_CPU_PAIRS_PER_PASS = 256
_GPU_PAIRS_PER_PASS = 2**15


class AdapterObjective:
    watched = "loss"
    direction = -1

    def __init__(
        self, model: ProbabilisticAdapter, role: Role, recipe: Recipe, device: torch.device
    ) -> None:
        self.stage = f"{role}_adapter"
        self.model = model
        self._role = role
        self._device = device
        self._autocast = autocast(recipe.precision, device)
        self._pass_size = _CPU_PAIRS_PER_PASS if device.type == "cpu" else _GPU_PAIRS_PER_PASS

    def passes(self, block: Block, rows: Tensor, step: int) -> Iterator[Tensor]:
        for own, partner in self._pairs(block.lists, rows):
            with self._autocast:
                distribution = self.model(own)
            yield distribution.nll(partner).mean(dim=1)

    def validate(self, model: ProbabilisticAdapter, block: Block) -> Mapping[str, Tensor]:
        pairs = self._pairs(block.lists, torch.arange(len(block.lists)))
        return {"loss": torch.cat([model(own).nll(partner).mean(dim=1) for own, partner in pairs])}

    def take_statistics(self) -> Mapping[str, Tensor]:
        return {}

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        pass

    def _pairs(self, lists: ListTensors, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for part in lists.picked_pairs(rows).split(self._pass_size):
            query = to_device(lists.queries.index_select(0, part[:, 0]), self._device)
            item = to_device(lists.items.index_select(0, part[:, 1]), self._device)
            yield (query, item) if self._role == "query" else (item, query)
