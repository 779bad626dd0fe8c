"""Monte-Carlo scores: noise on the embeddings, passed through the head.

A sample of a vector is the frozen embedding plus its adapter's noise, normalised. All candidates
of a list share each sample of the query, so their scores are correlated.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from pickrank.nn.adapter import ProbabilisticAdapter
from pickrank.nn.batch import Batch
from pickrank.nn.gennorm import GenNorm
from pickrank.nn.networks import Networks

SamplerName = Literal["fast", "exact"]

# The exact sampler draws at most about this many numbers at a time.
_EXACT_VALUES = 2**20


def centred_noise(adapter: ProbabilisticAdapter, vectors: Tensor, scale: float) -> GenNorm:
    """Returns the adapter's spread and shape, times `scale`, around the frozen (..., d) vectors."""
    _, alpha, beta = adapter(vectors)
    return GenNorm(vectors, alpha * scale, beta)


def unit_samples(noise: GenNorm, count: int, generator: torch.Generator) -> Tensor:
    """Returns (count, ..., d) samples of length 1."""
    return F.normalize(noise.draw(count, generator), dim=-1)


@dataclass(frozen=True)
class Sampler:
    """Draws scores for L lists that each have N distinct candidates.

    Every list gets the same random numbers, so its samples do not depend on the other lists.
    """

    networks: Networks
    noise_scale: float
    # How much the base's logit, and each of the (F,) signals, rises with the cosine.
    base_slope: float
    signal_slopes: Tensor

    @torch.no_grad()
    def exact(self, batch: Batch, count: int, seed: int) -> Tensor:
        """Draws every vector, normalises it and runs the head. Returns (L, count, N) scores."""
        lists = (batch.take(row) for row in torch.arange(len(batch)).split(1))
        return torch.stack([self._exact_for_one(one, count, seed) for one in lists])

    @torch.no_grad()
    def fast(
        self, batch: Batch, query_std: Tensor, item_std: Tensor, count: int, seed: int
    ) -> Tensor:
        """Linearises the head, and draws (L, count, N) changes of the scores from their Gaussian.

        A score sums hundreds of independent coordinates, so only their variances matter. They come
        from the adapters' spreads: (L, d) for `batch.queries`, and (U, d) for `batch.items`.
        """
        by_list = len(batch), -1, batch.queries.shape[1]
        queries, items = batch.queries.view(by_list), batch.per_candidate(batch.items).view(by_list)
        query = _Normalised.of(queries, query_std.view(by_list) * self.noise_scale)
        item = _Normalised.of(items, batch.per_candidate(item_std).view(by_list) * self.noise_scale)

        # The gradients are taken at the samples' mean, which is shorter than a unit vector.
        cosine_changes = (item.mean * query.mean).sum(dim=-1) - (items * queries).sum(dim=-1)
        at_mean = self._moved(batch, query.mean, item.mean, cosine_changes)
        by_query, by_item, by_signals = self.networks.head.gradients(at_mean)
        by_cosine = by_signals @ self.signal_slopes
        by_cosine += self.base_slope * self.networks.head.base_weight
        by_cosine = by_cosine.view(len(batch), -1, 1)

        # (L, N, d) each. The query's noise is shared by its candidates, and an item's is its own.
        shared = query.effect(by_query.view(by_list).addcmul_(by_cosine, item.mean)).double()
        own = item.effect(by_item.view(by_list).addcmul_(by_cosine, query.mean))
        # The cosine also multiplies the two noises, which no gradient sees.
        product = (item.std * query.std).mul_(by_cosine)
        own_variance = own.square_().add_(product.square_()).sum(dim=-1)

        covariance = shared @ shared.mT
        # A little more on the diagonal keeps it positive definite through rounding.
        covariance.diagonal(dim1=1, dim2=2).add_(own_variance).mul_(1 + 1e-9).add_(1e-30)
        root: Tensor = torch.linalg.cholesky(covariance).float()
        return _normal_points(count, root.shape[1], seed) @ root.mT

    def _exact_for_one(self, one_list: Batch, count: int, seed: int) -> Tensor:
        """Returns (count, N) scores, by scoring `count` copies of the list with other vectors."""
        query, items = one_list.queries, one_list.per_candidate(one_list.items)
        query_noise = centred_noise(self.networks.query_adapter, query, self.noise_scale)
        item_noise = centred_noise(self.networks.candidate_adapter, items, self.noise_scale)
        cosines = (items * query).sum(dim=-1)
        generator = torch.Generator().manual_seed(seed)
        at_a_time = max(1, _EXACT_VALUES // items.numel())
        scores = []
        for start in range(0, count, at_a_time):
            size = min(at_a_time, count - start)
            drawn_queries = unit_samples(query_noise, size, generator)
            drawn_items = unit_samples(item_noise, size, generator)
            copies = replace(
                one_list,
                list_of=torch.arange(size).repeat_interleave(len(items)),
                base_logits=one_list.base_logits.repeat(size),
                signals=one_list.signals.repeat(size, 1),
            )
            cosine_changes = (drawn_items * drawn_queries).sum(dim=-1) - cosines
            copies = self._moved(copies, drawn_queries, drawn_items, cosine_changes)
            scores.append(self.networks.head(copies).view(size, -1))
        return torch.cat(scores)

    def _moved(self, batch: Batch, queries: Tensor, items: Tensor, cosine_changes: Tensor) -> Batch:
        """Returns the lists with other vectors, (L, 1, d) and (L, N, d), and signals to match."""
        changes = cosine_changes.flatten()
        return replace(
            batch,
            queries=queries.flatten(0, 1),
            items=items.flatten(0, 1),
            item_of=None,
            base_logits=batch.base_logits + self.base_slope * changes,
            signals=batch.signals + changes.outer(self.signal_slopes),
        )


@dataclass(frozen=True)
class _Normalised:
    """The mean and each coordinate's spread of (x + noise) / ‖x + noise‖, for unit vectors x."""

    mean: Tensor
    std: Tensor

    @classmethod
    def of(cls, vectors: Tensor, std: Tensor) -> "_Normalised":
        shrink = (1 + std.square().sum(dim=-1, keepdim=True)).rsqrt()
        return cls(vectors * shrink, std * shrink)

    def effect(self, gradient: Tensor) -> Tensor:
        """Returns how far each score moves with one standard deviation of each coordinate."""
        # Normalising takes back part of any move along the vector itself.
        along = (gradient * self.mean).sum(dim=-1, keepdim=True)
        return gradient.addcmul(along, self.mean, value=-1).mul_(self.std)


def uniform_points(count: int, dim: int, seed: int) -> Tensor:
    """Returns (count, dim) Sobol points in (0, 1), shifted at random by the seed."""
    shift = torch.rand(dim, generator=torch.Generator().manual_seed(seed))
    # Rounded up to a power of two, so that lists of many lengths share a few cached sequences.
    power_of_two = 1 << (dim - 1).bit_length()
    points = _sobol(count, power_of_two)[:, :dim]
    return (points + shift).frac_().clamp_(1e-6, 1 - 1e-6)


def _normal_points(count: int, dim: int, seed: int) -> Tensor:
    """Returns the normal quantiles of `uniform_points`. `ndtri` would take five times as long."""
    centred = uniform_points(count, dim, seed).mul_(2).sub_(1)
    return centred.erfinv_().mul_(math.sqrt(2))


@lru_cache(maxsize=8)
def _sobol(count: int, dim: int) -> Tensor:
    return torch.quasirandom.SobolEngine(dim, scramble=True, seed=0).draw(count)
