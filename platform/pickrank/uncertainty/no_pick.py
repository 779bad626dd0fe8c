"""What the model of `no_pick` reads of a list."""

import numpy as np

from pickrank.data.columns import Indices
from pickrank.uncertainty.logistic import Floats

# With fewer lists of either outcome, training gives no `no_pick`.
FEWEST_LISTS = 20
# How many of the first columns are known to matter.
TRUSTED_COLUMNS = 2


def no_pick_inputs(log_odds: Floats, signals: Floats, list_of: Indices) -> Floats:
    """Returns (L, 4 + F) from each candidate's (C,) log-odds of relevance and its (C, F) signals.

    The first column would be the log-odds of any pick in a softmax with one more option, "none",
    scored 0. The others let the fit correct that: the best log-odds, their mean, the list's length,
    and the best candidate's signals, which include the query's features.
    """
    starts, lengths = np.flatnonzero(np.diff(list_of, prepend=-1)), np.bincount(list_of)
    best = np.lexsort((-log_odds, list_of))[starts]
    any_pick = np.logaddexp.reduceat(log_odds, starts)
    means = np.bincount(list_of, log_odds) / lengths
    return np.column_stack([any_pick, log_odds[best], means, np.log(lengths), signals[best]])
