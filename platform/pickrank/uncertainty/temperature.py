"""Fitting the temperature, by which scores are divided before the softmax."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from pickrank.uncertainty.probabilities import SampledScores

LOG_TEMPERATURE_RANGE = (-5, 9)


def fit_temperature(
    sampled: Sequence[SampledScores], picked: NDArray[np.bool_]
) -> tuple[float, NDArray[np.float64]]:
    """Returns the temperature under which the picks are likeliest, and each list's loss at it.

    `picked` is (C,), for the batch that was sampled. This is the temperature scaling of Guo et al.
    (2017), "On Calibration of Modern Neural Networks".
    """
    masks = [picked[part.members] for part in sampled]
    # Platt's correction: one imagined miss, shared among the lists. Without it, lists that were
    # all ranked right would drive the temperature to zero and claim certainty.
    doubt = 1 / (sum(map(len, masks)) + 2)

    def losses(log_temperature: float) -> NDArray[np.float64]:
        parts = []
        for part, is_pick in zip(sampled, masks, strict=True):
            logs = part.log_mean_softmax(math.exp(log_temperature))
            log_hit = _log_sum(logs, is_pick)
            log_miss = _log_sum(logs, ~is_pick)
            parts.append(-(1 - doubt) * log_hit - doubt * log_miss)
        return np.concatenate(parts)

    best = minimize_log_temperature(lambda log_temperature: losses(log_temperature).mean())
    return math.exp(best), losses(best)


def minimize_log_temperature(loss: Callable[[float], float]) -> float:
    """Returns the log of the temperature at which `loss`, a function of that log, is least."""
    return float(minimize_scalar(loss, bounds=LOG_TEMPERATURE_RANGE, options={"xatol": 0.01}).x)


def _log_sum(logs: NDArray[np.float64], is_counted: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Returns the (L,) logs of the sums of the counted ones among (L, N) logs."""
    return torch.from_numpy(np.where(is_counted, logs, -np.inf)).logsumexp(dim=1).numpy()
