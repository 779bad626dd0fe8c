"""The one scoring path. Replies, evaluation and calibration all take their numbers from here."""

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pickrank.data.contents import Indices
from pickrank.data.embedding import Embedder
from pickrank.data.lists import Lists
from pickrank.data.tensors import ListTensors
from pickrank.encoders.pretrained import Role
from pickrank.errors import InputError
from pickrank.model.bundle import Bundle
from pickrank.nn.gennorm import GenNorm
from pickrank.nn.packed import ListBatch
from pickrank.nn.pairs import is_picked
from pickrank.uncertainty.calibration import Probabilities, SampledScores
from pickrank.uncertainty.confidence import Signs
from pickrank.uncertainty.sampling import NoisyList, SamplerName, centred_noise, deviations


class Scorer:
    """A bundle, with the pretrained models that it names."""

    def __init__(self, bundle: Bundle, embedder: Embedder | None = None) -> None:
        self.bundle = bundle
        self.embedder = embedder or Embedder()
        self.dim = bundle.manifest.shapes.embedding_dim
        self._spreads = _ItemSpreads(bundle)

    def with_networks_of(self, bundle: Bundle) -> "Scorer":
        """For a bundle with the same adapters and catalogue, which need not be indexed again."""
        scorer = copy(self)
        scorer.bundle = bundle
        return scorer

    def prepare(self, lists: Lists) -> Lists:
        """The lists with this model's vectors and its base's scores."""
        lists = self.embedder.lists(lists, self.bundle.manifest.encoder)
        if lists.dim != self.dim:
            raise InputError(
                f"{lists.places[0]}: its vectors have {lists.dim} numbers, but the model takes "
                f"{self.dim}; use the encoder that it was trained with"
            )
        return self.bundle.manifest.base.scored(lists, self.embedder)

    def tensors(self, prepared: Lists) -> ListTensors:
        return ListTensors.of(prepared, self.bundle.manifest.base)

    def scores(self, lists: ListTensors) -> Tensor:
        """(C,) for all the lists."""
        return torch.cat([self.bundle.networks.head(part.batch) for part in lists.in_passes()])

    def rank_each(self, lists: ListTensors) -> Iterator["RankedList"]:
        for row in torch.arange(len(lists)).split(1) if len(lists) else ():
            yield RankedList(self.bundle, self._spreads, lists.take(row).batch)

    def judge_each(self, prepared: Lists) -> Iterator[tuple["RankedList", NDArray[np.bool_]]]:
        """Each list, with (N,) whether each result, best first, was picked."""
        lists = self.tensors(prepared)
        picked = is_picked(lists.labels, torch.from_numpy(prepared.list_of), len(lists)).numpy()
        for start, ranked in zip(prepared.starts, self.rank_each(lists), strict=True):
            yield ranked, picked[start + ranked.order]

    def noise(self, vectors: Tensor, role: Role) -> GenNorm:
        """The distribution of samples around (B, d) vectors, before they are normalised."""
        scale = self.bundle.manifest.calibration.noise_scale
        return centred_noise(self.bundle.networks.adapter(role), vectors, scale)


class _ItemSpreads:
    """The candidate adapter's output. A catalogue's items, known by vector, have it ready."""

    def __init__(self, bundle: Bundle) -> None:
        self._adapter = bundle.networks.candidate_adapter
        self._ready = bundle.catalogue_std
        vectors = bundle.catalogue.contents.vectors if bundle.catalogue else ()
        self._row_of = {hash(vector.tobytes()): row for row, vector in enumerate(vectors)}

    def __call__(self, items: Tensor) -> Tensor:
        """(N, d) → (N, d)."""
        if self._ready is None:
            return self._adapter.std(items)
        rows = [self._row_of.get(hash(vector.tobytes()), -1) for vector in items.numpy()]
        spreads = self._ready[rows]
        if new := [index for index, row in enumerate(rows) if row < 0]:
            spreads[new] = self._adapter.std(items[new])
        return spreads


class RankedList:
    """One list's scores and samples, computed so that the candidates' order cannot matter.

    order: (N,) positions in the list, best first, and in the order given among equals.
    """

    def __init__(self, bundle: Bundle, spreads: _ItemSpreads, batch: ListBatch) -> None:
        self.bundle = bundle
        self._spreads = spreads
        distinct, distinct_of = _distinct(batch)
        scores = bundle.networks.head(distinct)
        best_first = scores.argsort(descending=True, stable=True)
        # Samplers spend their best Sobol dimensions on the first candidates.
        self._batch = _select(distinct, best_first)
        self.order: Indices = scores[distinct_of].argsort(descending=True, stable=True).numpy()
        self.scores = scores[distinct_of][self.order]
        self.base_probs = batch.base_probs[self.order]
        # Candidates that are the same to the model share their samples: (N,) columns of those.
        self.column_of = best_first.argsort()[distinct_of][self.order]

    @property
    def ties_first(self) -> int:
        """How many candidates share the best score."""
        return int((self.scores == self.scores[0]).sum())

    def noisy(self, noise_scale: float) -> NoisyList:
        networks = self.bundle.networks
        return NoisyList(
            networks.head,
            self._batch,
            (networks.query_adapter, networks.candidate_adapter),
            self._stds,
            noise_scale,
            self.bundle.manifest.base.cosine_weight,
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
        calibration = self.bundle.manifest.calibration
        return self.probabilities(
            self.sample(calibration.noise_scale, calibration.sampler, samples)
        )

    def probabilities(self, sampled: SampledScores) -> Probabilities:
        """(N,) calibrated."""
        calibration = self.bundle.manifest.calibration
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
        return float(self._stds[0].square().mean().sqrt())

    @property
    def novelty(self) -> float:
        return float(self.bundle.novelty["query"].share_nearer(self._distance))

    @cached_property
    def _distance(self) -> Tensor:
        return self.bundle.novelty["query"].distance(self._batch.queries)

    def softmax_probabilities(self) -> Probabilities:
        return self.unsampled().probabilities(self.bundle.manifest.calibration.softmax_temperature)

    @cached_property
    def _stds(self) -> tuple[Tensor, Tensor]:
        networks, batch = self.bundle.networks, self._batch
        return networks.query_adapter.std(batch.queries), self._spreads(batch.items)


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
