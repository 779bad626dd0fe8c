"""Finding where a dated log changed for the worse, so that old lists do not outvote new ones."""

import math

import numpy as np
from numpy.typing import NDArray

from pickrank.calibration.logistic import Floats

# The newest half of the lists is compared with the rest, then the newest quarter, and so on.
_SHARES = (1 / 2, 1 / 4, 1 / 8, 1 / 16)
_FEWEST_LISTS = 100
# In standard errors. With no change, one of the comparisons passes it in about a log in 20.
_CLEAR_FALL = 2.4
_CONFIDENCE_CUTS = (0.2, 0.4, 0.6, 0.8)


def like_the_newest(times: Floats, correct: Floats, confidence: Floats) -> NDArray[np.bool_]:
    """Marks those of (L,) lists that together are like the newest. An undated list counts as old.

    If the newest are right less often than their confidence says, tastes have moved, and only they
    are marked. If they are just harder, old lists are kept too, as far as they make the same mix.
    """
    if (is_new := _clearest_fall(times, correct - confidence)).any():
        return is_new
    if not (is_new := _clearest_fall(times, correct)).any():
        return ~is_new
    levels = np.quantile(confidence, _CONFIDENCE_CUTS).searchsorted(confidence)
    new, old = (np.bincount(levels, side) + 1 for side in (is_new, ~is_new))
    chances = new / old / (new / old).max()
    return np.asarray(is_new | (np.random.default_rng(0).random(len(times)) < chances[levels]))


def _clearest_fall(times: Floats, values: Floats) -> NDArray[np.bool_]:
    """Marks the newest lists if their values are clearly lower than the others', and else none."""
    found, clearest = np.zeros(len(times), bool), _CLEAR_FALL
    if not len(dated := times[~np.isnan(times)]):
        return found
    for since in np.quantile(dated, [1 - share for share in _SHARES], method="higher").tolist():
        is_new = times >= since
        if min(new := int(is_new.sum()), old := int((~is_new).sum())) >= _FEWEST_LISTS:
            error = values.std() * math.sqrt(1 / new + 1 / old)
            if (fall := values[~is_new].mean() - values[is_new].mean()) > clearest * error > 0:
                found, clearest = is_new, fall / error
    return found
