"""A model's ranking metrics beside its base's and those of the order shown, list by list."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.contents import Hashes
from pickrank.data.keys import ListKeys, is_among
from pickrank.data.lists import Lists
from pickrank.data.position_bias import NO_BIAS, PositionBias
from pickrank.data.splits import Splitter
from pickrank.errors import InputError
from pickrank.evaluation.ranking_metrics import PerList, ranking_metrics
from pickrank.model.scoring import Scorer

_RESAMPLES = 2_000
# More groups than this are pooled at random. That keeps them independent, and the work bounded.
_MAX_GROUPS = 2_000
# Fewer would shrink the interval towards a point, so their lists are resampled singly.
_MIN_GROUPS = 10
_ALL = slice(None)


@dataclass(frozen=True)
class RankingQuality:
    """Every column is (L,)."""

    model: dict[str, PerList]
    base: dict[str, PerList]
    shown: dict[str, PerList]
    weights: PerList
    # What the default split keeps together: a user's lists, but not those of `guest`.
    groups: Hashes
    # Whether the model trained on the list's query. None if its bundle does not say.
    query_is_seen: NDArray[np.bool_] | None

    @classmethod
    def of(cls, scorer: Scorer, prepared: Iterable[Lists], bias: PositionBias = NO_BIAS) -> Self:
        shards, weights, keys = [], [], []
        for lists in prepared:
            tensors = scorer.tensors(lists)
            orders = scorer.scores(tensors).numpy(), tensors.base_logits.numpy(), -lists.positions
            shards.append([ranking_metrics(each, lists.labels, lists.list_of) for each in orders])
            weights.append(bias.weights(lists))
            keys.append(ListKeys.of([lists]))
        model, base, shown = (
            {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            for parts in zip(*shards, strict=True)
        )
        all_keys, trained_on = ListKeys.joined(keys), scorer.bundle.ledger.queries
        is_seen = is_among(all_keys.queries, trained_on) if len(trained_on) else None
        groups = Splitter().units(all_keys)
        return cls(model, base, shown, np.concatenate(weights), groups, is_seen)

    def means(
        self, metrics: dict[str, PerList], rows: NDArray[np.bool_] | slice = _ALL
    ) -> dict[str, float]:
        return {
            name: float(np.average(values[rows], weights=self.weights[rows]))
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
