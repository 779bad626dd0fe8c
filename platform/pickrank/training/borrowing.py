"""What a continued model borrows from its parent's calibration, when its own lists are fewer.

A day's feedback may leave 30 lists to calibrate on, where the parent had hundreds. Each estimate is
then topped up from the parent's, to as many lists as that had.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from pickrank.model.bundle import Bundle
from pickrank.uncertainty.calibration import LOG_TEMPERATURE_RANGE, SampledScores, Shortlister

# With this many lists of its own, an estimate needs no help.
ENOUGH_LISTS = 1_000


def lists_to_borrow(own: int, parents: int) -> int:
    return max(min(parents, ENOUGH_LISTS) - own, 0)


def topped_up(own: Tensor, parents: Tensor) -> Tensor:
    """Both are sorted samples. Returns `own` with evenly spaced quantiles of the parent's added."""
    count = lists_to_borrow(len(own), len(parents))
    rows = ((torch.arange(count) + 0.5) * len(parents) / max(count, 1)).long()
    return torch.cat([own, parents[rows]]).sort().values


def with_parents_shortlists(bundle: Bundle, parent: Bundle) -> Bundle:
    pairs = [
        (bundle.shortlister, parent.shortlister),
        (bundle.softmax_shortlister, parent.softmax_shortlister),
    ]
    model, plain = (Shortlister(topped_up(a.conformity, b.conformity)) for a, b in pairs)
    return replace(bundle, shortlister=model, softmax_shortlister=plain)


def pooled_temperature(
    lists: Sequence[SampledScores], own: float, parents_confidence: float, gain: float, share: float
) -> float:
    """The temperature `own`, moved by `share` of the way to what the parent's calibration implies.

    The two heads' scores may differ in scale, so the parent's temperature cannot be used as it is.
    It implies the one at which these lists get the mean confidence that the parent gives them.
    That may rise by `gain`, the share of them by which the new head is right more often.
    """

    def confidence(log_temperature: float) -> float:
        temperature = math.exp(log_temperature)
        return float(np.mean([each.log_mean_softmax(temperature)[0].exp() for each in lists]))

    target = np.clip(
        confidence(math.log(own)), parents_confidence, parents_confidence + max(gain, 0)
    )
    implied = minimize_scalar(
        lambda x: abs(confidence(x) - target), bounds=LOG_TEMPERATURE_RANGE, options={"xatol": 0.01}
    )
    return math.exp((1 - share) * math.log(own) + share * implied.x)
