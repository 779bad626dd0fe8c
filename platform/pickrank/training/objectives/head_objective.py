"""The heads' objective: a preference loss, with the base ranker as DPO's reference.

DPO fits β·(score − reference) to the picks, so a score is the reference plus one whole model of
them. A continued head starts from its parent's weights, but keeps the base as its reference. With
the parent as the reference, each run would add one more model, and old tastes would outvote new.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor

from pickrank.evaluation.ranking_metrics import NDCG, ranking_metrics
from pickrank.model.manifest import Manifest
from pickrank.nn.batch import MICRO_BATCH_CANDIDATES, Batch
from pickrank.nn.heads import Heads
from pickrank.nn.losses import PreferenceLoss, preference_statistics
from pickrank.nn.packed import to_device
from pickrank.nn.pairs import Pairs, make_pairs, position_weights
from pickrank.stored.checkpoint import State
from pickrank.training.objectives.labelled_batch import LabelledBatch
from pickrank.training.objectives.objective import MetricValues, Objective, Schedule
from pickrank.training.precision import autocast

_WEIGHTED_NDCG = f"position_weighted_{NDCG}"
_STATISTICS = (
    "rewards/chosen",
    "rewards/rejected",
    "rewards/margins",
    "rewards/accuracies",
    "logps/chosen",
    "logps/rejected",
    "kl",
)
_STATISTICS_EVERY = 16
# Without it, the network learns a user by their mix of features, and then their picks by heart.
_SIGNAL_DROPOUT = 0.2
_GPU_MICRO_BATCH_CANDIDATES = 2**18


class HeadObjective(Objective[Heads, LabelledBatch]):
    """Trains each head to score picks above the other candidates, on all lists but its fold's.

    All take the same batches in one pass, and stop together, by their loss on their own folds.
    """

    stage = "head"
    parts = "heads", "watched"
    validation_metrics = (NDCG, _WEIGHTED_NDCG, "mrr", "top1", "loss", *_STATISTICS)

    def __init__(
        self, heads: Heads, manifest: Manifest, train_lists: int, device: torch.device
    ) -> None:
        recipe = manifest.recipe
        self.prepare = partial(
            LabelledBatch.of, manifest, heads.linear_weights.detach().mean(dim=0).cpu()
        )
        self.network = heads.to(device)
        self.schedule = Schedule(
            epochs=recipe.epochs,
            patience=recipe.patience_for(train_lists),
            batch_size=recipe.batch_size_for(train_lists),
            learning_rate=recipe.learning_rate,
            weight_decay=recipe.weight_decay,
            # Heads that are continued daily must not take one more epoch on old lists each day.
            may_keep_start=heads.has_trained,
        )
        self._has_bias = manifest.position_bias.largest > 0
        # A loss against a reference that moves cannot be compared from epoch to epoch.
        self.more_is_better = bool(recipe.reference_refresh_steps)
        ndcg = _WEIGHTED_NDCG if self._has_bias else NDCG
        self.watched = ndcg if self.more_is_better else "loss"
        self.statistics = MetricValues(_STATISTICS)
        self._recipe = recipe
        self._device = device
        self._loss = PreferenceLoss(recipe.loss, recipe.beta, recipe.label_smoothing)
        self._masks = [
            DropoutMasks(heads.input_widths[0], recipe.query_dropout, recipe.seed, device)
        ]
        if manifest.is_tabular:
            self._masks.append(
                DropoutMasks(manifest.signal_dim, _SIGNAL_DROPOUT, recipe.seed + 1, device)
            )
        self._autocast = autocast(recipe.precision, device)
        is_cpu = device.type == "cpu"
        self._micro_batch = MICRO_BATCH_CANDIDATES if is_cpu else _GPU_MICRO_BATCH_CANDIDATES
        # None stands for the base. Only `reference_refresh_steps` puts heads in its place.
        self._reference: Heads | None = None

    def losses(self, examples: LabelledBatch, rows: Tensor, step: int) -> Iterator[Tensor]:
        refresh = self._recipe.reference_refresh_steps
        if refresh and step and step % refresh == 0:
            self._reference = deepcopy(self.network).requires_grad_(False)
        for lists in examples.sampled(rows, step, self._micro_batch):
            batch, pairs = self._on_device(lists)
            reference = self._reference_scores(batch)
            masks = [each.of(lists.numbers, step) for each in self._masks]
            with self._autocast:
                scores = self.network(batch, *masks)
            if step % _STATISTICS_EVERY == 0:
                means = scores.detach().mean(dim=1), reference.mean(dim=1)
                self.statistics.add(self._statistics(*means, batch, pairs))
            terms = self._loss.terms(scores, reference, pairs, self._offsets(lists))
            folds = _folds(batch)[self._loss.winners(pairs), None]
            yield terms[folds != torch.arange(len(self.network), device=self._device)]

    def validate(self, network: Heads, examples: LabelledBatch) -> Iterator[Mapping[str, Tensor]]:
        """Scores each list with only the head that is blind to it."""
        if (folds := examples.batch.folds) is None:  # This worker has no list of the shard.
            return
        for fold in folds.unique().tolist():
            head, rows = network.taken([fold]), (folds == fold).nonzero()[:, 0]
            for lists in examples.micro_batches(rows, self._micro_batch):
                yield self._measured(head, fold, lists)

    def _measured(self, head: Heads, fold: int, lists: LabelledBatch) -> Mapping[str, Tensor]:
        batch, pairs = self._on_device(lists)
        scores, reference = head(batch), self._reference_scores(batch)
        reference = reference[:, fold % reference.shape[1], None]
        losses = self._loss.terms(scores, reference, pairs, self._offsets(lists))[:, 0]
        scores, reference, list_of = scores[:, 0], reference[:, 0], lists.batch.list_of
        quality = ranking_metrics(scores.cpu().numpy(), lists.labels.numpy(), list_of.numpy())
        metrics = {name: torch.from_numpy(values) for name, values in quality.items()}
        metrics["loss"] = losses
        if self._has_bias:
            weights = position_weights(lists.labels, list_of, lists.biases)
            metrics[_WEIGHTED_NDCG] = weights * metrics[NDCG]
        return metrics | self._statistics(scores, reference, batch, pairs)

    def state(self) -> State:
        return {"reference": self._reference.state_dict() if self._reference else None}

    def restore(self, state: State) -> None:
        if self._recipe.reference_refresh_steps and state["reference"]:
            self._reference = deepcopy(self.network).requires_grad_(False)
            self._reference.load_state_dict(state["reference"])

    def _reference_scores(self, batch: Batch) -> Tensor:
        return self._reference.forward(batch) if self._reference else batch.base_logits[:, None]

    def _offsets(self, lists: LabelledBatch) -> Tensor | None:
        return None if lists.offsets is None else to_device(lists.offsets, self._device)[:, None]

    def _on_device(self, lists: LabelledBatch) -> tuple[Batch, Pairs]:
        pairs = make_pairs(lists.labels, lists.batch.list_of, len(lists.batch), self._recipe.pairs)
        return lists.batch.to(self._device), pairs.to(self._device)

    def _statistics(
        self, scores: Tensor, reference: Tensor, batch: Batch, pairs: Pairs
    ) -> dict[str, Tensor]:
        return preference_statistics(scores, reference, batch, pairs, self._recipe.beta)


def _folds(batch: Batch) -> Tensor:
    """Returns (C,) the head that must not train on each candidate."""
    assert batch.folds is not None
    return batch.folds[batch.list_of]


class DropoutMasks:
    """Dropout from a bank of masks, chosen by a hash of the step and the list.

    A mask thus does not depend on which worker holds the list, and costs no random draws.
    """

    _BANK_SIZE = 512

    def __init__(self, dim: int, rate: float, seed: int, device: torch.device) -> None:
        generator = torch.Generator().manual_seed(seed)
        is_kept = torch.rand(self._BANK_SIZE, dim, generator=generator) >= rate
        self._bank = (is_kept / (1 - rate)).to(device)

    def of(self, list_numbers: Tensor, step: int) -> Tensor:
        """Returns (L, d) factors for the lists with those (L,) numbers."""
        # Two rounds of multiplicative hashing, with the odd constants of splitmix64.
        mixed = (list_numbers + (step << 32)) * -0x40A7B892E31B1A47
        mixed = (mixed ^ (mixed >> 31)) * -0x6B2FB644ECCEEE15
        rows = (mixed >> 48) % self._BANK_SIZE
        return self._bank.index_select(0, to_device(rows, self._bank.device))
