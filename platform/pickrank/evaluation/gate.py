"""The promotion gate: a version must be no worse than what it would replace."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pickrank.data.keys import ListKeys
from pickrank.data.lists import AnyLists, Lists
from pickrank.data.packing import catalogue_rows
from pickrank.data.position_bias import NO_BIAS, PositionBias
from pickrank.data.reservoir import SampleSize
from pickrank.data.splits import Splitter
from pickrank.errors import PickrankError, quote
from pickrank.evaluation.compatibility import Compatibility, compatibility, lost_fields
from pickrank.evaluation.list_table import Table
from pickrank.evaluation.ranking_metrics import NDCG, PerList, ranking_metrics
from pickrank.evaluation.statistics import mean_interval
from pickrank.evaluation.summary import Evaluation
from pickrank.model.model import Model
from pickrank.schema.requests import SCORES_ONLY
from pickrank.schema.results import Verdict
from pickrank.signals.counts import Counts

# The most that a version is tested on, after training and in the gate.
TEST_SAMPLE = SampleSize(5_000, 100_000)
MIN_LISTS, _ENOUGH_PICKS = 50, 1_000
# A loss of nDCG@10 is refused if it is sure and not negligible, or if it is sizeable and the lists
# are too few to rule out a large one.
NEGLIGIBLE_LOSS, SIZEABLE_LOSS, LARGE_LOSS = 0.002, 0.02, 0.03
# Probabilities are clearly worse if one of these rises by more, and its 95% interval is above 0.
MAX_NLL_RISE, MAX_ECE_RISE = 0.02, 0.05
_ECE_RESAMPLES = 400
# The log loss of `relevance` may rise by this share of the champion's.
MAX_RELEVANCE_RISE = 0.1
# Thresholds move by chance, so the share answered may fall by this much, and by this part of it.
MAX_ANSWERED_FALL, MAX_ANSWERED_PART = 0.15, 0.25
# A version that answers nothing at any precision may give up only this share.
MAX_LAST_ANSWERS = 0.05
# A precision that is no further below its target counts as kept.
MAX_SHORTFALL = 0.01


def lists_to_judge(picks: AnyLists, traffic: AnyLists) -> AnyLists:
    """Returns the sample that has no-picks too, unless those leave too little room for picks."""
    return traffic if traffic.offers_choice.sum() >= min(len(picks), _ENOUGH_PICKS) else picks


def judge(
    candidate: Model,
    champion: Model | None,
    unseen: Lists | None,
    bias: PositionBias = NO_BIAS,
    champions_lists: Lists | None = None,
) -> Verdict:
    """Compares a version with the champion, or with its base if there is none, on the same lists.

    `champions_lists` are the champion's own test lists, which stand for its clients' requests.
    """
    changes = compatibility(candidate, champion, champions_lists) if champion else Compatibility()
    verdict = empty_verdict()
    verdict["lists"] = int(unseen.offers_choice.sum()) if unseen else 0
    verdict["warnings"] = changes.warnings
    champions_lists = champions_lists and champions_lists.with_choice()
    verdict["weighted"], verdict["position_bias"] = bias.largest > 0, bias.largest

    refusals = [f"existing requests would fail, as {problem}" for problem in changes.breaks]
    if changes.other_space:
        refusals.append(f"the ready vectors that the champion's clients send {changes.other_space}")
    if verdict["lists"] < MIN_LISTS:
        refusals.append(
            f"the gate needs {MIN_LISTS} lists that neither model trained on, and has "
            f"{verdict['lists']}; collect more picks, or give `pickrank promote` more with --data"
        )
    try:
        # A champion that is given another space's vectors would lose for no fault of its own.
        if unseen and verdict["lists"] and not changes.other_space:
            refusals = _compare(verdict, candidate, champion, unseen, bias) + refusals
        if champion and changes.space_is_unknown:
            refusals += _check_space(candidate, champion, champions_lists)
        if champion and champions_lists and changes.ignored and not changes.other_space:
            refusals += _check_ignored(candidate, champion, champions_lists, changes.ignored)
    except PickrankError as error:
        refusals.append(f"the two cannot rank the same lists ({error})")
    verdict["passed"] = not refusals
    verdict["reason"] = "; ".join(refusals) or verdict["reason"]
    return verdict


def empty_verdict(reason: str = "") -> Verdict:
    """Returns a verdict that has not passed, and has no measurements yet."""
    return Verdict(
        passed=False,
        reason=reason,
        lists=0,
        metrics={},
        weighted=False,
        position_bias=0.0,
        gain=None,
        interval=None,
        decisions={},
        warnings=[],
    )


def _compare(
    verdict: Verdict, candidate: Model, champion: Model | None, lists: Lists, bias: PositionBias
) -> list[str]:
    """Fills in the verdict's figures, and returns the reasons to refuse that they give."""
    # No request has a feature that gives the pick away, so the champion may not gain from it.
    lists = candidate.cleaning.lists(lists)
    has_no_picks = all(model.manifest.recipe.no_pick for model in (candidate, champion) if model)
    lists = lists.where(lists.offers_choice | (lists.is_no_pick & has_no_picks))

    def evaluated(name: str, model: Model) -> Evaluation:
        evaluation = Evaluation.of(model, [model.embed(lists)], bias, with_relevance=True)
        verdict["metrics"][name] = evaluation.metrics
        verdict["decisions"][name] = evaluation.decision_rows
        return evaluation

    ours = evaluated("candidate", candidate)
    theirs = evaluated("champion", champion) if champion else None
    picks = ours.table.picks
    verdict["metrics"] |= {ranker: picks.ranking(ranker) for ranker in ("base", "shown")}

    rival = theirs.table.picks[f"model/{NDCG}"] if theirs else picks[f"base/{NDCG}"]
    gains = picks[f"model/{NDCG}"] - rival
    gain = verdict["gain"] = picks.mean(gains)
    low, high = verdict["interval"] = picks.interval(gains)
    reason = verdict["reason"] = (
        f"its {'weighted ' if verdict['weighted'] else ''}nDCG@10 differs from the "
        f"{'champion' if champion else 'base'}'s by "
        f"{gain:+.4f} ({low:+.4f} to {high:+.4f}) on {len(gains):,} lists"
    )
    refusals = []
    if high < 0 and gain < -NEGLIGIBLE_LOSS:
        refusals.append(f"{reason}, which is a loss")
    elif gain < -SIZEABLE_LOSS and low < -LARGE_LOSS:
        refusals.append(f"{reason}, which may be a loss of over {LARGE_LOSS}")
    if theirs and (worse := _worse_probabilities(picks, theirs.table.picks)):
        refusals.append(f"its probabilities are clearly worse than the champion's: {worse}")
    deciding = theirs
    if champion and (own := _as_served_by(champion, lists)):
        deciding = Evaluation.of(champion, [champion.embed(own)], bias)
        verdict["decisions"]["champion"] = deciding.decision_rows
    if deciding and (worse := _worse_decisions(ours, deciding)):
        refusals.append(worse)
    if theirs and (worse := _worse_relevance(ours.table, theirs.table)):
        refusals.append(f"its `relevance` is clearly worse than the champion's: {worse}")
    if champion:
        refusals += lost_fields(candidate, champion, lists[np.array([0])])
    return refusals


