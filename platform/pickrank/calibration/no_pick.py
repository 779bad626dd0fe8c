"""The model of `no_pick`: the chance that none of a list's candidates is picked."""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.calibration.logistic import Floats, Logistic, expit
from pickrank.data.columns import Indices
from pickrank.data.lists import Lists
from pickrank.nn.conditional_logit import Choices, fit_logits

# With fewer lists of either outcome, training gives no `no_pick`.
_FEWEST_LISTS = 20
# The softmax's own two columns are known to matter.
_TRUSTED_COLUMNS = 2
_FOLDS = 4


class NoPickModel(BaseModel):
    """A softmax with one more option, "none", scored 0, and a regression that corrects it."""

    model_config = ConfigDict(frozen=True)

    # Each candidate's log-odds against "none", from the base's level, its signals and its score.
    against_none: Logistic
    # The log-odds of no pick, from the `list_inputs`.
    of_list: Logistic

    @classmethod
    def fit(cls, inputs: Floats, lists: Lists) -> Self | None:
        """Fits the candidates' (C, k) inputs, if the lists have enough of both outcomes."""
        if min(lists.is_no_pick.sum(), lists.offers_choice.sum()) < _FEWEST_LISTS:
            return None
        folds = np.arange(len(lists)) % _FOLDS
        of_all, *of_others = _against_none(lists, inputs, [folds != k for k in range(-1, _FOLDS)])
        # The regression must see the softmax on lists that it was not fitted on, or would trust it.
        log_odds = np.choose(folds[lists.list_of], [each(inputs) for each in of_others])
        of_lists = list_inputs(log_odds, inputs, lists.list_of)
        of_list = Logistic.fit(of_lists, lists.is_no_pick, _TRUSTED_COLUMNS)
        return cls(against_none=of_all, of_list=of_list)

    def __call__(self, inputs: Floats, list_of: Indices) -> Floats:
        """Returns the (L,) chances, given the candidates' (C, k) inputs and each one's list."""
        return expit(self.of_list(list_inputs(self.against_none(inputs), inputs, list_of)))


def _against_none(lists: Lists, inputs: Floats, parts: list[NDArray[np.bool_]]) -> list[Logistic]:
    """Fits conditional logits in which each list has one more candidate, whose columns are 0."""
    centre = inputs.mean(axis=0)
    with_intercept = np.column_stack([np.ones(len(inputs)), inputs - centre]).astype(np.float32)
    columns = np.insert(with_intercept, lists.starts, 0, axis=0)
    picked = np.insert(lists.picked, lists.starts, lists.is_no_pick)
    list_of = np.repeat(np.arange(len(lists)), lists.lengths + 1)
    shares = (picked / np.bincount(list_of, picked)[list_of]).astype(np.float32)
    choices = Choices(*map(torch.from_numpy, (columns, shares, list_of, np.zeros(len(shares)))))
    weights = fit_logits(choices, list(map(torch.from_numpy, parts)), 0).double().numpy()
    return [Logistic(weights=w[1:].tolist(), intercept=w[0] - w[1:] @ centre) for w in weights]


def list_inputs(log_odds: Floats, inputs: Floats, list_of: Indices) -> Floats:
    """Returns (L, 4 + 3k) from each candidate's (C,) log-odds against "none" and (C, k) inputs.

    The first two columns are the softmax's log-odds of any pick, and the best candidate's. The
    others are the mean log-odds, the list's length, and the best, highest and mean inputs.
    """
    starts, lengths = np.flatnonzero(np.diff(list_of, prepend=-1)), np.bincount(list_of)
    best = np.lexsort((-log_odds, list_of))[starts]
    of_softmax = np.logaddexp.reduceat(log_odds, starts), log_odds[best]
    mean_log_odds = np.bincount(list_of, log_odds) / lengths
    highest = np.maximum.reduceat(inputs, starts)
    means = np.add.reduceat(inputs, starts) / lengths[:, None]
    columns = *of_softmax, mean_log_odds, np.log(lengths), inputs[best], highest, means
    return np.column_stack(columns)
