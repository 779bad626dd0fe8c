"""The generalised Gaussian, p(x) ∝ exp(−(|x − mu| / alpha)^beta), independent per coordinate."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

# Where exp() would overflow float32. Only points of no conceivable probability reach it.
_MAX_LOG_POWER = 80.0


class GenNorm(NamedTuple):
    """A generalised Gaussian with location `mu`, scale `alpha` and shape `beta`, each (..., d).

    A beta of 2 gives a Gaussian, and a beta of 1 the heavier tails of a Laplace distribution.
    """

    mu: Tensor
    alpha: Tensor
    beta: Tensor

    @property
    def std(self) -> Tensor:
        return self.alpha * log_std_over_alpha(self.beta).exp()

    def nll(self, x: Tensor) -> Tensor:
        """Returns the negative log-density of each coordinate of x, (..., d), normaliser included.

        That is (|x − mu| / alpha)^beta + log(2 · alpha · Γ(1 + 1/beta)).
        """
        log_alpha = self.alpha.log()
        # The floor keeps the gradient finite at x = mu, where the power is 0 anyway.
        log_distance = (x - self.mu).abs().clamp_min(1e-30).log()
        log_power = (self.beta * (log_distance - log_alpha)).clamp_max(_MAX_LOG_POWER)
        return log_power.exp() + log_alpha + torch.lgamma(1 + 1 / self.beta) + math.log(2)

    def draw(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """Draws `count` exact samples from the distribution, (count, ..., d).

        The scaled distance |x − mu| / alpha is distributed as G^(1/beta), with G ~ Gamma(1/beta).
        That G underflows for large beta, so it is drawn as U^beta · Gamma(1 + 1/beta), which has
        the same distribution for U uniform in (0, 1). Drawing U from (−1, 1) adds the sign.
        """
        power = 1 / self.beta
        shape = (1 + power).expand(count, *power.shape)
        # torch.distributions.Gamma makes this call too, but takes no generator.
        magnitude = torch._standard_gamma(shape, generator).pow_(power)
        uniform = torch.empty_like(magnitude).uniform_(-1, 1, generator=generator)
        return magnitude.mul_(uniform).mul_(self.alpha).add_(self.mu)


def log_std_over_alpha(beta: Tensor) -> Tensor:
    """Returns log(std / alpha), which depends only on the shape: log √(Γ(3/beta) / Γ(1/beta))."""
    return (torch.lgamma(3 / beta) - torch.lgamma(1 / beta)) / 2
