"""The heads' part of `Model.rank`: a score for each distinct candidate."""

from typing import NamedTuple

import numpy as np

from pickrank.calibration.logistic import Floats
from pickrank.data.columns import Marks
from pickrank.model.distinct import Distinct
from pickrank.model.manifest import Manifest
from pickrank.model.precomputed import Precomputed
from pickrank.nn.batch import MICRO_BATCH_CANDIDATES, Batch
from pickrank.nn.frozen_heads import Singles
from pickrank.system.pacing import paced


class Scored(NamedTuple):
    """A batch's D distinct candidates, with what the K heads made of them.

    Attributes:
        inputs: (D, 1 + F) the base's logit and the signals.
        terms: The heads' terms for the batch's queries, and for its items.
        by_head: (K, D) each head's scores.
        outputs: (D,) their mean, or for a list with a fold those of the head that is blind to it.
        scores: (D,) the outputs, with the floor under rare items.
    """

    distinct: Distinct
    inputs: Singles
    terms: tuple[Singles, Singles]
    by_head: Singles
    outputs: Singles
    scores: Singles


class Scoring:
    """Runs one model's heads on batches."""

    def __init__(self, manifest: Manifest, precomputed: Precomputed) -> None:
        self._precomputed, self._floor = precomputed, manifest.floor
        of_columns = [signal for signal in manifest.signals for _ in range(signal.width)]
        self._is_own_column = np.array([not signal.compares for signal in of_columns])
        weights = [0, *(each for signal in manifest.signals for each in signal.popularity_weights)]
        self._popularity = np.array(weights, np.float32) * manifest.recipe.score_scale

    def by_popularity(self, batch: Batch) -> Marks | None:
        """Marks the lists of newcomers, who get what is popular now, whatever the heads learned."""
        return (
            batch.newcomers.numpy()
            if batch.newcomers is not None and self._popularity.any()
            else None
        )

    def score(self, batch: Batch) -> Scored:
        distinct, terms = Distinct.of(batch), self._precomputed.terms(batch)
        members = distinct.members
        inputs = np.column_stack([batch.base_logits.numpy(), batch.signals.numpy()])[members]
        by_head = self._by_head(inputs, distinct, terms)
        if (marks := self.by_popularity(batch)) is not None:
            by_head = np.where(marks[distinct.list_of], inputs @ self._popularity, by_head)
        scores = outputs = _joined(by_head, batch, distinct)
        if self._floor and batch.tallies is not None:
            tallies = batch.tallies.numpy()[members]
            scores = self._floor.under(outputs, inputs[:, 0], tallies, distinct.list_of)
        return Scored(distinct, inputs, terms, by_head, outputs, scores)

    def alone(self, batch: Batch, scored: Scored) -> Floats:
        """Returns (C, 2 + F): each candidate's score and inputs as they would be in any list."""
        distinct, inputs = scored.distinct, scored.inputs.copy()
        inputs[:, 0] = batch.levels.numpy()[distinct.members]
        inputs[:, 1:] *= self._is_own_column
        scores = _joined(self._by_head(inputs, distinct, scored.terms), batch, distinct)
        return np.column_stack([scores, inputs]).astype(np.float64)[distinct.index_of]

    def _by_head(
        self, inputs: Singles, distinct: Distinct, terms: tuple[Singles, Singles]
    ) -> Singles:
        parts = []
        for start in paced(range(0, len(inputs), MICRO_BATCH_CANDIDATES)):
            some = slice(start, start + MICRO_BATCH_CANDIDATES)
            summed = terms[0][distinct.list_of[some]]
            summed += terms[1][distinct.item_of[some]]
            parts.append(self._precomputed.heads.scores(inputs[some], summed))
        return np.concatenate(parts, axis=1)


def _joined(by_head: Singles, batch: Batch, distinct: Distinct) -> Singles:
    if batch.folds is None:
        return np.asarray(by_head.mean(axis=0))
    blind = batch.folds.numpy()[distinct.list_of] % len(by_head)
    return np.asarray(by_head[blind, np.arange(len(blind))])
