"""The objective of fine-tuning: the head's preference loss, on the base ranker's own logits.

For an encoder, only the query's side learns. Items keep their vectors, so a step embeds one text
for a list and not all its candidates, and stored items stay valid.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from pickrank.data.lists import EmbeddedLists
from pickrank.encoders.parts import MAX_CHARACTERS
from pickrank.encoders.tunable import Tunable
from pickrank.evaluation.ranking_metrics import NDCG, ranking_metrics
from pickrank.model.manifest import Manifest
from pickrank.nn.batch import Batch
from pickrank.nn.losses import PreferenceLoss
from pickrank.nn.packed import to_device
from pickrank.nn.pairs import make_pairs, position_weights
from pickrank.signals.featurise import featurise
from pickrank.training.objectives.objective import MetricValues, Objective, Schedule
from pickrank.training.precision import autocast

# A cross-encoder reads each pair, so a list brings only its picks and the best few of the others.
_PAIR_NEGATIVES = 5
# The rates suit a network of this width. A wider one gets less.
_USUAL_WIDTH = 384
_PROJECTION_RATE_FACTOR, _SCALE_RATE = 5, 0.01
_CPU_TEXTS, _GPU_TEXTS = 64, 256


@dataclass(frozen=True)
class TextLists:
    """L lists with C candidates, with the texts that the tuned model reads.

    Attributes:
        batch: Its `base_logits` are the frozen model's, and it has no signals.
        queries: (L,) texts. texts: (C,) texts, or none for an encoder.
        labels: (C,). biases: (L,) position biases. offsets: (C,) the log of being looked at.
    """

    batch: Batch
    queries: list[str]
    texts: list[str]
    labels: Tensor
    biases: Tensor
    offsets: Tensor

    @classmethod
    def of(cls, manifest: Manifest, lists: EmbeddedLists, numbers: Tensor) -> Self:
        batch, members = featurise(lists, manifest.base, ()), np.arange(len(lists.ids))
        biases, texts = manifest.position_bias.of_each(lists), []
        offsets = -biases[lists.list_of] * np.log1p(lists.positions)
        if manifest.base.cross_encoder and len(lists):
            places = lists.places_among_lowest(batch.base_logits.numpy())
            members = np.flatnonzero(places < _PAIR_NEGATIVES)
            batch = batch.with_only(torch.from_numpy(members))
            texts = [text[:MAX_CHARACTERS] for text in lists.items.texts[lists.item_of[members]]]
        queries = [(text or "")[:MAX_CHARACTERS] for text in lists.queries.texts[lists.query_of]]
        arrays = lists.labels[members], biases, offsets[members].astype(np.float32)
        return cls(batch, queries, texts, *map(torch.from_numpy, arrays))

    def take(self, rows: Tensor) -> "TextLists":
        members = self.batch.members(rows)
        queries = [self.queries[row] for row in rows.tolist()]
        texts = [self.texts[member] for member in members.tolist()] if self.texts else []
        labels, offsets = self.labels[members], self.offsets[members]
        return TextLists(self.batch.take(rows), queries, texts, labels, self.biases[rows], offsets)


class TunedBase(nn.Module):
    """The base ranker with a model that learns. So does its scale, which the head fits again."""

    def __init__(self, manifest: Manifest, device: torch.device) -> None:
        super().__init__()
        assert manifest.tunable is not None
        self.model = Tunable(manifest.tunable, manifest.recipe.tune_layers, device)
        self.log_scale = nn.Parameter(torch.zeros((), device=device))
        self._scale = manifest.base.scale

    def forward(self, lists: TextLists, batch: Batch) -> Tensor:
        """Returns the (C,) logits. `batch` is that of the lists, on this network's device."""
        if lists.texts:
            queries = [lists.queries[row] for row in lists.batch.list_of.tolist()]
            scores = self.model(list(zip(queries, lists.texts, strict=True)))
        else:
            vectors = self.model(lists.queries).index_select(0, batch.list_of)
            scores = (vectors * batch.per_candidate(batch.items)).sum(dim=1)
        logits: Tensor = scores * (self._scale * self.log_scale.exp())
        return logits


