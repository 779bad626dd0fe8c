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

from pickrank.model.adapter import ProbabilisticAdapter
from pickrank.model.gennorm import GenNorm
from pickrank.model.head import ResidualHead
from pickrank.model.packed import ListBatch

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
        """Scores with other vectors in place of the list's own. items: (M·N, d). Returns (M·N,).

        queries: (M, d), one for each copy of the list, or (N, d), one for each candidate.
        """
        copies = len(items) // len(self.batch.sims)
        list_of = torch.arange(len(items)) // (len(items) // len(queries))
        sims = (items.view(len(queries), -1, items.shape[1]) * queries[:, None]).sum(-1).view(-1)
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


def _fast(noisy: NoisyList, count: int, seed: int) -> Tensor:
    """Linearises the head at the samples' mean, and draws the N scores from their Gaussian.

    A score sums hundreds of independent coordinates, so only their variances matter.
    """
    query = _Normalised.of(noisy.batch.queries, noisy.stds[0] * noisy.noise_scale)
    item = _Normalised.of(noisy.batch.items, noisy.stds[1] * noisy.noise_scale)
    with torch.enable_grad():
        queries = query.mean.expand_as(item.mean).clone().requires_grad_()
        items = item.mean.requires_grad_()
        total = noisy.rescore(queries, items).sum()
        query_gradient, item_gradient = torch.autograd.grad(total, (queries, items))
    shared = query.effect(query_gradient).double()
    own = item.effect(item_gradient).square().sum(dim=1).double()
    # Cosine multiplies the two noises, which no gradient sees.
    own += (noisy.cosine_weight * query.std * item.std).square().sum(dim=1)
    covariance = shared @ shared.T + own.diag()
    covariance.diagonal().mul_(1 + 1e-9).add_(1e-30)
    root: Tensor = torch.linalg.cholesky(covariance).float()
    return torch.special.ndtri(uniform_points(count, len(root), seed)).mm(root.T)  # type: ignore[no-any-return]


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
        mean = self.mean.detach()
        # Normalising takes back part of any move along the vector itself.
        along = (gradient * mean).sum(dim=1, keepdim=True)
        return (gradient - along * mean) * self.std


def uniform_points(count: int, dim: int, seed: int) -> Tensor:
    """(count, dim) Sobol points in (0, 1), shifted at random by the seed."""
    shift = torch.rand(dim, generator=torch.Generator().manual_seed(seed))
    points = _sobol(count, 1 << (dim - 1).bit_length())[:, :dim]
    return (points + shift).frac_().clamp_(1e-6, 1 - 1e-6)


@lru_cache(maxsize=8)
def _sobol(count: int, dim: int) -> Tensor:
    return torch.quasirandom.SobolEngine(dim, scramble=True, seed=0).draw(count)
