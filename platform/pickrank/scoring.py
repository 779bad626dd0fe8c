"""The one scoring path. Replies, evaluation and calibration all take their numbers from here."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pickrank.bundle import Bundle
from pickrank.data.cache import DiskCache
from pickrank.data.embedding import embed
from pickrank.data.encoders import Encoder, Role
from pickrank.data.lists import Indices, Lists
from pickrank.data.tensors import ListTensors
from pickrank.errors import InputError
from pickrank.model.calibration import Probabilities, SampledScores
from pickrank.model.confidence import Signs
from pickrank.model.gennorm import GenNorm
from pickrank.model.packed import ListBatch
from pickrank.model.pairs import is_picked
from pickrank.model.sampling import NoisyList, SamplerName, centred_noise, deviations


class Scorer:
    """A bundle, with the pretrained models that it names."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        manifest = bundle.manifest
        self.dim = manifest.shapes.embedding_dim
        self.encoder = Encoder(manifest.encoder) if manifest.encoder else None
        self.pair_scorer = manifest.base.pair_scorer()

    def prepare(self, lists: Lists, cache: DiskCache | None = None) -> Lists:
        """The lists with this model's vectors and its base's scores."""
        return self.bundle.manifest.base.scored(self.embed(lists, cache), self.pair_scorer, cache)

    def embed(self, lists: Lists, cache: DiskCache | None) -> Lists:
        lists = embed(lists, self.encoder, cache)
        if lists.dim != self.dim:
            raise InputError(
                f"{lists.places[0]}: its vectors have {lists.dim} numbers, but the model takes "
                f"{self.dim}; use the encoder that it was trained with"
            )
        return lists

    def tensors(self, prepared: Lists) -> ListTensors:
        return ListTensors.of(prepared, self.bundle.manifest.base)

    def scores(self, lists: ListTensors) -> Tensor:
        """(C,) for all the lists."""
        return torch.cat([self.bundle.networks.head(part.batch) for part in lists.in_passes()])

    def rank_each(self, lists: ListTensors) -> Iterator["RankedList"]:
        for row in torch.arange(len(lists)).split(1) if len(lists) else ():
            yield RankedList(self.bundle, lists.take(row).batch)

    def judge_each(self, prepared: Lists) -> Iterator[tuple["RankedList", NDArray[np.bool_]]]:
        """Each list, with (N,) whether each result, best first, was picked."""
        lists = self.tensors(prepared)
        picked = is_picked(lists.labels, torch.from_numpy(prepared.list_of), len(lists)).numpy()
        for start, ranked in zip(prepared.starts, self.rank_each(lists), strict=True):
            yield ranked, picked[start + ranked.order]

    def noise(self, vectors: Tensor, role: Role) -> GenNorm:
        """The distribution of samples around (B, d) vectors, before they are normalised."""
        scale = self.bundle.manifest.calibration.noise_scale
        return centred_noise(self.bundle.networks.adapter(role)(vectors), vectors, scale)