class EncoderObjective(Objective[TunedBase, TextLists]):
    """Tunes the base's model so that it scores picks above the other candidates."""

    stage = "encoder"
    validation_metrics = (NDCG, "mrr", "top1", "loss")
    watched = NDCG
    more_is_better = True

    def __init__(self, manifest: Manifest, train_lists: int, device: torch.device) -> None:
        recipe, reads_pairs = manifest.recipe, bool(manifest.base.cross_encoder)
        self.network = TunedBase(manifest, device)
        epochs, batch_size, rate = (1, 8, 5e-5) if reads_pairs else (3, 32, 2e-4)
        rate *= min(_USUAL_WIDTH / self.network.model.width, 1)
        self.schedule = Schedule(
            epochs=recipe.tune_epochs or epochs,
            patience=2,
            batch_size=recipe.tune_batch_size or min(max(train_lists // 1_000, batch_size), 512),
            learning_rate=recipe.tune_learning_rate or rate,
            warm_up_share=0.1,
            max_gradient_norm=1,
            is_slow=True,
        )
        self.prepare = partial(TextLists.of, manifest)
        self.statistics = MetricValues()
        self._recipe, self._device = recipe, device
        self._loss = PreferenceLoss(recipe.loss, recipe.beta, recipe.label_smoothing)
        self._autocast = autocast(recipe.precision, device)
        texts = _CPU_TEXTS if device.type == "cpu" else _GPU_TEXTS
        self._micro_batch = texts // (1 + _PAIR_NEGATIVES) if reads_pairs else texts
        last = f"model.weights.{len(self.network.model.names) - 1}"
        self._rates = {"log_scale": _SCALE_RATE}
        if not reads_pairs:
            self._rates[last] = _PROJECTION_RATE_FACTOR * self.schedule.learning_rate

    def losses(self, examples: TextLists, rows: Tensor, step: int) -> Iterator[Tensor]:
        for lists in self._micro_batches(examples, rows):
            yield self._logits_and_losses(self.network, lists)[1]

    def validate(self, network: TunedBase, examples: TextLists) -> Iterator[Mapping[str, Tensor]]:
        for lists in self._micro_batches(examples, torch.arange(len(examples.batch))):
            logits, losses = self._logits_and_losses(network, lists)
            list_of = lists.batch.list_of
            quality = ranking_metrics(logits.cpu().numpy(), lists.labels.numpy(), list_of.numpy())
            weights = position_weights(lists.labels, list_of, lists.biases)
            metrics = {name: weights * torch.from_numpy(each) for name, each in quality.items()}
            yield metrics | {"loss": losses}

    def learning_rate(self, parameter: str) -> float:
        return self._rates.get(parameter, self.schedule.learning_rate)

    def _micro_batches(self, examples: TextLists, rows: Tensor) -> Iterator[TextLists]:
        return map(examples.take, rows.split(self._micro_batch) if len(rows) else ())

    def _logits_and_losses(self, network: TunedBase, lists: TextLists) -> tuple[Tensor, Tensor]:
        batch, recipe = lists.batch.to(self._device), self._recipe
        with self._autocast:
            logits = network(lists, batch)
        # DPO's log-odds are beta × (score − reference). With this factor they start as the frozen
        # model's own logits, so that tuning refines what it knows and does not start from nothing.
        scores = logits if recipe.loss == "softmax" else logits * (1 + 1 / recipe.beta)
        pairs = make_pairs(lists.labels, lists.batch.list_of, len(batch), recipe.pairs)
        offsets = to_device(lists.offsets, self._device)
        return logits, self._loss.terms(scores, batch.base_logits, pairs.to(self._device), offsets)
