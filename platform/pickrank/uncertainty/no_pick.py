"""The model of `no_pick`: the chance that none of a list's candidates is picked."""

import numpy as np
from pydantic import BaseModel, ConfigDict

from pickrank.data.columns import Indices
from pickrank.nn.batch import Batch
from pickrank.uncertainty.logistic import Floats, Logistic, expit


class NoPickModel(BaseModel):
    """A softmax with one more option, "none", scored 0, and a regression that corrects it."""

    model_config = ConfigDict(frozen=True)

    # Each candidate's log-odds against "none", from its `candidate_inputs`.
    against_none: Logistic
    # The log-odds of no pick, from the `list_inputs`.
    of_list: Logistic

    def __call__(self, inputs: Floats, list_of: Indices) -> Floats:
        """Returns the (L,) chances, given the `candidate_inputs` and each one's list."""
        return expit(self.of_list(list_inputs(self.against_none(inputs), inputs, list_of)))


def candidate_inputs(batch: Batch) -> Floats:
    """Returns (C, 1 + F): the base's level, and the signals."""
    return np.column_stack([batch.levels.numpy(), batch.signals.numpy()]).astype(np.float64)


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
