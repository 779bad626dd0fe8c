"""What a continued model borrows from its parent's calibration, when its own lists are fewer.

A day's feedback may leave 30 lists to calibrate on, where the parent had hundreds. Each estimate is
then topped up from the parent's, to as many lists as that had.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pickrank.model.model import Model
from pickrank.uncertainty.probabilities import SampledScores
from pickrank.uncertainty.shortlists import Shortlister
from pickrank.uncertainty.temperature import minimize_log_temperature

# With this many lists of its own, an estimate needs no help.
ENOUGH_LISTS = 1_000


def lists_to_borrow(own: int, parents: int) -> int:
    """Returns how many of the parent's lists an estimate on `own` lists is topped up with."""
    return max(min(parents, ENOUGH_LISTS) - own, 0)


def topped_up(own: Tensor, parents: Tensor) -> Tensor:
    """Returns the sorted sample `own`, with evenly spaced quantiles of the parent's added."""
    count = lists_to_borrow(len(own), len(parents))
    rows = ((torch.arange(count) + 0.5) * len(parents) / max(count, 1)).long()
    return torch.cat([own, parents[rows]]).sort().values


def with_parents_calibration(model: Model, parent: Model) -> Model:
    """Returns the model with its parent's calibration, and the networks that this was fitted to."""
    kept_epochs = dict.fromkeys(model.manifest.best_epochs, 0)
    kept = {"calibration": parent.calibration, "best_epochs": kept_epochs}
    return replace(
        model,
        manifest=model.manifest.model_copy(update=kept),
        networks=parent.networks,
        shortlister=parent.shortlister,
        softmax_shortlister=parent.softmax_shortlister,
    )


def with_parents_shortlists(model: Model, parent: Model) -> Model:
    def topped(own: Shortlister, parents: Shortlister) -> Shortlister:
        return Shortlister(topped_up(own.conformity, parents.conformity))

    return replace(
        model,
        shortlister=topped(model.shortlister, parent.shortlister),
        softmax_shortlister=topped(model.softmax_shortlister, parent.softmax_shortlister),
    )


def pooled_temperature(
    lists: Sequence[SampledScores], own: float, parents_confidence: float, gain: float, share: float
) -> float:
    """Returns the temperature `own`, moved by `share` of the way to what the parent implies.

    The two heads' scores may differ in scale, so the parent's temperature cannot be used as it is.
    It implies the one at which these lists get the mean confidence that the parent gives them.
    That may rise by `gain`, the share of them by which the new head is right more often.
    """

    def confidence(log_temperature: float) -> float:
        temperature = math.exp(log_temperature)
        logs = np.concatenate([part.log_mean_softmax(temperature)[:, 0] for part in lists])
        return float(np.exp(logs).mean())

    highest = parents_confidence + max(gain, 0)
    target = np.clip(confidence(math.log(own)), parents_confidence, highest)
    implied = minimize_log_temperature(lambda x: abs(confidence(x) - target))
    return math.exp((1 - share) * math.log(own) + share * implied)
