"""Monte-Carlo scores for one list: noise on the embeddings, passed through the head.

A sample of a vector is the frozen embedding plus its adapter's noise, normalised. All candidates
share each sample of the query, so their scores are correlated.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from pickrank.nn.adapter import ProbabilisticAdapter
from pickrank.nn.gennorm import GenNorm
from pickrank.nn.head import ResidualHead
from pickrank.nn.packed import ListBatch

SamplerName = Literal["fast", "exact"]

_EXACT_VALUES_PER_PASS = 2**20


def centred_noise(adapter: ProbabilisticAdapter, vectors: Tensor, scale: float) -> GenNorm:
    """The adapter's spread and shape, times `scale`, around the frozen (..., d) vectors."""
    _, alpha, beta = adapter(vectors)
    return GenNorm(vectors, alpha * scale, beta)


def unit_samples(noise: GenNorm, count: int, generator: torch.Generator) -> Tensor:
    """Returns (count, ..., d)."""
    return F.normalize(noise.draw(count, generator), dim=-1)


@dataclass(frozen=True)
class NoisyList:
    """One list of N distinct candidates, with the noise of its (1, d) query and (N, d) items."""

    head: ResidualHead
    batch: ListBatch
    adapters: tuple[ProbabilisticAdapter, ProbabilisticAdapter]
    # The adapters' spreads of the query and the items, which the caller may have at hand.
    stds: tuple[Tensor, Tensor]
    noise_scale: float
    # How much the base logit moves with the similarity: 0 unless the base is cosine.
    cosine_weight: float

    def rescore(self, queries: Tensor, items: Tensor) -> Tensor:
        """Scores M copies of the list with other vectors. (M, d) and (M·N, d) → (M·N,)."""
        copies = len(queries)
        list_of = torch.arange(len(items)) // len(self.batch.sims)
        sims = (items.view(copies, -1, items.shape[1]) * queries[:, None]).sum(-1).view(-1)
        moved = self.cosine_weight * (sims - self.batch.sims.repeat(copies))
        batch = replace(
            self.batch,
            queries=queries,
            items=items,
            list_of=list_of,
            sims=sims,
            base_logits=self.batch.base_logits.repeat(copies) + moved,
            base_probs=self.batch.base_probs.repeat(copies),
        )
        scores: Tensor = self.head(batch)
        return scores


def deviations(noisy: NoisyList, sampler: SamplerName, count: int, seed: int) -> Tensor:
    """(count, N) sampled scores less their mean: the noise gives a spread, and moves no score."""
    scores = _SAMPLERS[sampler](noisy, count, seed)
    return scores - scores.mean(dim=0)


@torch.no_grad()
def _exact(noisy: NoisyList, count: int, seed: int) -> Tensor:
    """Draws every vector, normalises it and runs the head."""
    generator = torch.Generator().manual_seed(seed)
    per_pass = max(1, _EXACT_VALUES_PER_PASS // noisy.batch.items.numel())
    query_noise = centred_noise(noisy.adapters[0], noisy.batch.queries, noisy.noise_scale)
    item_noise = centred_noise(noisy.adapters[1], noisy.batch.items, noisy.noise_scale)
    parts = []
    for start in range(0, count, per_pass):
        size = min(per_pass, count - start)
        queries = unit_samples(query_noise, size, generator).flatten(0, 1)
        items = unit_samples(item_noise, size, generator).flatten(0, 1)
        parts.append(noisy.rescore(queries, items).view(size, -1))
    return torch.cat(parts)


@torch.no_grad()
def _fast(noisy: NoisyList, count: int, seed: int) -> Tensor:
    """Linearises the head at the samples' mean, and draws the N scores from their Gaussian.

    A score sums hundreds of independent coordinates, so only their variances matter.
    """
    query = _Normalised.of(noisy.batch.queries, noisy.stds[0] * noisy.noise_scale)
    item = _Normalised.of(noisy.batch.items, noisy.stds[1] * noisy.noise_scale)
    sims = item.mean @ query.mean[0]
    at_mean = replace(noisy.batch, queries=query.mean, items=item.mean, sims=sims)
    by_query, by_item, by_sim = noisy.head.gradients(at_mean)
    by_sim = (by_sim + noisy.cosine_weight * noisy.head.base_weight)[:, None]
    shared = query.effect(by_query.addcmul_(by_sim, item.mean)).double()
    own = item.effect(by_item.addcmul_(by_sim, query.mean)).square_()
    # The similarity multiplies the two noises, which no gradient sees.
    own = own.add_((item.std * query.std).mul_(by_sim).square_()).sum(dim=1)
    covariance = shared @ shared.T
    covariance.diagonal().add_(own).mul_(1 + 1e-9).add_(1e-30)
    root: Tensor = torch.linalg.cholesky(covariance).float()
    # The normal quantile. `ndtri` takes five times as long.
    normal = uniform_points(count, len(root), seed).mul_(2).sub_(1).erfinv_().mul_(2**0.5)
    return normal @ root.T


_SAMPLERS: dict[str, Callable[[NoisyList, int, int], Tensor]] = {"fast": _fast, "exact": _exact}


@dataclass(frozen=True)
class _Normalised:
    """The mean and per-coordinate spread of (x + noise) / ‖x + noise‖, for unit vectors x."""

    mean: Tensor
    std: Tensor

    @classmethod
    def of(cls, vectors: Tensor, std: Tensor) -> "_Normalised":
        shrink = (1 + std.square().sum(dim=1, keepdim=True)).rsqrt()
        return cls(vectors * shrink, std * shrink)

    def effect(self, gradient: Tensor) -> Tensor:
        """(N, d): how far each score moves with one standard deviation of each coordinate."""
        # Normalising takes back part of any move along the vector itself.
        along = (gradient * self.mean).sum(dim=1, keepdim=True)
        return gradient.addcmul(along, self.mean, value=-1).mul_(self.std)


def uniform_points(count: int, dim: int, seed: int) -> Tensor:
    """(count, dim) Sobol points in (0, 1), shifted at random by the seed."""
    shift = torch.rand(dim, generator=torch.Generator().manual_seed(seed))
    points = _sobol(count, 1 << (dim - 1).bit_length())[:, :dim]
    return (points + shift).frac_().clamp_(1e-6, 1 - 1e-6)


@lru_cache(maxsize=8)
def _sobol(count: int, dim: int) -> Tensor:
    return torch.quasirandom.SobolEngine(dim, scramble=True, seed=0).draw(count)
