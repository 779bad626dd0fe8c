"""What to do with a request that asks for a precision: answer, offer the shortlist or hand over."""

from pickrank.model.model import Model
from pickrank.model.ranking import LIKELY_NO_PICK, Ranking
from pickrank.schema.replies import Decision
from pickrank.uncertainty.novelty import NOVEL
from pickrank.uncertainty.promise import RISK

# A longer shortlist is no help to the person who would have to read it.
LONGEST_OFFER = 5


def decide(model: Model, ranking: Ranking, row: int, precision: float, explored: bool) -> Decision:
    """Decides on one sampled list. `explored` says that its first result is not the best one."""
    if ranking.novelty[row] > NOVEL:
        return Decision(action="hand_over", reason="the query is unlike those in the training data")
    if (no_pick := ranking.no_pick[row]) > LIKELY_NO_PICK:
        reason = f"probably none of the candidates fits: the chance of that is {_percent(no_pick)}"
        return Decision(action="hand_over", reason=reason)
    if ranking.has_no_rival[row]:
        reason = "the promise holds only for a choice of candidates; judge this one by `relevance`"
        return Decision(action="offer", reason=reason)

    doubt = _doubt(model, float(ranking.sureness[row]), precision)
    if explored and not doubt:
        doubt = "`explore` put another candidate before the best one"
    if not doubt:
        reason = (
            f"of requests this sure or surer, at least {precision * 100:g}% are right, with "
            f"{1 - RISK:.0%} confidence"
        )
        return Decision(action="answer", reason=reason)
    if (size := ranking.shortlist_sizes[row]) <= LONGEST_OFFER:
        return Decision(action="offer", reason=doubt)
    return Decision(action="hand_over", reason=f"{doubt}; {size} candidates are too many to offer")


def why_nothing_is_answered(model: Model, precision: float) -> str | None:
    """Returns why the model cannot promise that precision for any request, or None if it can."""
    promise, target = model.calibration.promise, f"a precision of {precision * 100:g}%"
    if model.calibration.is_stale:
        return "the model has learned since it was calibrated, so it promises nothing; recalibrate"
    if not promise:
        return "this version was trained before pickrank could promise a precision; train again"
    threshold = promise.threshold(precision)
    if threshold.sureness is not None:
        return None
    if threshold.more_lists is None:
        return f"even the surest requests fall short of {target}; it takes a better model"
    return (
        f"the data cannot show {target}; that would take about {threshold.more_lists:,} more lists"
    )


def least_sureness(model: Model, precision: float) -> float:
    """Returns the sureness from which requests are answered. It is above 1 if none is."""
    promise = model.calibration.promise
    if not promise or why_nothing_is_answered(model, precision):
        return float("inf")
    return promise.threshold(precision).sureness or 0.0


def _doubt(model: Model, sureness: float, precision: float) -> str | None:
    least = least_sureness(model, precision)
    if sureness >= least:
        return None
    return why_nothing_is_answered(model, precision) or (
        f"the first result has a chance of {_percent(sureness)}, and a precision of "
        f"{precision * 100:g}% needs {_percent(least)}"
    )


def _percent(share: float) -> str:
    """Near 100%, more digits are needed to tell two shares apart."""
    return f"{share:.3%}" if share > 0.99 else f"{share:.1%}"
