"""The promotion gate: a version must be no worse than what it would replace."""

from dataclasses import dataclass, field

from pickrank.data.cache import DiskCache
from pickrank.data.lists import Lists
from pickrank.errors import InputError
from pickrank.evaluation.metrics import NDCG
from pickrank.evaluation.ranking import judgeable, means, ranking_quality
from pickrank.scoring import Scorer


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    lists: int = 0
    # Under "candidate", "base" and, if there is one, "champion".
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)


def judge(
    candidate: Scorer, champion: Scorer | None, lists: Lists | None, cache: DiskCache | None
) -> Verdict:
    """Compares with the champion, or with the base if there is none, on the same lists."""
    if lists is None:
        return Verdict(False, "it has no held-out lists to be judged on; give some with --data")
    lists = judgeable(lists)
    quality = ranking_quality(candidate, candidate.prepare(lists, cache))
    metrics = {"candidate": means(quality.model), "base": means(quality.base)}
    if champion:
        try:
            prepared = champion.prepare(lists, cache)
        except InputError as error:
            reason = f"the champion cannot rank the same lists ({error})"
            return Verdict(False, reason, len(lists), metrics)
        metrics["champion"] = means(ranking_quality(champion, prepared).model)
    rival = "champion" if champion else "base"
    ours, theirs = metrics["candidate"][NDCG], metrics[rival][NDCG]
    reason = f"its nDCG@10 is {ours:.4f} against the {rival}'s {theirs:.4f} on {len(lists):,} lists"
    return Verdict(ours >= theirs, reason, len(lists), metrics)
