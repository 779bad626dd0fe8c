"""A model's ranking metrics beside its base's, list by list."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from pickrank.data.contents import Hashes
from pickrank.data.lists import Lists
from pickrank.data.splits import group_keys
from pickrank.errors import InputError
from pickrank.evaluation.metrics import PerList, ranking_metrics
from pickrank.scoring import Scorer

_RESAMPLES = 2_000
# More groups than this are pooled at random. That keeps them independent, and the work bounded.
_MAX_GROUPS = 2_000
# Fewer would shrink the interval towards a point, so their lists are resampled singly.
_MIN_GROUPS = 10


@dataclass(frozen=True)
class RankingQuality:
    """Every column is (L,)."""

    model: dict[str, PerList]
    base: dict[str, PerList]
    weights: PerList
    groups: Hashes

    @classmethod
    def of(cls, scorer: Scorer, prepared: Iterable[Lists], position_bias: float = 0) -> Self:
        models, bases, weights, groups = [], [], [], []
        for lists in prepared:
            tensors = scorer.tensors(lists)
            models.append(
                ranking_metrics(scorer.scores(tensors).numpy(), lists.labels, lists.list_of)
            )
            bases.append(ranking_metrics(tensors.base_logits.numpy(), lists.labels, lists.list_of))
            weights.append(lists.position_weights(position_bias))
            groups.append(group_keys(lists))
        model, base = (
            {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            for parts in (models, bases)
        )
        return cls(model, base, np.concatenate(weights), np.concatenate(groups))

    def means(self, metrics: dict[str, PerList]) -> dict[str, float]:
        return {
            name: float(np.average(values, weights=self.weights))
            for name, values in metrics.items()
        }

    def interval(self, values: PerList) -> list[float]:
        """A 95% bootstrap interval for the mean. A group's lists are resampled together."""
        group_of = np.unique(self.groups, return_inverse=True)[1]
        group_of = group_of if group_of.max() + 1 >= _MIN_GROUPS else np.arange(len(values))
        group_of %= _MAX_GROUPS
        totals, weights = (
            np.bincount(group_of, values * self.weights),
            np.bincount(group_of, self.weights),
        )
        drawn = np.random.default_rng(0).integers(len(totals), size=(_RESAMPLES, len(totals)))
        means = totals[drawn].sum(axis=1) / weights[drawn].sum(axis=1)
        return [float(end) for end in np.quantile(means, [0.025, 0.975])]


def with_choice(shards: Iterable[Lists]) -> Iterator[Lists]:
    """The lists that prefer some candidate to another. The others cannot tell rankers apart."""
    count, first, found = 0, "", False
    for lists in shards:
        count, first = count + len(lists), first or lists.places[0]
        if len(kept := lists.with_choice()):
            found = True
            yield kept
    if not found:
        raise InputError(
            f"none of the {count:,} lists, from {first} on, prefers one candidate to another; "
            "name the picks in `chosen` or --clicks, or give each candidate a `label`"
        )