def _as_served_by(model: Model, lists: Lists) -> Lists | None:
    """Returns the lists without the unpicked categories that the model lacks, if they have any.

    With those, every list would be outside its promise, and it would have no answers to defend.
    """
    is_whole = (lists.is_whole_catalogue & ~lists.is_retrieved)[lists.list_of]
    is_new = is_whole & ~lists.picked & (catalogue_rows(lists.ids, model.catalogue) < 0)
    lengths = np.bincount(lists.list_of, ~is_new).astype(np.int64)
    if not (is_new.any() and lengths.min() > 1):
        return None
    return replace(lists, lengths=lengths).reordered(np.flatnonzero(~is_new))


def _worse_decisions(ours: Evaluation, theirs: Evaluation) -> str | None:
    """Says if we clearly miss a precision that the champion keeps, or answer far fewer at it."""
    answers_nothing = not any(row["answered"] for row in ours.decision_rows)
    for own, rival in zip(ours.decision_rows, theirs.decision_rows, strict=True):
        target = own["target"]
        if not rival["precision_interval"] or rival["precision_interval"][1] < target:
            continue
        if own["precision_interval"] and own["precision_interval"][1] < target - MAX_SHORTFALL:
            return f"it promises a precision of {target:.0%}, but reaches {own['precision']:.0%}"
        defended = _within_precision(theirs, target)
        falls = defended.astype(np.float64) - ours.answered(target)
        allowed = max(MAX_ANSWERED_FALL, MAX_ANSWERED_PART * ours.table.mean(defended))
        is_large = ours.table.mean(falls) > (MAX_LAST_ANSWERS if answers_nothing else allowed)
        if is_large and ours.table.interval(falls)[0] > 0:
            return (
                f"at a precision of {target:.0%} it answers {own['answered']:.0%} of the lists, "
                f"where the champion answers {rival['answered']:.0%}"
                + (f" ({own['note']})" if own["note"] else "")
            )
    return None


