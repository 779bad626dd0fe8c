"""The conditional logit: a softmax over a weighted sum of columns, each shrunk as the data says.

It is each head's starting point, as a few weights need far fewer lists than a network. For the
model, see McFadden (1974), "Conditional Logit Analysis of Qualitative Choice Behavior".

The weights have a Student's t prior whose scale is fitted, so a few may be large while the rest go
to 0. That is a mild form of automatic relevance determination (MacKay, 1994).
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pickrank.nn.newton import damped_step
from pickrank.nn.packed import list_log_softmax, list_sum

_DEGREES_OF_FREEDOM = 1
# Of the weights of standardised columns: the precision to start from, and the prior's least scale.
_FIRST_PRECISION, _LEAST_SCALE = 4.0, 0.01
_MOST_STEPS, _UPDATES_A_STEP = 12, 4
# From so many lists on, a part starts from the last one's weights. On fewer, those would leak.
_WARM_START_LISTS = 3_000


class Choices(NamedTuple):
    """L lists with C candidates in all.

    Attributes:
        columns: (C, k).
        picks: (C,) each candidate's share of its list's picks.
        list_of: (C,) each candidate's list.
        offsets: (C,) log-odds that are known already, such as those of being seen.
    """

    columns: Tensor
    picks: Tensor
    list_of: Tensor
    offsets: Tensor

    def where(self, is_kept: Tensor) -> "Choices":
        """Returns the lists that (L,) marks keep."""
        members = is_kept[self.list_of]
        list_of = (is_kept.cumsum(0) - 1)[self.list_of[members]]
        return Choices(self.columns[members], self.picks[members], list_of, self.offsets[members])

    def sums(self, values: Tensor) -> Tensor:
        return list_sum(values, self.list_of, int(self.list_of[-1]) + 1)


def fit_logits(choices: Choices, parts: Sequence[Tensor], first_weight: float) -> Tensor:
    """Returns (P, k) weights: a row for each of P parts, which are (L,) marks on the lists.

    The first column's weight is expected to be `first_weight`, give or take 1, and the others' to
    be 0. So a part with few lists stays near those, and one with none gets them.
    """
    columns, list_of = choices.columns, choices.list_of
    # Only differences within a list matter.
    columns = columns - (choices.sums(columns) / torch.bincount(list_of)[:, None])[list_of]
    spreads = columns.square().mean(dim=0).sqrt()
    varies = spreads > 1e-4
    varies[0] = True
    # A rare value's column is not scaled up in full, or its weight would have too loose a prior.
    scales = spreads[varies].clamp_min(0.25)
    offsets = choices.offsets + first_weight * columns[:, 0]
    choices = Choices(columns[:, varies] / scales, choices.picks, list_of, offsets)

    precisions = torch.full((len(scales),), _FIRST_PRECISION, dtype=torch.float64)
    precisions[0] = scales[0] ** -2
    weights, fitted = torch.zeros(len(parts), len(varies)), torch.zeros_like(precisions)
    for row, is_kept in enumerate(parts):
        if is_kept.any():
            start = fitted * (len(is_kept) >= _WARM_START_LISTS)
            fitted = _most_probable(choices.where(is_kept), precisions, start)
            weights[row, varies] = fitted.float() / scales
    weights[:, 0] += first_weight
    return weights


def _most_probable(choices: Choices, precisions: Tensor, weights: Tensor) -> Tensor:
    """Takes Newton's steps on the weights, and between two of them fits the prior's precisions."""
    columns, picks, list_of, offsets = choices
    lists = int(list_of[-1]) + 1

    def log_probabilities(weights: Tensor) -> Tensor:
        return list_log_softmax((columns @ weights.float()).double() + offsets, list_of, lists)

    def penalised_loss(weights: Tensor) -> float:
        penalty = precisions @ weights.square() / 2
        return float(penalty - picks.double() @ log_probabilities(weights))

    for _ in range(_MOST_STEPS):
        probabilities = log_probabilities(weights).exp().float()
        # Tiny ones would be denormal numbers in the products, which are slow.
        probabilities[probabilities < 1e-12] = 0
        weighted = columns * probabilities[:, None]
        means = choices.sums(weighted)
        information = (weighted.T @ columns - means.T @ means).double()
        pull = information @ weights + ((picks - probabilities) @ columns).double()
        for _ in range(_UPDATES_A_STEP):
            precisions = _updated(precisions, information, pull)
        hessian = information + precisions.diag()
        step = weights - torch.linalg.solve(hessian, pull)
        weights = damped_step(penalised_loss, weights, step)
        if step @ hessian @ step < 0.5:
            break
    return weights


def _updated(precisions: Tensor, information: Tensor, pull: Tensor) -> Tensor:
    """Returns likelier precisions for all but the first weight, under a quadratic likelihood."""
    covariance = torch.linalg.inv(information + precisions.diag())
    # How far the data, and not the prior, decides each weight.
    decided = (1 - precisions * covariance.diagonal()).clamp(0, 1)
    floor = _DEGREES_OF_FREEDOM * precisions[1:].mean().reciprocal().clamp_min(_LEAST_SCALE**2)
    updated = (decided + _DEGREES_OF_FREEDOM) / ((covariance @ pull).square() + floor)
    return torch.cat([precisions[:1], updated[1:]])
