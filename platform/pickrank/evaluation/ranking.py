"""A model's ranking metrics beside its base's, list by list."""

from typing import NamedTuple

from pickrank.data.lists import Lists
from pickrank.errors import InputError
from pickrank.evaluation.metrics import PerList, ranking_metrics
from pickrank.scoring import Scorer


class RankingQuality(NamedTuple):
    model: dict[str, PerList]
    base: dict[str, PerList]


def ranking_quality(scorer: Scorer, prepared: Lists) -> RankingQuality:
    lists = scorer.tensors(prepared)
    model, base = (
        ranking_metrics(scores.numpy(), prepared.labels, prepared.list_of)
        for scores in (scorer.scores(lists), lists.base_logits)
    )
    return RankingQuality(model, base)


def judgeable(lists: Lists) -> Lists:
    """The lists that prefer some candidate to another. The others cannot tell rankers apart."""
    if not len(kept := lists.with_choice()):
        raise InputError(
            f"none of the {len(lists):,} lists, from {lists.places[0]} on, prefers one candidate "
            "to another; name the picks in `chosen`, or give each candidate a `label`"
        )
    return kept


def means(metrics: dict[str, PerList]) -> dict[str, float]:
    return {name: float(values.mean()) for name, values in metrics.items()}
