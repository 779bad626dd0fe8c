"""What to do with a request that asks for a precision: answer, offer the shortlist or hand over."""

import numpy as np

from pickrank.calibration.logistic import Floats
from pickrank.calibration.promise import RISK
from pickrank.calibration.scope import KINDS
from pickrank.model.model import Model
from pickrank.model.ranking import LIKELY_NO_PICK, Ranking
from pickrank.sampling.novelty import NOVEL
from pickrank.schema.replies import Decision

# A longer shortlist is no help to the person who would have to read it.
LONGEST_OFFER = 5
# Of fewer lists, it cannot even be guessed how many more would do.
_FEW_LISTS = 30


def decide(model: Model, ranking: Ranking, row: int, precision: float, explored: bool) -> Decision:
    """Decides on one list. `explored` says that its first result is not the best one."""
    if ranking.novelty[row] > NOVEL:
        return Decision(action="hand_over", reason="the query is unlike those in the training data")
    if (no_pick := ranking.no_pick[row]) > LIKELY_NO_PICK:
        reason = f"probably none of the candidates fits: the chance of that is {_percent(no_pick)}"
        return Decision(action="hand_over", reason=reason)
    if ranking.has_no_rival[row]:
        reason = "the promise holds only for a choice of candidates; judge this one by `relevance`"
        return Decision(action="offer", reason=reason)
    if objection := ranking.objections[row]:
        # Its shortlist is no better calibrated than its answer, so that is not offered either.
        return Decision(action="hand_over", reason=objection)

    kind, sureness = ranking.kinds[row], ranking.sureness[row]
    doubt = _why_not(model, kind, precision)
    if not doubt and sureness < (least := least_sureness(model, precision)[kind]):
        doubt = (
            f"the first result has a chance of {_percent(sureness)}, and a precision of "
            f"{precision * 100:g}% needs {_percent(least)}"
        )
    if explored and not doubt:
        doubt = "`explore` put another candidate before the best one"
    if not doubt:
        reason = (
            f"of {KINDS[kind]} this sure or surer, at least {precision * 100:g}% are right, with "
            f"{1 - RISK:.0%} confidence"
        )
        return Decision(action="answer", reason=reason)
    if (size := ranking.shortlist_sizes[row]) <= LONGEST_OFFER:
        return Decision(action="offer", reason=doubt)
    return Decision(action="hand_over", reason=f"{doubt}; {size} candidates are too many to offer")


def least_sureness(model: Model, precision: float) -> Floats:
    """Returns the sureness from which each kind of request is answered. It is ∞ if none is."""
    least = np.full(len(KINDS), np.inf)
    for kind, promise in enumerate(
        () if model.calibration.is_stale else model.calibration.promises
    ):
        if (sureness := promise.threshold(precision).sureness) is not None:
            least[kind] = sureness
    return least


def why_nothing_is_answered(model: Model, precision: float) -> str | None:
    """Returns why the model cannot promise that precision for any request, or None if it can."""
    if np.isfinite(least_sureness(model, precision)).any():
        return None
    sizes = [len(promise.sureness) for promise in model.calibration.promises]
    return _why_not(model, int(np.argmax(sizes or [0])), precision)


def _why_not(model: Model, kind: int, precision: float) -> str | None:
    """Returns why no request of that kind is answered, or None if some are."""
    if model.calibration.is_stale:
        return "the model has learned since it was calibrated, so it promises nothing; recalibrate"
    if not model.calibration.promises:
        return "this version has no promise that holds for its items and its data; train again"
    promise = model.calibration.promises[kind]
    threshold = promise.threshold(precision)
    target, whom = f"a precision of {precision * 100:g}%", KINDS[kind]
    if threshold.sureness is not None:
        return None
    if kind and (lists := len(promise.sureness)) < _FEW_LISTS:
        return f"only {lists} calibration lists were {whom}, so nothing is promised for those"
    if threshold.tested is not None:
        return f"on its own test lists, the model reached {threshold.tested:.0%} for {target}"
    if threshold.more_lists is None:
        return f"even the surest {whom} fall short of {target}; it takes a better model"
    more = f"that would take about {threshold.more_lists:,} more lists"
    return f"the data cannot show {target}{f' for {whom}' if kind else ''}; {more}"


def _percent(share: float) -> str:
    """Near 100%, more digits are needed to tell two shares apart."""
    return f"{share:.3%}" if share > 0.99 else f"{share:.1%}"
