"""Monte-Carlo scores: noise on the embeddings, passed through the head.

A sample of a vector is the frozen embedding plus its adapter's noise, normalised. All candidates
of a list share each sample of the query, so their scores are correlated.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pickrank.nn.adapter import ProbabilisticAdapter
from pickrank.nn.batch import Batch
from pickrank.nn.frozen_head import FrozenHead, Singles
from pickrank.nn.gennorm import GenNorm
from pickrank.nn.networks import Networks
from pickrank.system.pacing import paced
from pickrank.uncertainty.sobol import normal_points

SamplerName = Literal["fast", "exact"]

# The fast sampler draws for this many of a list's best candidates. The others borrow their draws.
CONTENDERS = 32
# The exact sampler draws at most about this many numbers at a time.
_EXACT_VALUES = 2**20


def centred_noise(adapter: ProbabilisticAdapter, vectors: Tensor, scale: float) -> GenNorm:
    """Returns the adapter's spread and shape, times `scale`, around the frozen (..., d) vectors."""
    _, alpha, beta = adapter(vectors)
    return GenNorm(vectors, alpha * scale, beta)


def unit_samples(noise: GenNorm, count: int, generator: torch.Generator) -> Tensor:
    """Returns (count, ..., d) samples of length 1."""
    return F.normalize(noise.draw(count, generator), dim=-1)


class Vectors(NamedTuple):
    """The queries, with N = 1, or the candidates of L lists, as the fast sampler reads them.

    values: (L, N, d) unit vectors. stds: (L, N, d) their adapter's spreads. terms: (L, N, hidden)
    their terms in the head's first layer, or None if the head is linear.
    """

    values: Singles
    stds: Singles
    terms: Singles | None


@dataclass(frozen=True)
class Sampler:
    """Draws how far the scores of a list's distinct candidates move with the noise.

    Every list gets the same random numbers, so its samples do not depend on the other lists.
    """

    networks: Networks
    head: FrozenHead
    noise_scale: float
    # How much the base's logit, and each of the (F,) signals, rises with the cosine.
    base_slope: float
    signal_slopes: Singles

    @torch.no_grad()
    def exact(self, one_list: Batch, count: int, seed: int) -> Singles:
        """Draws every vector, normalises it and runs the head. Returns (N, count) deviations."""
        query, items = one_list.queries, one_list.per_candidate(one_list.items)
        query_noise = centred_noise(self.networks.query_adapter, query, self.noise_scale)
        item_noise = centred_noise(self.networks.candidate_adapter, items, self.noise_scale)
        cosines = (items * query).sum(dim=-1)
        generator, slopes = torch.Generator().manual_seed(seed), torch.tensor(self.signal_slopes)
        at_a_time = max(1, _EXACT_VALUES // items.numel())
        scores = []
        for start in paced(range(0, count, at_a_time)):
            size = min(at_a_time, count - start)
            drawn_queries = unit_samples(query_noise, size, generator)
            drawn_items = unit_samples(item_noise, size, generator)
            changes = ((drawn_items * drawn_queries).sum(dim=-1) - cosines).flatten()
            # Each sample is a copy of the list, with other vectors and with signals to match.
            copies = Batch(
                queries=drawn_queries.flatten(0, 1),
                items=drawn_items.flatten(0, 1),
                item_of=None,
                list_of=torch.arange(size).repeat_interleave(len(items)),
                base_logits=one_list.base_logits.repeat(size) + self.base_slope * changes,
                signals=one_list.signals.repeat(size, 1) + changes.outer(slopes),
            )
            scores.append(self.networks.head(copies).view(size, -1))
        drawn = torch.cat(scores)
        # The noise gives a spread, and moves no score.
        return (drawn - drawn.mean(dim=0)).T.contiguous().numpy()

    def fast(
        self, query: Vectors, items: Vectors, signals: Singles, count: int, seed: int
    ) -> tuple[Singles, Singles]:
        """Linearises the head, and draws the scores' deviations from the Gaussian that results.

        A score sums hundreds of independent coordinates, so only their variances matter.

        Args:
            query, items: L lists of N candidates each, best first.
            signals: (L, N, F).

        Returns:
            (L, K, count) deviations of the first K candidates, where K is `CONTENDERS` at most,
            and the (L, N) standard deviations of all the scores.
        """
        ours = _Normalised.of(query, self.noise_scale)
        theirs = _Normalised.of(items, self.noise_scale)
        by_query, by_item, by_cosine = self._gradients(ours, theirs, signals)

        # (L, N, d) each. The query's noise is shared by its candidates, and an item's is its own.
        shared, own = ours.effect(by_query), theirs.effect(by_item)
        # The cosine also multiplies the two noises, which no gradient sees.
        product = np.square(theirs.std) @ np.square(ours.std).mT * np.square(by_cosine)
        own_variance = np.vecdot(own, own) + product[..., 0]

        contenders = shared[:, :CONTENDERS].astype(np.float64)
        covariance, width = contenders @ contenders.mT, contenders.shape[1]
        # A little more on the diagonal keeps it positive definite through rounding.
        diagonal = covariance.reshape(len(covariance), -1)[:, :: width + 1]
        diagonal += own_variance[:, :width] + 1e-9 * diagonal + 1e-30
        root = np.linalg.cholesky(covariance).astype(np.float32)
        deviations = root @ normal_points(count, width, seed)
        return deviations, np.sqrt(np.vecdot(shared, shared) + own_variance)

    def _gradients(
        self, query: "_Normalised", items: "_Normalised", signals: Singles
    ) -> tuple[Singles, Singles, Singles]:
        """Returns each score's gradient by its query and its item, (L, N, d), and by its cosine.

        They are taken at the samples' mean, which is shorter than a unit vector.
        """
        of_base = self.base_slope * self.head.base_weight
        if query.terms is None or items.terms is None:
            by_cosine = self.head.signal_weights @ self.signal_slopes + of_base
            return items.mean * by_cosine, query.mean * by_cosine, by_cosine
        # The first signal is the cosine.
        cosine_changes = signals[..., :1] * (items.shrink * query.shrink - 1)
        signals = signals + cosine_changes * self.signal_slopes
        terms = items.terms * items.shrink + query.terms * query.shrink
        rows = (each.reshape(cosine_changes.size, -1) for each in (signals, terms))
        by_query, by_item, by_signals = (
            each.reshape(*signals.shape[:2], -1) for each in self.head.gradients(*rows)
        )
        by_cosine = (by_signals @ self.signal_slopes + of_base)[..., None]
        by_query += by_cosine * items.mean
        by_item += by_cosine * query.mean
        return by_query, by_item, by_cosine


class _Normalised(NamedTuple):
    """The mean and each coordinate's spread of (x + noise) / ‖x + noise‖, for unit vectors x.

    The mean is x times `shrink`, (L, N, 1). `terms` are those of x itself.
    """

    mean: Singles
    std: Singles
    shrink: Singles
    terms: Singles | None

    @classmethod
    def of(cls, vectors: Vectors, noise_scale: float) -> "_Normalised":
        shrink = (1 + noise_scale**2 * np.vecdot(vectors.stds, vectors.stds)[..., None]) ** -0.5
        std = vectors.stds * (shrink * noise_scale)
        return cls(vectors.values * shrink, std, shrink, vectors.terms)

    def effect(self, gradient: Singles) -> Singles:
        """Returns how far each score moves with one standard deviation of each coordinate."""
        # Normalising takes back part of any move along the vector itself.
        effect: Singles = gradient - np.vecdot(gradient, self.mean)[..., None] * self.mean
        effect *= self.std
        return effect