class RankedList:
    """One list's scores and samples, computed so that the candidates' order cannot matter.

    order: (N,) positions in the list, best first, and in the order given among equals.
    """

    def __init__(self, bundle: Bundle, batch: ListBatch) -> None:
        self._bundle = bundle
        distinct, distinct_of = _distinct(batch)
        scores = bundle.networks.head(distinct)
        best_first = scores.argsort(descending=True, stable=True)
        # Samplers spend their best Sobol dimensions on the first candidates.
        self._batch = _select(distinct, best_first)
        self.order: Indices = scores[distinct_of].argsort(descending=True, stable=True).numpy()
        self.scores = scores[distinct_of][self.order]
        # Candidates that are the same to the model share their samples: (N,) columns of those.
        self.column_of = best_first.argsort()[distinct_of][self.order]

    @property
    def ties_first(self) -> int:
        """How many candidates share the best score."""
        return int((self.scores == self.scores[0]).sum())

    def noisy(self, noise_scale: float) -> NoisyList:
        query, items = self._adapted
        return NoisyList(
            self._bundle.networks.head,
            self._batch,
            centred_noise(query, self._batch.queries, noise_scale),
            centred_noise(items, self._batch.items, noise_scale),
            self._bundle.manifest.base.cosine_weight,
        )

    def sample(
        self, noise_scale: float, sampler: SamplerName, count: int, seed: int = 0
    ) -> SampledScores:
        drawn = deviations(self.noisy(noise_scale), sampler, count, seed)
        return SampledScores(self.scores, drawn[:, self.column_of])

    def unsampled(self) -> SampledScores:
        return SampledScores(self.scores, torch.zeros(1, len(self.scores)))

    def served_probabilities(self, samples: int) -> Probabilities:
        """(N,) as a reply with the default seed and sampler gives them."""
        calibration = self._bundle.manifest.calibration
        return self.probabilities(
            self.sample(calibration.noise_scale, calibration.sampler, samples)
        )

    def probabilities(self, sampled: SampledScores) -> Probabilities:
        """(N,) calibrated."""
        calibration = self._bundle.manifest.calibration
        probabilities = sampled.probabilities(calibration.temperature)
        if calibration.confidence and self.has_leader:
            return calibration.confidence.correct(probabilities, self.signs(sampled))
        return probabilities

    @property
    def has_leader(self) -> bool:
        """Whether one candidate is ahead of at least one other, and level with none."""
        return len(self.scores) > 1 and self.ties_first == 1

    def signs(self, sampled: SampledScores) -> Signs:
        spread = (sampled.deviations[:, 0] - sampled.deviations[:, 1]).square().mean().sqrt()
        return Signs(
            margin_over_spread=math.log1p((self.scores[0] - self.scores[1]) / (spread + 1e-6)),
            query_std=self.query_std,
            distance_from_training=float(self._distance),
            top_score=float(self.scores[0]),
            top_similarity=float(self._batch.sims[0]),
        )

    @cached_property
    def query_std(self) -> float:
        """The RMS spread of a coordinate, at a noise scale of 1."""
        return float(self._adapted[0].std.square().mean().sqrt())

    @property
    def novelty(self) -> float:
        return float(self._bundle.novelty["query"].share_nearer(self._distance))

    @cached_property
    def _distance(self) -> Tensor:
        return self._bundle.novelty["query"].distance(self._batch.queries)

    def softmax_probabilities(self) -> Probabilities:
        return self.unsampled().probabilities(self._bundle.manifest.calibration.softmax_temperature)

    @cached_property
    def _adapted(self) -> tuple[GenNorm, GenNorm]:
        networks, batch = self._bundle.networks, self._batch
        return networks.query_adapter(batch.queries), networks.candidate_adapter(batch.items)


def content_keys(vectors: Tensor) -> Tensor:
    """(B,) sort keys. A projection, not a hash, so that an encoder's rounding keeps the order."""
    return (vectors * _direction(vectors.shape[1])).sum(dim=1)


def _distinct(batch: ListBatch) -> tuple[ListBatch, Tensor]:
    """One list's distinct candidates, sorted by content, and each candidate's place among them."""
    items = batch.items if batch.item_of is None else batch.items[batch.item_of]
    keys = content_keys(items) + batch.base_logits
    _, first, distinct_of = np.unique(keys.numpy(), return_index=True, return_inverse=True)
    unshared = replace(batch, items=items, item_of=None)
    return _select(unshared, torch.from_numpy(first)), torch.from_numpy(distinct_of)


def _select(batch: ListBatch, rows: Tensor) -> ListBatch:
    columns = ("items", "list_of", "sims", "base_logits", "base_probs")
    return replace(batch, **{name: getattr(batch, name).index_select(0, rows) for name in columns})


@lru_cache
def _direction(dim: int) -> Tensor:
    return torch.randn(dim, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
