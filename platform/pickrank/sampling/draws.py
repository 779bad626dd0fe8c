"""Monte-Carlo draws of a list's scores: how far each could be from the truth.

A draw joins three doubts. The heads learned from other lists, so their disagreement gives the
jackknife's variance of what they share. Each item has an appeal of its own, which only its showings
reveal. And the adapters say how uncertain the two vectors are.
"""

import math
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor
from torch.nn import functional as F

from pickrank.data.columns import Indices
from pickrank.nn.adapter import ProbabilisticAdapter
from pickrank.nn.frozen_heads import Singles
from pickrank.nn.gennorm import GenNorm

Floats = NDArray[np.float64]

# The adapters' spreads say where a vector's partner may lie. Its own noise is at most this much.
MOST_NOISE = 0.125
_MOST_KEPT_VALUES = 2**18
# Counts ignore who an item's rivals were, so they use only about this share of what a showing says.
_EFFICIENCY = 0.5
# The variances of an item's appeal, in log-odds, among which the likeliest is taken.
_PRIOR_VARIANCES = np.geomspace(0.003, 9, 40)


class Spread(BaseModel):
    """The fitted sizes of the doubts that the heads do not show themselves."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    # The factor on the adapters' spreads.
    noise_scale: float = Field(MOST_NOISE, gt=0)
    # The variance of the appeal of an item that was never shown, in log-odds.
    item_variance: float = Field(0.0, ge=0)
    # What a showing says of its item, as a share of what it would if every list were alike.
    information_share: float = Field(1.0, ge=0)

    @classmethod
    def of_vectors(cls, dim: int, lists: int) -> Self:
        """The more lists there are for each coordinate, the better is a vector's meaning known."""
        return cls(noise_scale=min(math.sqrt(dim / max(lists, 1)), MOST_NOISE))

    def with_prior(self, item_of: Indices, picks: Floats, known: Floats, if_new: Floats) -> Self:
        """Fits the items' prior: how far the truth lies from what is said of a new item.

        For each of C candidates: its item, its share of its list's picks, its probability, and the
        one that it gets if every item looks new. An item's overall appeal shows in how far its
        picks surprise, which the marginal likelihood weighs. Its appeal to certain queries shows
        in how far its picks move those log-odds. The larger of the two counts.
        """
        surprise = np.bincount(item_of, picks - if_new)
        information = np.bincount(item_of, if_new * (1 - if_new)).clip(1e-9)
        variances = information * (1 + _PRIOR_VARIANCES[:, None] * information)
        overall = _PRIOR_VARIANCES[
            (np.log(variances) + surprise**2 / variances).sum(axis=1).argmin()
        ]
        moves = np.log(known.clip(1e-3)) - np.log(if_new.clip(1e-3))
        by_query = np.average(moves**2, weights=known + if_new)
        return self.model_copy(update={"item_variance": float(max(overall, by_query))})

    def with_information(self, probabilities: Floats, tallies: Singles) -> Self:
        """Fits what a showing says, from C candidates' probabilities and their (C, 2) tallies.

        That is p(1 − p). The items' pick rates stand in for p, so that only tallies are kept.
        """
        rates = _pick_rates(tallies)
        share = float(probabilities @ (1 - probabilities) / (rates @ (1 - rates)))
        return self.model_copy(update={"information_share": _EFFICIENCY * min(share, 1.0)})

    def item_variances(self, tallies: Singles) -> Singles:
        """Returns (...) posterior variances by Laplace's approximation, from (..., 2) tallies."""
        rates = _pick_rates(tallies)
        information = self.information_share * tallies[..., 0] * rates * (1 - rates)
        return np.asarray(self.item_variance / (1 + self.item_variance * information))


def _pick_rates(tallies: Singles) -> Singles:
    return np.asarray((tallies[..., 1] + 0.5) / (tallies[..., 0] + 2))


class Vectors(NamedTuple):
    """The queries, with N = 1, or the candidates of L lists: (L, N, d) vectors and spreads."""

    values: Singles
    stds: Singles


def draw_heads_and_items(by_head: Singles, variances: Singles, count: int, seed: int) -> Singles:
    """Returns (L, N, count) deviations, from (L, N, K) scores and the (L, N) items' variances.

    Every list gets the same random numbers, so its draws do not depend on the other lists.
    """
    _, size, heads = by_head.shape
    deviations = by_head - by_head.mean(axis=2, keepdims=True)
    # Scores only compare, so a head may shift a whole list without disagreeing.
    deviations -= deviations.mean(axis=1, keepdims=True)
    deviations *= math.sqrt((heads - 1) / heads)
    normal = _normal(heads + size, count, seed, stream=0)
    return np.asarray(deviations @ normal[:heads] + np.sqrt(variances)[..., None] * normal[heads:])


def draw_cosines(query: Vectors, items: Vectors, count: int, seed: int) -> Singles:
    """Returns (L, N, count) changes of the cosines as both vectors get their noise, to first order.

    A list's candidates share each draw of its query, so their changes are correlated.
    """
    _, size, dim = items.values.shape
    cosines = np.vecdot(items.values, query.values)[..., None]
    # Normalising takes back any move of a vector along itself.
    shared = (items.values - cosines * query.values) * query.stds
    own = (query.values - cosines * items.values) * items.stds
    changes = shared @ _normal(dim, count, seed, stream=1)
    changes += np.sqrt(np.vecdot(own, own))[..., None] * _normal(size, count, seed, stream=2)
    return np.asarray(changes)


def centred_noise(adapter: ProbabilisticAdapter, vectors: Tensor, scale: float) -> GenNorm:
    """Returns the adapter's spread and shape, times `scale`, around the frozen (..., d) vectors."""
    _, alpha, beta = adapter(vectors)
    return GenNorm(vectors, alpha * scale, beta)


def unit_samples(noise: GenNorm, count: int, generator: torch.Generator) -> Tensor:
    """Returns (count, ..., d) samples of length 1."""
    return F.normalize(noise.draw(count, generator), dim=-1)


def _normal(rows: int, count: int, seed: int, stream: int) -> Singles:
    """Returns (rows, count) standard normal numbers, which the caller must not change."""
    # Rounded up to a power of two, so that lists of many lengths share a few cached tables.
    most = 1 << (rows - 1).bit_length()
    is_small = most * count <= _MOST_KEPT_VALUES
    return (_kept_table if is_small else _table)(most, count, seed, stream)[:rows]


def _table(rows: int, count: int, seed: int, stream: int) -> Singles:
    table = np.random.default_rng([seed, stream]).standard_normal((rows, count), np.float32)
    return np.asarray(table - table.mean(axis=1, keepdims=True))


_kept_table = lru_cache(32)(_table)