def _within_precision(evaluation: Evaluation, target: float) -> NDArray[np.bool_]:
    """Marks a model's surest answers, as far as they keep the precision."""
    table, answered = evaluation.table, np.flatnonzero(evaluation.answered(target))
    surest = answered[np.argsort(-table["sureness"][answered], kind="stable")]
    spare = (table["weight"] * (table["correct"] - target + MAX_SHORTFALL))[surest].cumsum()
    is_kept = np.zeros(len(table), bool)
    is_kept[surest[: np.flatnonzero(spare >= 0).max(initial=-1) + 1]] = True
    return is_kept


def _worse_relevance(ours: Table, theirs: Table) -> str | None:
    """Returns the figures by which our relevance is clearly worse, if it is.

    Clients cut at a fixed relevance, so its level matters, which no measure of the order shows.
    """
    own, rival = (table.mean(table["relevance_loss"]) for table in (ours, theirs))
    low, _ = ours.interval(ours["relevance_loss"] - theirs["relevance_loss"])
    if low > 0 and own > (1 + MAX_RELEVANCE_RISE) * rival:
        return f"a log loss of {own:.3f} against {rival:.3f}"
    return None


def _worse_probabilities(ours: Table, theirs: Table) -> str | None:
    """Returns the figures by which our probabilities are clearly worse, if they are.

    NLL judges all of a reply's probabilities, and ECE the confidence that users act on. ECE cannot
    overrule a clearly better NLL, because a model that knows nothing has a low ECE too.
    """
    own, rival = ours["model/nll"], theirs["model/nll"]
    low, high = ours.interval(own - rival)
    if ours.mean(own - rival) > MAX_NLL_RISE and low > 0:
        return f"NLL {ours.mean(own):.3f} against {theirs.mean(rival):.3f}"
    if high >= 0 and ours.ece() - theirs.ece() > MAX_ECE_RISE:
        drawn = np.random.default_rng(0).integers(len(own), size=(_ECE_RESAMPLES, len(own)))
        ece_rises = [ours.where(rows).ece() - theirs.where(rows).ece() for rows in drawn]
        if np.quantile(ece_rises, 0.025) > 0:
            return f"ECE {ours.ece():.3f} against {theirs.ece():.3f}"
    return None


def _check_ignored(
    candidate: Model, champion: Model, champions_lists: Lists, ignored: list[str]
) -> list[str]:
    """Refuses a model that loses by ignoring what clients send. Its own test lists lack that."""
    lists = candidate.cleaning.lists(champions_lists)
    losses = _ndcg(champion, lists) - _ndcg(candidate, lists)
    low, _ = mean_interval(losses, np.ones(len(losses)), Splitter().units(ListKeys.of([lists])))
    if low > 0 and losses.mean() > SIZEABLE_LOSS:
        return [
            f"it ignores {quote(ignored, 200)}, which the champion reads, and so loses "
            f"{losses.mean():.3f} of nDCG@10 on the champion's test lists"
        ]
    return []


def _check_space(candidate: Model, champion: Model, champions_lists: Lists | None) -> list[str]:
    """Refuses a model that ranks the champion's own lists so badly that its vectors must differ."""
    doubt = "it shares no training vector with the champion, so the two may use other encoders"
    if _ids_have_other_vectors(candidate, champion):
        return [f"{doubt}, and the two saw other vectors under the same ids"]
    if not champions_lists:
        return [f"{doubt}, and the champion has no test lists that could tell"]
    gain = (_ndcg(candidate, champions_lists) - _ndcg(champion, champions_lists)).mean()
    if gain < -LARGE_LOSS:
        return [f"{doubt}, and on the champion's test lists it loses {-gain:.3f} of nDCG@10"]
    return []


def _ids_have_other_vectors(candidate: Model, champion: Model) -> bool:
    """Counts go by id, so they can hide from a test on lists what wrong vectors cost."""
    ours, theirs = candidate.manifest.signal(Counts), champion.manifest.signal(Counts)
    return bool(ours and theirs and ours.items.differ_in_vectors(theirs.items))


def _ndcg(model: Model, lists: Lists) -> PerList:
    scores = model.rank(model.featurise(lists := model.embed(lists)), SCORES_ONLY).scores
    return ranking_metrics(scores, lists.labels, lists.list_of)[NDCG]
