"""A logistic regression that chooses its own ridge, so that it suits 50 rows as well as 500,000."""

import math
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict
from torch import Tensor
from torch.nn import functional as F

from pickrank.nn.newton import damped_step

Floats = NDArray[np.float64]

# The weights of standardised columns have a normal prior. These are the precisions that are tried.
_PRECISIONS = (256.0, 32.0, 4.0, 0.5)
# That of the intercept, and of the columns that are known to matter.
_WEAK_PRECISION = 0.1
# Akaike's criterion has 1 here, for independent rows. The candidates of one list are not.
_COST_OF_A_WEIGHT = 2
_NEWTON_STEPS = 30


def expit(log_odds: Floats) -> Floats:
    """Returns the probabilities. SciPy has this too, but a server starts sooner without SciPy."""
    return np.asarray(1 / (1 + np.exp(np.minimum(-log_odds, 700))))


def logit(probabilities: Floats) -> Floats:
    """Returns the log-odds of probabilities that are strictly between 0 and 1."""
    return np.asarray(np.log(probabilities / (1 - probabilities)))


class Logistic(BaseModel):
    """Log-odds as `intercept + weights · inputs`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    weights: tuple[float, ...]
    intercept: float

    @classmethod
    def fit(
        cls, inputs: Floats, targets: NDArray[np.bool_], trusted: int, offsets: Floats | None = None
    ) -> Self:
        """Fits (N, k) inputs to (N,) outcomes. The ridge is chosen by Akaike's criterion.

        The first `trusted` columns are hardly shrunk. `offsets`, (N,), are log-odds that are known
        already, and that the caller adds to the result.
        """
        centre = inputs.mean(axis=0)
        # A rare value's column is not scaled up in full, or its prior would be too loose.
        scales = inputs.std(axis=0).clip(0.25)
        columns = torch.from_numpy(((inputs - centre) / scales).astype(np.float32))
        columns = F.pad(columns, (1, 0), value=1.0)
        known = torch.zeros(len(inputs)) if offsets is None else torch.from_numpy(offsets).float()

        best, least_loss = torch.zeros(columns.shape[1], dtype=torch.float64), math.inf
        for precision in _PRECISIONS if trusted < len(centre) else _PRECISIONS[:1]:
            precisions = torch.full_like(best, precision)
            precisions[: 1 + trusted] = _WEAK_PRECISION
            weights, loss = _newton(columns, torch.from_numpy(targets), known, precisions, best)
            if loss > least_loss:
                break
            best, least_loss = weights, loss
        slopes = best[1:].numpy() / scales
        return cls(weights=slopes.tolist(), intercept=float(best[0] - slopes @ centre))

    def __call__(self, inputs: Floats) -> Floats:
        """Returns the (N,) log-odds of (N, k) inputs."""
        return np.asarray(inputs @ np.array(self.weights) + self.intercept)


def _newton(
    columns: Tensor, targets: Tensor, offsets: Tensor, precisions: Tensor, weights: Tensor
) -> tuple[Tensor, float]:
    """Returns the most probable weights, and the loss that as many new rows would have."""

    def loss(weights: Tensor) -> float:
        log_odds = (columns @ weights.float() + offsets).double()
        return float(F.softplus(torch.where(targets, -log_odds, log_odds)).sum())

    def penalised_loss(weights: Tensor) -> float:
        return loss(weights) + float(precisions @ weights.square()) / 2

    for _ in range(_NEWTON_STEPS):
        # Tiny probabilities would be denormal numbers in the products, which are slow.
        chances = (columns @ weights.float() + offsets).clamp(-25, 25).sigmoid()
        information = (columns.T @ (columns * (chances * (1 - chances))[:, None])).double()
        gradient = ((chances - targets.float()) @ columns).double() + precisions * weights
        step = torch.linalg.solve(information + precisions.diag(), gradient)
        if gradient @ step < 1e-2:
            break
        weights = damped_step(penalised_loss, weights, step)
    free_weights = torch.linalg.solve(information + precisions.diag(), information).trace()
    return weights, loss(weights) + _COST_OF_A_WEIGHT * float(free_weights)
