"""The head's starting point: a conditional logit on the base and the signals.

A few weights need far fewer lists than a network. The network then starts at zero beside them, and
is kept only if it does better on the validation lists. For the model, see McFadden (1974),
"Conditional Logit Analysis of Qualitative Choice Behavior".
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pickrank.nn.newton import damped_step
from pickrank.nn.packed import list_log_softmax

# The weights of standardised columns have a normal prior. These are the precisions that are tried.
_PRECISIONS = (2048.0, 256.0, 32.0, 4.0, 0.5)
# The base's own weight is left almost free.
_BASE_PRECISION = 0.01
# The signals must be expected to gain this much log-likelihood on as many new lists.
_LEAST_GAIN = 2.0
_NEWTON_STEPS = 30


class _Fit(NamedTuple):
    weights: Tensor
    # The loss that as many new lists would have, by Takeuchi's information criterion.
    expected_loss: float


def fit_logit(columns: Tensor, picks: Tensor, list_of: Tensor, offsets: Tensor) -> Tensor | None:
    """Returns the (1 + F,) weights, or None if the signals add no more than noise to the base.

    Args:
        columns: (C, 1 + F) the base's logit, and then the signals.
        picks: (C,) each candidate's share of its list's picks.
        list_of: (C,) each candidate's list.
        offsets: (C,) log-odds that are known already, such as those of being seen.
    """
    lengths = torch.bincount(list_of)
    is_indicator = ((columns == 0) | (columns == 1)).all(dim=0) & (columns.mean(dim=0) < 0.25)
    # Only differences within a list matter.
    columns = columns - (_sums(columns, list_of) / lengths[:, None])[list_of]
    spreads = columns.square().mean(dim=0).sqrt()
    varies = spreads > 1e-4
    varies[0] = True
    # A rare value's column is not scaled up in full, or its weight would have too loose a prior.
    scales = spreads[varies].clamp_min(0.25)
    columns, is_indicator = columns[:, varies] / scales, is_indicator[varies]

    def fitted(start: Tensor, of_others: float, of_indicators: float) -> _Fit:
        precisions = torch.where(is_indicator, of_indicators, of_others)[: len(start)].double()
        precisions[0] = _BASE_PRECISION
        return _newton(columns[:, : len(start)], picks, list_of, offsets, precisions, start)

    base = fitted(torch.zeros(1, dtype=torch.float64), 0, 0)
    best = _Fit(F.pad(base.weights, (0, len(scales) - 1)), math.inf)
    # Categories and tags bring many columns that mostly say nothing, so they get their own prior.
    of_others = of_indicators = _PRECISIONS[0]
    for precision in _PRECISIONS:
        if (
            fit := fitted(best.weights, precision, of_indicators)
        ).expected_loss > best.expected_loss:
            break
        best, of_others = fit, precision
    for precision in _PRECISIONS[1:] if is_indicator.any() else ():
        if (fit := fitted(best.weights, of_others, precision)).expected_loss > best.expected_loss:
            break
        best = fit
    if not best.expected_loss < base.expected_loss - _LEAST_GAIN:
        return None
    weights = torch.zeros(len(varies))
    weights[varies] = best.weights.float() / scales
    return weights


def _newton(
    columns: Tensor,
    picks: Tensor,
    list_of: Tensor,
    offsets: Tensor,
    precisions: Tensor,
    start: Tensor,
) -> _Fit:
    lists = int(list_of[-1]) + 1

    def log_probabilities(weights: Tensor) -> Tensor:
        return list_log_softmax((columns @ weights.float()).double() + offsets, list_of, lists)

    def penalised_loss(weights: Tensor) -> float:
        return float(
            precisions @ weights.square() / 2 - picks.double() @ log_probabilities(weights)
        )

    weights = start
    for _ in range(_NEWTON_STEPS):
        probabilities = log_probabilities(weights).exp().float()
        # Tiny ones would be denormal numbers in the products, which are slow.
        probabilities[probabilities < 1e-12] = 0
        centred = columns - _sums(columns * probabilities[:, None], list_of)[list_of]
        hessian = (centred.T @ (centred * probabilities[:, None])).double() + precisions.diag()
        list_gradients = -_sums(centred * picks[:, None], list_of).double()
        gradient = list_gradients.sum(dim=0) + precisions * weights
        step = torch.linalg.solve(hessian, gradient)
        if gradient @ step < 1e-2:
            break
        weights = damped_step(penalised_loss, weights, step)
    # Twice what the fit gained from noise. Where the model is right, it is the number of weights.
    optimism = torch.linalg.solve(hessian, list_gradients.T @ list_gradients).trace()
    return _Fit(weights, float(optimism - picks.double() @ log_probabilities(weights)))


def _sums(values: Tensor, list_of: Tensor) -> Tensor:
    """Returns the (L, F) sums of (C, F) values."""
    return values.new_zeros(int(list_of[-1]) + 1, values.shape[1]).index_add_(0, list_of, values)
