"""`Table`: what a model said of each list, and what happened. Every figure is a query on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.columns import Indices
from pickrank.data.hashing import Hashes
from pickrank.data.keys import ListKeys
from pickrank.data.lists import Lists
from pickrank.data.position_bias import PositionBias
from pickrank.data.splits import Splitter
from pickrank.evaluation.ranking_metrics import NDCG, PerList, ranking_metrics
from pickrank.evaluation.statistics import auroc, expected_calibration_error, mean_interval
from pickrank.model.ranking import Ranking
from pickrank.schema.results import Metrics

Columns = dict[str, NDArray[Any]]
Rows = NDArray[np.bool_] | Indices

RANKING_METRICS = NDCG, "mrr", "top1"
# Without a floor, one pick that was called hopeless would outweigh all the other lists.
_LEAST_PROBABILITY, _LEAST_RELEVANCE = 1e-12, 1e-4
_ITEMS_BEYOND = 1_000


@dataclass(frozen=True)
class Table:
    """A row for each of L lists. A column that is about the pick means nothing in a no-pick's row.

    | column | is |
    | --- | --- |
    | has_pick, weight | whether the list has one, and how many lists it stands for |
    | model/, base/ and shown/ before a ranking metric | that metric of those three orders |
    | has_query | whether its query has some content or some feature |
    | is_retrieved, offered, recall | whether retrieval gave it, its size, its share of the picks |
    | correct | whether the first result was picked |
    | model/ and softmax/ before confidence, nll, coverage, shortlist_size | those of a reply |
    | sureness, kind, no_pick | what a decision goes by |
    | relevance_loss | the mean log loss of `relevance`, or NaN if that was not computed |
    """

    columns: Columns
    keys: ListKeys

    @classmethod
    def of(cls, lists: Lists, ranking: Ranking, softmax: Ranking, bias: PositionBias) -> Self:
        """Takes lists with or without a pick, and their ranking with and without corrections."""
        picked, has_pick = lists.picked, lists.offers_choice
        relevance = np.where(picked, ranking.relevance, 1 - ranking.relevance)
        relevance_losses = -np.log(relevance.clip(_LEAST_RELEVANCE))
        columns: Columns = {
            "has_pick": has_pick,
            "has_query": lists.has_query,
            "is_retrieved": lists.is_retrieved,
            "offered": np.bincount(lists.list_of, lists.withheld == 0),
            "recall": np.bincount(lists.list_of, picked & (lists.withheld == 0))
            / np.bincount(lists.list_of, picked).clip(1),
            "weight": bias.weights(lists),
            "correct": ranking.first_is_picked(picked),
            "sureness": ranking.sureness,
            "kind": ranking.kinds,
            "no_pick": ranking.no_pick,
            "relevance_loss": np.bincount(lists.list_of, relevance_losses) / lists.lengths,
        }
        # A no-pick is measured as if all were picked, which divides nothing by 0.
        labels = np.where(has_pick[lists.list_of], lists.labels, 1)
        orders: Columns = {
            "model": ranking.scores,
            "base": ranking.base_logits,
            "shown": -lists.positions,
        }
        for ranker, scores in orders.items():
            for name, values in ranking_metrics(scores, labels, lists.list_of).items():
                columns[f"{ranker}/{name}"] = values
        for ranker, own in {"model": ranking, "softmax": softmax}.items():
            # A missed pick has a small part of the chance that the retrieved items leave over.
            beyond = (1 - np.bincount(lists.list_of, own.probabilities)) / _ITEMS_BEYOND
            chances = np.where(lists.withheld > 0, beyond[lists.list_of], own.probabilities)
            of_picks = np.bincount(lists.list_of, chances * picked)
            columns[f"{ranker}/confidence"] = own.confidence
            columns[f"{ranker}/nll"] = -np.log(of_picks.clip(_LEAST_PROBABILITY))
            columns[f"{ranker}/coverage"] = own.pick_ranks(picked) < own.shortlist_sizes
            columns[f"{ranker}/shortlist_size"] = own.shortlist_sizes
        return cls(columns, ListKeys.of_all([lists]))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = {name: np.concatenate([p[name] for p in parts]) for name in parts[0].columns}
        return cls(columns, ListKeys.joined(part.keys for part in parts))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.columns[column]

    def where(self, rows: Rows) -> Self:
        columns = {name: values[rows] for name, values in self.columns.items()}
        keys = ListKeys(**{name: values[rows] for name, values in vars(self.keys).items()})
        return replace(self, columns=columns, keys=keys)

    @cached_property
    def picks(self) -> Self:
        """The rows of the lists with a pick."""
        return self.where(self["has_pick"])

    @cached_property
    def weights(self) -> PerList:
        """They only say which picks went unseen, so they do not make no-picks any rarer."""
        has_pick, weights = self["has_pick"], self["weight"]
        return (
            np.where(has_pick, weights / weights[has_pick].mean(), 1) if has_pick.any() else weights
        )

    @cached_property
    def units(self) -> Hashes:
        """(L,) what the default split keeps together: a user's lists, but not those of `guest`."""
        return Splitter().units(self.keys)

    def mean(self, values: NDArray[Any]) -> float:
        return float(np.average(values, weights=self.weights))

    def interval(self, values: NDArray[Any]) -> list[float]:
        """Returns a 95% bootstrap interval for the mean. A unit's lists are resampled together."""
        return mean_interval(values, self.weights, self.units)

    def ranking(self, ranker: str) -> dict[str, float]:
        """Returns the metrics of the order of the "model", of its "base" or as "shown"."""
        return {name: self.mean(self[f"{ranker}/{name}"]) for name in RANKING_METRICS}

    def ece(self, ranker: str = "model") -> float:
        return expected_calibration_error(
            self[f"{ranker}/confidence"], self["correct"], self.weights
        )

    def calibration(self, ranker: str = "model") -> Metrics:
        """Returns the metrics of the probabilities of the "model", or of a plain "softmax"."""
        means = {n: self.mean(self[f"{ranker}/{n}"]) for n in ("nll", "coverage", "shortlist_size")}
        spots_errors = auroc(-self[f"{ranker}/confidence"], 1 - self["correct"], self.weights)
        return {"ece": self.ece(ranker), **means, "error_auroc": spots_errors}
