"""A model's ranking metrics beside its base's and those of the order shown, list by list."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.columns import Indices
from pickrank.data.hashing import Hashes
from pickrank.data.keys import ListKeys
from pickrank.data.lists import Lists
from pickrank.data.position_bias import NO_BIAS, PositionBias
from pickrank.data.splits import Splitter
from pickrank.evaluation.ranking_metrics import NDCG, PerList, ranking_metrics
from pickrank.model.model import Model
from pickrank.model.ranking import Ranking
from pickrank.schema.requests import SCORES_ONLY

_RESAMPLES = 2_000
# More groups than this are pooled at random. That keeps them independent, and the work bounded.
_MAX_GROUPS = 2_000
# Fewer would shrink the interval towards a point, so their lists are resampled singly.
_MIN_GROUPS = 10
_ALL = slice(None)


@dataclass(frozen=True)
class RankingQuality:
    """The metrics of three orders of the same L lists. Each metric is (L,)."""

    model: dict[str, PerList]
    base: dict[str, PerList]
    shown: dict[str, PerList]
    # How many lists each stands for. It is 1 unless position bias is corrected for.
    weights: PerList
    keys: ListKeys

    @classmethod
    def of(cls, lists: Lists, ranking: Ranking, bias: PositionBias = NO_BIAS) -> Self:
        def measured(scores: NDArray[np.number]) -> dict[str, PerList]:
            return ranking_metrics(scores, lists.labels, lists.list_of)

        return cls(
            model=measured(ranking.scores),
            base=measured(ranking.base_logits),
            shown=measured(-lists.positions),
            weights=bias.weights(lists),
            keys=ListKeys.of([lists]),
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        def join(metrics: list[dict[str, PerList]]) -> dict[str, PerList]:
            return {name: np.concatenate([each[name] for each in metrics]) for name in metrics[0]}

        return cls(
            model=join([part.model for part in parts]),
            base=join([part.base for part in parts]),
            shown=join([part.shown for part in parts]),
            weights=np.concatenate([part.weights for part in parts]),
            keys=ListKeys.joined(part.keys for part in parts),
        )

    def take(self, rows: Indices) -> Self:
        def some(metrics: dict[str, PerList]) -> dict[str, PerList]:
            return {name: values[rows] for name, values in metrics.items()}

        keys = ListKeys(*(getattr(self.keys, each.name)[rows] for each in fields(ListKeys)))
        return type(self)(
            some(self.model), some(self.base), some(self.shown), self.weights[rows], keys
        )

    def means(
        self, metrics: dict[str, PerList], rows: NDArray[np.bool_] | slice = _ALL
    ) -> dict[str, float]:
        return {
            name: float(np.average(values[rows], weights=self.weights[rows]))
            for name, values in metrics.items()
        }

    def interval(self, values: PerList) -> list[float]:
        """Returns a 95% bootstrap interval for the mean. A group's lists are resampled together."""
        return mean_interval(values, self.weights, self._units)

    @cached_property
    def _units(self) -> Hashes:
        """(L,) what the default split keeps together: a user's lists, but not those of `guest`."""
        return Splitter().units(self.keys)


def mean_interval(values: PerList, weights: PerList, units: Hashes) -> list[float]:
    """Returns a 95% bootstrap interval for the weighted mean. A unit's lists are drawn together."""
    groups, group_of = np.unique(units, return_inverse=True)
    group_of = (group_of if len(groups) >= _MIN_GROUPS else np.arange(len(units))) % _MAX_GROUPS
    totals, sizes = np.bincount(group_of, values * weights), np.bincount(group_of, weights)
    drawn = np.random.default_rng(0).integers(len(totals), size=(_RESAMPLES, len(totals)))
    means = totals[drawn].sum(axis=1) / sizes[drawn].sum(axis=1)
    return [float(end) for end in np.quantile(means, [0.025, 0.975])]


def ndcg_of(model: Model, lists: Lists) -> PerList:
    """Returns the model's (L,) nDCG@10 on lists that offer a choice, and samples nothing."""
    scores = model.rank(model.featurise(model.embed(lists)), SCORES_ONLY).scores
    return ranking_metrics(scores, lists.labels, lists.list_of)[NDCG]
