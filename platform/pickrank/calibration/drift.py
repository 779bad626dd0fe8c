"""Finding where a dated log changed for the worse, so that old lists do not outvote new ones."""

import math

import numpy as np

from pickrank.calibration.logistic import Floats

# The newest half of the lists is compared with the rest, then the newest quarter, and so on.
_SHARES = (1 / 2, 1 / 4, 1 / 8, 1 / 16)
_FEWEST_LISTS = 100
# In standard errors. With no change, one of the comparisons passes it in about a log in 20.
_CLEAR_FALL = 2.4


def start_of_present(times: Floats, correct: Floats, confidence: Floats) -> float:
    """Returns the time from which (L,) lists are like the newest, or −∞ if all are.

    The newest are unlike the others if they are clearly right less often, either outright or for
    their confidence. Undated lists, whose time is NaN, count as old.
    """
    start, clearest = -math.inf, _CLEAR_FALL
    if not len(dated := times[~np.isnan(times)]):
        return start
    for since in np.quantile(dated, [1 - share for share in _SHARES], method="higher").tolist():
        is_new = times >= since
        new, old = int(is_new.sum()), int((~is_new).sum())
        for values in (correct, correct - confidence) if min(new, old) >= _FEWEST_LISTS else ():
            error = values.std() * math.sqrt(1 / new + 1 / old)
            if (fall := values[~is_new].mean() - values[is_new].mean()) > clearest * error > 0:
                start, clearest = since, fall / error
    return start
