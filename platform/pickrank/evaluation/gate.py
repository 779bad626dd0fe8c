"""The promotion gate: a version must be no worse than what it would replace."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pickrank.data.keys import ListKeys, occurrences
from pickrank.data.lists import Lists
from pickrank.data.position_bias import NO_BIAS, PositionBias
from pickrank.data.splits import TEST
from pickrank.errors import PickrankError
from pickrank.evaluation.calibration_quality import Outcomes
from pickrank.evaluation.compatibility import Compatibility, compatibility
from pickrank.evaluation.ranking_metrics import NDCG
from pickrank.evaluation.ranking_quality import RankingQuality
from pickrank.evaluation.summary import Evaluation
from pickrank.model.scoring import Scorer

# The most lists and candidates that a version is tested on, after training and in the gate.
TEST_SAMPLE = 5_000, 100_000
MIN_LISTS = 50
MIN_LOWER_END = -0.03
# Probabilities are clearly worse if one of these rises by more, and its 95% interval is above 0.
MAX_NLL_RISE, MAX_ECE_RISE = 0.02, 0.05
_ECE_RESAMPLES = 400


@dataclass(frozen=True)
class Contender:
    scorer: Scorer
    # When it was registered, in seconds since 1970. It cannot have seen a later list.
    created: float


@dataclass
class Verdict:
    passed: bool = False
    reason: str = ""
    lists: int = 0
    # Under "candidate", "base", "shown" and, if there is one, "champion".
    metrics: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Whether the metrics are weighted, and for what position bias.
    weighted: bool = False
    position_bias: float = 0.0
    # The candidate's nDCG@10 less its rival's, and the 95% interval of that.
    gain: float | None = None
    interval: list[float] | None = None
    # What changes for existing requests, without breaking them all.
    warnings: list[str] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def judge(
    candidate: Scorer,
    champion: Scorer | None,
    unseen: Lists | None,
    bias: PositionBias = NO_BIAS,
    champions_lists: Lists | None = None,
) -> Verdict:
    """Compares with the champion, or with the base if there is none, on the same lists.

    `champions_lists` are the champion's own test lists, which stand for its clients' requests.
    """
    fit = Compatibility()
    if champion:
        fit = compatibility(candidate.bundle, champion.bundle, champions_lists)
    verdict = Verdict(
        lists=len(unseen or ()),
        weighted=bias.largest > 0,
        position_bias=bias.largest,
        warnings=fit.warnings,
    )
    refusals = [f"existing requests would fail, as {problem}" for problem in fit.breaks]
    if fit.other_space:
        refusals.append(f"the ready vectors that the champion's clients send {fit.other_space}")
    if verdict.lists < MIN_LISTS:
        refusals.append(
            f"the gate needs {MIN_LISTS} lists that neither model trained on, and has "
            f"{verdict.lists}; collect more picks, or give `pickrank promote` more with --data"
        )
    try:
        # A champion that is given another space's vectors would lose for no fault of its own.
        if unseen and not fit.other_space:
            refusals = _compare(verdict, candidate, champion, unseen, bias) + refusals
        if champion and fit.space_is_unknown:
            refusals += _check_space(candidate, champion, champions_lists)
    except PickrankError as error:
        refusals.append(f"the two cannot rank the same lists ({error})")
    verdict.passed, verdict.reason = not refusals, "; ".join(refusals) or verdict.reason
    return verdict


def unseen_by(model: Contender, keys: ListKeys, may_be_its_data: bool) -> NDArray[np.bool_]:
    """(L,) the lists that the model was surely not fitted on.

    In other data, an undated list whose query recurs may equal a training list by chance, and is
    taken on trust.
    A model split by time is judged on newer lists only.
    """
    manifest, ledger = model.scorer.bundle.manifest, model.scorer.bundle.ledger
    is_unseen = ledger.splits_of(keys) == TEST
    if not may_be_its_data:
        may_be_chance = np.isnan(keys.timestamps) & (occurrences(keys.queries) > 1)
        is_unseen |= may_be_chance | ~ledger.holds(keys)
    if manifest.splitter.by == "time":
        is_unseen &= ~(keys.timestamps <= (manifest.fitted_until or model.created))
    # By its own age too, or one training list with a date far ahead would rule out all others.
    is_later = (keys.timestamps > model.created) & (keys.timestamps <= time.time())
    return np.asarray(is_unseen | (is_later & ~ledger.holds(keys)))


def _compare(
    verdict: Verdict, candidate: Scorer, champion: Scorer | None, lists: Lists, bias: PositionBias
) -> list[str]:
    """Fills in the verdict's figures, and returns the reasons to refuse that they give."""

    def evaluated(name: str, scorer: Scorer) -> Evaluation:
        found = Evaluation.of(scorer, [scorer.prepare(lists)], bias)
        verdict.metrics[name] = found.quality.means(found.quality.model) | found.outcomes.metrics()
        return found

    ours = evaluated("candidate", candidate)
    theirs, quality = champion and evaluated("champion", champion), ours.quality
    verdict.metrics |= {"base": quality.means(quality.base), "shown": quality.means(quality.shown)}
    gains = quality.model[NDCG] - (theirs.quality.model if theirs else quality.base)[NDCG]
    verdict.gain = quality.means({NDCG: gains})[NDCG]
    low, high = verdict.interval = quality.interval(gains)
    verdict.reason = (
        f"its {'weighted ' * verdict.weighted}nDCG@10 differs from the "
        f"{'champion' if champion else 'base'}'s by "
        f"{verdict.gain:+.4f} ({low:+.4f} to {high:+.4f}) on {len(lists):,} lists"
    )
    refusals = []
    if verdict.gain < 0:
        refusals.append(verdict.reason)
    elif low < MIN_LOWER_END:
        refusals.append(f"{verdict.reason}, which may be a loss of over {-MIN_LOWER_END}")
    if theirs and (worse := _worse_probabilities(ours.outcomes, theirs.outcomes, quality)):
        refusals.append(f"its probabilities are clearly worse than the champion's: {worse}")
    return refusals


