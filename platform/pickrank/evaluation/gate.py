"""The promotion gate: a version must be no worse than what it would replace."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pickrank.bundle import Bundle
from pickrank.data.lists import Lists
from pickrank.errors import PickrankError
from pickrank.evaluation.metrics import NDCG
from pickrank.evaluation.summary import Evaluation
from pickrank.scoring import Scorer

MIN_LISTS = 50
MIN_LOWER_END = -0.03
_UNCERTAINTY_SAMPLE = 500, 10_000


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
    # Under "candidate", "base" and, if there is one, "champion".
    metrics: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The candidate's nDCG@10 less its rival's, and the 95% interval of that.
    gain: float | None = None
    interval: list[float] | None = None
    # What changes for existing requests, without breaking them all.
    warnings: list[str] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def judge(
    candidate: Scorer, champion: Scorer | None, unseen: Lists | None, position_bias: float = 0
) -> Verdict:
    """Compares with the champion, or with the base if there is none, on the same lists."""
    verdict = Verdict(lists=len(unseen or ()))
    breaks, verdict.warnings = _fit(candidate.bundle, champion.bundle) if champion else ([], [])
    refusals = [f"existing requests would fail, as {problem}" for problem in breaks]
    if verdict.lists < MIN_LISTS:
        refusals.append(
            f"the gate needs {MIN_LISTS} lists that neither model trained on, and has "
            f"{verdict.lists}; give more with --data"
        )
    if unseen:
        try:
            verdict.reason = _compare(verdict, candidate, champion, unseen, position_bias)
        except PickrankError as error:
            refusals.append(f"the two cannot rank the same lists ({error})")
    if verdict.gain is not None and verdict.interval:
        if verdict.gain < 0:
            refusals.insert(0, verdict.reason)
        elif verdict.interval[0] < MIN_LOWER_END:
            refusals.append(f"{verdict.reason}, which may be a loss of over {-MIN_LOWER_END}")
    verdict.passed, verdict.reason = not refusals, "; ".join(refusals) or verdict.reason
    return verdict


def unseen_by(model: Contender, lists: Lists, may_be_its_data: bool) -> NDArray[np.bool_]:
    """(L,) the lists that the model was surely not fitted on.

    Other data is taken on trust, except that a model split by time is judged on newer lists only.
    """
    manifest = model.scorer.bundle.manifest
    # By its own age too, or one training list with a date far ahead would rule out all others.
    is_newer = (lists.timestamps > model.created) & (lists.timestamps <= time.time())
    is_newer |= lists.timestamps > (manifest.fitted_until or model.created)
    if manifest.splitter.by == "time":
        return is_newer | np.isnan(lists.timestamps)
    is_unseen = is_newer | (not may_be_its_data)
    is_unseen[manifest.splitter(lists).test] = True
    return is_unseen


def _compare(
    verdict: Verdict, candidate: Scorer, champion: Scorer | None, lists: Lists, position_bias: float
) -> str:
    def evaluated(name: str, scorer: Scorer) -> Evaluation:
        prepared = scorer.prepare(lists)
        found = Evaluation.of(
            scorer, [prepared], prepared.sample(*_UNCERTAINTY_SAMPLE), position_bias
        )
        verdict.metrics[name] = found.quality.means(found.quality.model) | found.outcomes.metrics()
        return found

    quality = evaluated("candidate", candidate).quality
    rival = evaluated("champion", champion).quality.model if champion else quality.base
    verdict.metrics["base"] = quality.means(quality.base)
    gains = quality.model[NDCG] - rival[NDCG]
    verdict.gain = quality.means({NDCG: gains})[NDCG]
    low, high = verdict.interval = quality.interval(gains)
    return (
        f"its nDCG@10 differs from the {'champion' if champion else 'base'}'s by "
        f"{verdict.gain:+.4f} ({low:+.4f} to {high:+.4f}) on {len(lists):,} lists"
    )


def _fit(candidate: Bundle, champion: Bundle) -> tuple[list[str], list[str]]:
    """What would break every request of some kind, and what would affect only some."""
    new, old = candidate.manifest, champion.manifest
    breaks: list[str] = []
    warnings: list[str] = []
    if (dim := new.shapes.embedding_dim) != old.shapes.embedding_dim:
        breaks.append(f"vectors now need {dim} numbers, not {old.shapes.embedding_dim}")
    if old.encoder and not new.encoder:
        breaks.append("it has no encoder for text")
    elif old.encoder and new.encoder and new.encoder != old.encoder:
        warnings.append(f"its encoder, which ready vectors must match, is now {new.encoder.name}")
    if new.base.kind != old.base.kind and new.base.kind != "cosine":
        needs_scores = new.base.kind == "base_score"
        change = f"every candidate now needs {'`base_score`' if needs_scores else '`text`'}"
        (breaks if needs_scores else warnings).append(change)
    if champion.catalogue and not candidate.catalogue:
        breaks.append("it has no catalogue")
    elif champion.catalogue and candidate.catalogue:  # noqa: SIM102
        if gone := sorted(champion.catalogue.row_of.keys() - candidate.catalogue.row_of.keys()):
            warnings.append(f"{len(gone):,} ids have left the catalogue, such as {gone[0]!r}")
    return breaks, warnings
