"""The head's objective: a preference loss, with the base ranker as DPO's reference.

DPO fits β·(score − reference) to the picks, so a score is the reference plus one whole model of
them. A continued head starts from its parent's weights, but keeps the base as its reference. With
the parent as the reference, each run would add one more model, and old tastes would outvote new.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from pickrank.data.tensors import CANDIDATES_PER_PASS, Part
from pickrank.evaluation.ranking_metrics import NDCG, ranking_metrics
from pickrank.nn.head import ResidualHead
from pickrank.nn.losses import PreferenceLoss, preference_statistics
from pickrank.nn.packed import ListBatch, to_device
from pickrank.nn.pairs import Pairs, make_pairs, position_weights, positions
from pickrank.recipe import Recipe
from pickrank.training.loader import Block
from pickrank.training.precision import autocast

_WEIGHTED_NDCG = f"position_weighted_{NDCG}"
_STATISTICS_EVERY = 16
_GPU_CANDIDATES_PER_PASS = 2**18


class HeadObjective:
    stage = "head"
    direction = 1

    def __init__(
        self, model: ResidualHead, recipe: Recipe, device: torch.device, has_bias: bool = False
    ) -> None:
        self.model = model.to(device)
        self._has_bias = has_bias
        self._recipe = recipe
        self._device = device
        self._loss = PreferenceLoss(recipe.loss, recipe.beta, recipe.label_smoothing)
        self.watched = _WEIGHTED_NDCG if has_bias else NDCG
        self._masks = DropoutMasks(model.policy.embedding_dim, recipe, device)
        self._autocast = autocast(recipe.precision, device)
        self._pass_size = CANDIDATES_PER_PASS if device.type == "cpu" else _GPU_CANDIDATES_PER_PASS
        # None stands for the base. Only `reference_refresh_steps` puts a head in its place.
        self._reference: ResidualHead | None = None
        self._seen = _Columns()

    def passes(self, block: Block, rows: Tensor, step: int) -> Iterator[Tensor]:
        refresh = self._recipe.reference_refresh_steps
        if refresh and step and step % refresh == 0:
            self._reference = deepcopy(self.model).requires_grad_(False)
        for part in block.lists.in_passes(rows, self._pass_size):
            batch, pairs = self._on_device(block, part)
            reference = self._reference_scores(batch)
            mask = self._masks.of(block.positions[part.rows], step)
            with self._autocast:
                scores = self.model(batch, mask)
            if step % _STATISTICS_EVERY == 0:
                self._seen.add(self._statistics(scores.detach(), reference, batch, pairs))
            yield self._loss.terms(scores, reference, pairs, self._log_seen(block, part))

    def take_statistics(self) -> Mapping[str, Tensor]:
        seen, self._seen = self._seen, _Columns()
        return seen.joined(_STATISTICS)

    def validate(self, model: ResidualHead, block: Block) -> Mapping[str, Tensor]:
        columns = _Columns()
        for part in block.lists.in_passes(candidates=self._pass_size):
            batch, pairs = self._on_device(block, part)
            reference = self._reference_scores(batch)
            scores = model(batch)
            labels = block.lists.labels[part.members]
            metrics = ranking_metrics(
                scores.cpu().numpy(), labels.numpy(), part.batch.list_of.numpy()
            )
            columns.add({name: torch.from_numpy(values) for name, values in metrics.items()})
            log_seen = self._log_seen(block, part)
            columns.add({"loss": self._loss.terms(scores, reference, pairs, log_seen)})
            if self._has_bias:
                weights = position_weights(labels, part.batch.list_of, block.biases[part.rows])
                columns.add({_WEIGHTED_NDCG: weights * torch.from_numpy(metrics[NDCG])})
            columns.add(self._statistics(scores, reference, batch, pairs))
        return columns.joined((NDCG, _WEIGHTED_NDCG, "mrr", "top1", "loss", *_STATISTICS))

    def state(self) -> dict[str, Any]:
        return {"reference": self._reference and self._reference.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        if self._recipe.reference_refresh_steps and state["reference"]:
            self._reference = deepcopy(self.model).requires_grad_(False)
            self._reference.load_state_dict(state["reference"])

    def _reference_scores(self, batch: ListBatch) -> Tensor:
        return self._reference.forward(batch) if self._reference else batch.base_logits

    def _log_seen(self, block: Block, part: Part) -> Tensor | None:
        if not self._has_bias:
            return None
        list_of = part.batch.list_of
        biases = block.biases[part.rows][list_of].float()
        return to_device(-biases * positions(list_of, len(part.rows)).log(), self._device)

    def _on_device(self, block: Block, part: Part) -> tuple[ListBatch, Pairs]:
        labels = block.lists.labels[part.members]
        pairs = make_pairs(labels, part.batch.list_of, len(part.batch), self._recipe.pairs)
        return part.batch.to(self._device), pairs.to(self._device)

    def _statistics(
        self, scores: Tensor, reference: Tensor, batch: ListBatch, pairs: Pairs
    ) -> dict[str, Tensor]:
        return preference_statistics(scores, reference, batch, pairs, self._recipe.beta)


class DropoutMasks:
    """Query dropout from a bank of masks, chosen by a hash of the step and the list.

    A mask thus does not depend on which worker holds the list, and costs no random draws.
    """

    _BITS = 9

    def __init__(self, dim: int, recipe: Recipe, device: torch.device) -> None:
        rate = recipe.query_dropout
        uniform = torch.rand(
            2**self._BITS, dim, generator=torch.Generator().manual_seed(recipe.seed)
        )
        self._bank = ((uniform >= rate) / (1 - rate)).to(device)

    def of(self, list_keys: Tensor, step: int) -> Tensor:
        """(L,) keys → (L, d) factors."""
        # Two rounds of multiplicative hashing, with the odd constants of splitmix64.
        mixed = (list_keys + (step << 32)) * -0x40A7B892E31B1A47
        mixed = (mixed ^ (mixed >> 31)) * -0x6B2FB644ECCEEE15
        rows = (mixed >> 48) & (2**self._BITS - 1)
        return self._bank.index_select(0, to_device(rows, self._bank.device))


_STATISTICS = (
    "rewards/chosen",
    "rewards/rejected",
    "rewards/margins",
    "rewards/accuracies",
    "logps/chosen",
    "logps/rejected",
    "kl",
)


class _Columns:
    """Collects values by name. A worker that saw no list still reports every name."""

    def __init__(self) -> None:
        self._parts: dict[str, list[Tensor]] = defaultdict(list)

    def add(self, values: Mapping[str, Tensor]) -> None:
        for name, part in values.items():
            self._parts[name].append(part)

    def joined(self, names: tuple[str, ...]) -> dict[str, Tensor]:
        return {name: torch.cat(self._parts[name] or [torch.empty(0)]) for name in names}
