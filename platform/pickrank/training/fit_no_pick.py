"""Fitting the model of `no_pick`, on lists with and without a pick."""

import numpy as np
import torch

from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.model.model import Model
from pickrank.training.conditional_logit import fit_logit
from pickrank.uncertainty.logistic import Floats, Logistic
from pickrank.uncertainty.no_pick import NoPickModel, candidate_inputs, list_inputs

# With fewer lists of either outcome, training gives no `no_pick`.
_FEWEST_LISTS = 20
# The softmax's own two columns are known to matter.
_TRUSTED_COLUMNS = 2
_FOLDS = 4


def can_show_no_pick(lists: Lists) -> bool:
    return bool(min(lists.is_no_pick.sum(), lists.offers_choice.sum()) >= _FEWEST_LISTS)


def fit_no_pick(model: Model, lists: EmbeddedLists) -> NoPickModel:
    is_steady = [
        column not in signal.growing_columns
        for signal in model.manifest.signals
        for column in range(signal.width)
    ]
    inputs = candidate_inputs(model.featurise(lists)) * [True, *is_steady]
    # The regression must see the softmax on lists that it was not fitted on, or it would trust it.
    log_odds, folds = np.empty(len(inputs)), np.arange(len(lists)) % _FOLDS
    for fold in range(_FOLDS):
        is_own = (folds == fold)[lists.list_of]
        of_others = _against_none(lists.where(folds != fold), inputs[~is_own])
        log_odds[is_own] = of_others(inputs[is_own])
    of_lists = list_inputs(log_odds, inputs, lists.list_of)
    of_list = Logistic.fit(of_lists, lists.is_no_pick, _TRUSTED_COLUMNS)
    return NoPickModel(against_none=_against_none(lists, inputs), of_list=of_list)


def _against_none(lists: Lists, inputs: Floats) -> Logistic:
    """Fits a conditional logit in which each list has one more candidate, whose columns are 0."""
    centre = inputs.mean(axis=0)
    with_intercept = np.column_stack([np.ones(len(inputs)), inputs - centre]).astype(np.float32)
    columns = np.insert(with_intercept, lists.starts, 0, axis=0)
    picked = np.insert(lists.picked, lists.starts, lists.is_no_pick)
    list_of = np.repeat(np.arange(len(lists)), lists.lengths + 1)
    shares = (picked / np.bincount(list_of, picked)[list_of]).astype(np.float32)
    weights = fit_logit(*map(torch.from_numpy, (columns, shares, list_of, np.zeros(len(shares)))))
    if weights is None:
        return Logistic(weights=(0,) * len(centre), intercept=0)
    slopes = weights[1:].double().numpy()
    return Logistic(weights=slopes.tolist(), intercept=float(weights[0]) - slopes @ centre)