def _worse_probabilities(ours: Outcomes, theirs: Outcomes, quality: RankingQuality) -> str | None:
    """NLL judges all of a reply's probabilities, and ECE the confidence that users act on.

    ECE cannot overrule a clearly better NLL, because a model that knows nothing has a low ECE too.
    """
    low, high = quality.interval(rises := ours.losses - theirs.losses)
    if ours.mean(rises) > MAX_NLL_RISE and low > 0:
        return f"NLL {ours.mean(ours.losses):.3f} against {theirs.mean(theirs.losses):.3f}"
    if high >= 0 and ours.ece - theirs.ece > MAX_ECE_RISE:
        drawn = np.random.default_rng(0).integers(len(rises), size=(_ECE_RESAMPLES, len(rises)))
        if np.quantile([ours.where(r).ece - theirs.where(r).ece for r in drawn], 0.025) > 0:
            return f"ECE {ours.ece:.3f} against {theirs.ece:.3f}"
    return None


def _check_space(candidate: Scorer, champion: Scorer, champions_lists: Lists | None) -> list[str]:
    """A model in the champion's space should rank the champion's own lists about as well."""
    doubt = "it shares no training vector with the champion, so the two may use other encoders"
    if not champions_lists:
        return [f"{doubt}, and the champion has no test lists that could tell"]
    ours, theirs = (
        RankingQuality.of(scorer, [scorer.prepare(champions_lists)])
        for scorer in (candidate, champion)
    )
    gains = ours.model[NDCG] - theirs.model[NDCG]
    if gains.mean() < MIN_LOWER_END:
        return [
            f"{doubt}, and on the champion's test lists it loses {-gains.mean():.3f} of nDCG@10"
        ]
    return []
