"""Everything that `pickrank evaluate` says of a model on some lists."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pickrank.calibration.promise import design_effect
from pickrank.calibration.wilson import wilson_interval
from pickrank.data.keys import is_among
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.data.mapping import map_parts
from pickrank.data.position_bias import NO_BIAS, PositionBias
from pickrank.evaluation.diagnosis import Diagnoser, Findings
from pickrank.evaluation.list_table import Table
from pickrank.evaluation.ranking_metrics import NDCG
from pickrank.evaluation.statistics import auroc, expected_calibration_error
from pickrank.model.decisions import least_sureness, why_nothing_is_answered
from pickrank.model.model import Model
from pickrank.model.ranking import Ranking
from pickrank.schema.requests import DEFAULT_COVERAGE, RankOptions
from pickrank.schema.results import (
    AutomationRow,
    DecisionRow,
    Metrics,
    NoPickQuality,
    QuerySlice,
    RetrievalQuality,
    Summary,
)

USUAL_TARGETS = (0.7, 0.8, 0.9, 0.95, 0.99)
_CONFIDENCES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_MISTAKES = 10
# All that a decision rests on, with no Monte-Carlo draw, since no measure reads one.
_DECIDING = RankOptions(samples=0, precision=0.9)


class Mistake(NamedTuple):
    """A list whose first result was not picked, by its texts or else its ids."""

    confidence: float
    query: str
    first: str
    picked: str


@dataclass(frozen=True)
class Evaluation:
    """A model's measurements on some lists. Training, the gate and `evaluate` all use it."""

    model: Model
    bias: PositionBias
    table: Table
    # The most confident ones.
    mistakes: list[Mistake]

    @classmethod
    def of(
        cls,
        model: Model,
        shards: Iterable[Lists],
        bias: PositionBias = NO_BIAS,
        diagnoser: Diagnoser | None = None,
        with_relevance: bool = False,
    ) -> Self:
        """Ranks lists as a request with the default options would. Some must offer a choice.

        Those with no pick count only for the decisions and for relevance, and ties do not count.
        """
        tables: list[Table] = []
        mistakes: list[Mistake] = []
        measure = partial(_measured, model, bias, diagnoser, with_relevance)
        for own_tables, own_mistakes, diagnosed in map_parts(measure, shards, runs_models=True):
            tables += own_tables
            mistakes = sorted({*mistakes, *own_mistakes}, reverse=True)[:_MISTAKES]
            if diagnoser and diagnosed:
                diagnoser.merge(diagnosed)
        return cls(model, bias, Table.joined(tables), mistakes)

    @property
    def metrics(self) -> Metrics:
        """The model's own metrics, of its order and of its probabilities."""
        return {**self.table.picks.ranking("model"), **self.table.picks.calibration()}

    def answered(self, target: float) -> NDArray[np.bool_]:
        """Marks the table's rows that a request for that precision would have answered."""
        least = least_sureness(self.model, target)[self.table["kind"]]
        return np.asarray(self.table["sureness"] >= least)

    @property
    def decision_rows(self) -> list[DecisionRow]:
        return [self.decision_row(target) for target in USUAL_TARGETS]

    def decision_row(self, target: float) -> DecisionRow:
        answered = self.answered(target)
        share, share_interval = self._rate(answered, np.ones_like(answered))
        precision, interval = self._rate(self.table["correct"], answered) if share else (None, None)
        return DecisionRow(
            target=target,
            answered=share,
            answered_interval=share_interval,
            precision=precision,
            precision_interval=interval,
            note=why_nothing_is_answered(self.model, target),
        )

    def summary(self) -> Summary:
        picks, manifest = self.table.picks, self.model.manifest
        gains = picks[f"model/{NDCG}"] - picks[f"base/{NDCG}"]
        by_query = None
        if len(trained_on := self.model.ledger.queries):
            is_seen = is_among(picks.keys.queries, trained_on)
            by_query = {
                "seen": _slice(picks.where(is_seen & picks["has_query"])),
                "unseen": _slice(picks.where(~is_seen & picks["has_query"])),
            }
        return Summary(
            lists=len(picks),
            weighted=self.bias.largest > 0,
            position_bias=self.bias.largest,
            model=self.metrics,
            base=picks.ranking("base"),
            base_ranker=("tuned " if manifest.tuned else "") + manifest.base.source,
            shown=picks.ranking("shown"),
            gain={"ndcg@10": picks.mean(gains), "interval": picks.interval(gains)},
            queries=by_query,
            softmax=picks.calibration("softmax"),
            automation=[_automation(picks, confidence) for confidence in _CONFIDENCES],
            decisions=self.decision_rows,
            no_pick=_no_pick_quality(self.table),
            retrieval=_retrieval(picks.where(picks["is_retrieved"])),
        )

    def _rate(
        self, values: NDArray[np.generic], rows: NDArray[np.bool_]
    ) -> tuple[float, list[float]]:
        """Returns the mean of those rows, and its 95% interval on as many independent lists."""
        weights, own = self.table.weights[rows], values[rows].astype(np.float64)
        rate = float(np.average(own, weights=weights))
        likeness = design_effect(weights * (own - rate), self.table.units[rows])
        effective = weights.sum() ** 2 / (weights @ weights) / max(likeness, 1)
        return rate, wilson_interval(rate, effective)


