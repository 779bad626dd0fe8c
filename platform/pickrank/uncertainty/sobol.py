"""Quasi-random numbers: scrambled Sobol points, which fill a space more evenly than draws do."""

import math
from collections.abc import Callable
from functools import lru_cache, wraps

import torch
from torch import Tensor

from pickrank.nn.frozen_head import Singles

# From a count, a number of dimensions and a seed, to points that the caller must not change.
Points = Callable[[int, int, int], Singles]

_MOST_KEPT_VALUES = 2**16


def _kept_if_small(points: Points) -> Points:
    """Most requests use the default count and seed, and so the same points."""
    kept = lru_cache(128)(points)

    @wraps(points)
    def either(count: int, dim: int, seed: int) -> Singles:
        return (kept if count * dim <= _MOST_KEPT_VALUES else points)(count, dim, seed)

    return either


@_kept_if_small
def normal_points(count: int, dim: int, seed: int) -> Singles:
    """Returns (dim, count) standard normal numbers, with a mean of exactly 0 in each dimension."""
    # `ndtri` would take five times as long.
    normal = _uniform_points(count, dim, seed).mul_(2).sub_(1).erfinv_().mul_(math.sqrt(2))
    return (normal - normal.mean(dim=0)).T.contiguous().numpy()


@_kept_if_small
def gumbel_points(count: int, dim: int, seed: int) -> Singles:
    """Returns (count, dim) standard Gumbel numbers, which are independent of the normal ones."""
    uniform = _uniform_points(count, 2 * dim, seed)[:, dim:]
    return -(-uniform.log()).log().numpy()


def _uniform_points(count: int, dim: int, seed: int) -> Tensor:
    """Returns (count, dim) points in (0, 1), shifted at random by the seed."""
    shift = torch.rand(dim, generator=torch.Generator().manual_seed(seed))
    # Rounded up to a power of two, so that lists of many lengths share a few cached sequences.
    power_of_two = 1 << (dim - 1).bit_length()
    points = _sobol(count, power_of_two)[:, :dim]
    return (points + shift).frac_().clamp_(1e-6, 1 - 1e-6)


@lru_cache(maxsize=8)
def _sobol(count: int, dim: int) -> Tensor:
    return torch.quasirandom.SobolEngine(dim, scramble=True, seed=0).draw(count)