def _measured(
    model: Model,
    bias: PositionBias,
    diagnoser: Diagnoser | None,
    with_relevance: bool,
    shard: Lists,
) -> tuple[list[Table], list[Mistake], Findings | None]:
    """Returns one shard's rows, its most confident mistakes, and what a diagnoser finds."""
    embedded = shard if isinstance(shard, EmbeddedLists) else model.embed(shard)
    plain = model.calibration.probabilities.model_copy(update={"confidence": None})
    softmax = model.with_calibration(probabilities=plain, no_pick=None)
    tables, mistakes, findings = [], [], None
    no_picks = embedded.where(embedded.is_no_pick & model.manifest.recipe.no_pick)
    for lists in filter(len, (no_picks, embedded.with_choice())):
        batch = model.featurise(lists)
        ranking = model.rank(batch, _DECIDING, for_reply=with_relevance)
        ranking = model.within_scope(ranking, lists, batch)
        uncorrected = softmax.calibrated(ranking, batch, DEFAULT_COVERAGE)
        tables.append(Table.of(lists, ranking, uncorrected, bias))
        if lists is not no_picks:
            findings = diagnoser.findings(lists, batch, ranking, tables[-1]) if diagnoser else None
            mistakes = sorted(set(_mistakes(lists, ranking)), reverse=True)[:_MISTAKES]
    return tables, mistakes, findings


def _slice(picks: Table) -> QuerySlice:
    if not len(picks):
        return QuerySlice(lists=0, model=None, base=None)
    metrics = {**picks.ranking("model"), **picks.calibration()}
    return QuerySlice(lists=len(picks), model=metrics, base=picks.ranking("base"))


def _retrieval(picks: Table) -> RetrievalQuality | None:
    if not len(picks):
        return None
    return RetrievalQuality(
        recall=picks.mean(picks["recall"]),
        candidates=picks.mean(picks["offered"]),
        # Retrieved candidates come most popular first.
        popularity=picks.ranking("shown"),
    )


def _automation(picks: Table, confidence: float) -> AutomationRow:
    """Returns how much traffic is that sure, and how often it is right."""
    share = picks.mean(is_sure := picks["model/confidence"] >= confidence)
    accuracy = picks.mean(picks["correct"] * is_sure) / share if share else None
    return {"confidence": confidence, "share": share, "accuracy": accuracy}


def _no_pick_quality(table: Table) -> NoPickQuality | None:
    """Returns None unless the model gives `no_pick`, and some list has no pick."""
    chances, outcomes = table["no_pick"], 1.0 - table["has_pick"]
    if np.isnan(chances).any() or not outcomes.any():
        return None
    return NoPickQuality(
        lists=int(outcomes.sum()),
        share=float(outcomes.mean()),
        auroc=auroc(chances, outcomes),
        ece=expected_calibration_error(chances, outcomes),
    )


def _mistakes(lists: Lists, ranking: Ranking) -> Iterator[Mistake]:
    def name(candidate: int) -> str:
        return str(lists.items.texts[lists.item_of[candidate]] or lists.ids[candidate])

    pick_ranks, confidence = ranking.pick_ranks(lists.picked), ranking.confidence
    for row in np.flatnonzero(pick_ranks).tolist():
        query = lists.queries.texts[lists.query_of[row]] or lists.query_ids[row] or "(no text)"
        best_first = ranking.best_first(row)
        first, pick = best_first[0], best_first[pick_ranks[row]]
        yield Mistake(float(confidence[row]), query, name(first), name(pick))
