"""The networks' part of `Model.rank`: scores, and Monte-Carlo samples around them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from pickrank.data.columns import Indices
from pickrank.model.distinct import Distinct, equal_sized
from pickrank.model.manifest import Manifest
from pickrank.model.precomputed import Precomputed
from pickrank.nn.batch import MICRO_BATCH_CANDIDATES, Batch
from pickrank.nn.frozen_head import Singles
from pickrank.nn.networks import Networks
from pickrank.schema.requests import RankOptions
from pickrank.system.pacing import paced
from pickrank.uncertainty.logistic import Floats
from pickrank.uncertainty.probabilities import SampledScores
from pickrank.uncertainty.relevance import Alone
from pickrank.uncertainty.sampling import CONTENDERS, Sampler, Vectors

# A cosine this far below training's least costs 1 in log-odds, and twice as far costs 4.
_STRAY_GAP = 0.01


class Scored(NamedTuple):
    """A batch's D distinct candidates, with what the head made of them.

    Attributes:
        inputs: (V, D, 1 + F) the base's logit and the signals, in V ways: as they are in the list
            and then, if that was asked for, as they would be in any list.
        outputs: (V, D) the head's scores on those.
        strayness: (D,) the log-odds that each loses for being unrelated to its query.
        scores: (D,) the first outputs, less what the strayness costs.
        terms: The head's terms for the batch's queries and items, unless it needs none.
    """

    distinct: Distinct
    inputs: Singles
    outputs: Singles
    strayness: Singles
    scores: Singles
    terms: tuple[Singles, Singles] | None

    def alone(self, novelty: Floats) -> Alone:
        """Describes each without the others of its list. `novelty` is (L,)."""
        columns, scores = self.inputs[1].astype(np.float64), self.outputs[1].astype(np.float64)
        return Alone(columns, scores, novelty[self.distinct.list_of])


class Scoring:
    """Runs one model's head and samplers on the distinct candidates of a batch."""

    def __init__(self, manifest: Manifest, networks: Networks, precomputed: Precomputed) -> None:
        self._calibration = manifest.calibration
        self._precomputed, self._head = precomputed, precomputed.head
        of_columns = [signal for signal in manifest.signals for _ in range(signal.width)]
        self._is_own_column = np.array([not signal.compares for signal in of_columns])
        self._sampler = Sampler(
            networks,
            self._head,
            self._calibration.noise_scale,
            manifest.base.cosine_slope,
            np.array([signal.cosine_slope for signal in of_columns], np.float32),
        )

    def score(self, batch: Batch, with_alone: bool) -> Scored:
        distinct, terms = Distinct.of(batch), self._precomputed.terms(batch)
        members, signals = distinct.members, batch.signals.numpy()[distinct.members]
        inputs = np.empty((1 + with_alone, len(members), 1 + signals.shape[1]), np.float32)
        inputs[0, :, 0], inputs[0, :, 1:] = batch.base_logits.numpy()[members], signals
        if with_alone:
            inputs[1, :, 0] = batch.levels.numpy()[members]
            inputs[1, :, 1:] = signals * self._is_own_column

        outputs = np.empty(inputs.shape[:2], np.float32)
        for start in paced(range(0, len(members), MICRO_BATCH_CANDIDATES)):
            some, summed = slice(start, start + MICRO_BATCH_CANDIDATES), None
            if terms:
                summed = terms[0][distinct.list_of[some]] + terms[1][distinct.item_of[some]]
            outputs[:, some] = self._head.scores(inputs[:, some, 0], inputs[:, some, 1:], summed)

        # A log whose candidates all suit their queries cannot teach that others do not, and the
        # head may even like low cosines. So below any that training saw, the cosine decides.
        shortfall = np.maximum(self._calibration.least_cosine - signals[:, 0], 0)
        strayness = np.square(shortfall / _STRAY_GAP)
        scores = outputs[0] - self._calibration.softmax_temperature * strayness
        return Scored(distinct, inputs, outputs, strayness, scores, terms)

    def sample(
        self, batch: Batch, scored: Scored, options: RankOptions, for_reply: bool
    ) -> Iterator[SampledScores]:
        """Gives samples around the scores, for some lists of one length at a time."""
        # Best first, which lets the samplers spend their best Sobol dimensions on the best.
        best_first = np.lexsort((-scored.scores, scored.distinct.list_of))
        distinct, scores = scored.distinct.reordered(best_first), scored.scores[best_first]
        is_exact = options.exact or self._calibration.sampler == "exact"
        query_stds = self._precomputed.query_stds(batch)
        rms_stds = np.sqrt(np.vecdot(query_stds, query_stds) / query_stds.shape[1])
        query_terms, item_terms = scored.terms or (None, None)
        queries = Vectors(batch.queries.numpy(), query_stds, query_terms)
        items = Vectors(batch.items.numpy(), self._precomputed.item_stds(batch), item_terms)
        # Past the contenders, a spread is worked out only for the results that a reply may show.
        shown = (None if options.explore else options.top_n) if for_reply else 0
        described = slice(None if shown is None else max(shown, CONTENDERS))

        for lists in paced(equal_sized(batch.list_of.numpy(), distinct, options.samples)):
            deviations: Singles
            if is_exact:
                alone = map(batch.one_list, torch.from_numpy(distinct.members[lists.distinct]))
                draws = [self._sampler.exact(each, options.samples, options.seed) for each in alone]
                deviations = np.stack(draws)
                stds: Singles = np.empty_like(lists.distinct, np.float32)
            else:
                indices = lists.distinct[:, described]
                deviations, stds = self._sampler.fast(
                    _vectors_at(queries, lists.rows[:, None]),
                    _vectors_at(items, distinct.item_of[indices]),
                    batch.signals.numpy()[distinct.members[indices]],
                    options.samples,
                    options.seed,
                )
            # Where there are samples, the spread is theirs.
            width = deviations.shape[1]
            stds[:, :width] = np.sqrt(np.vecdot(deviations, deviations) / options.samples)
            places = np.minimum(lists.places, stds.shape[1] - 1)
            yield SampledScores(
                members=lists.members,
                scores=scores[distinct.index_of[lists.members]],
                deviations=deviations,
                columns=_columns(lists.places, width),
                score_stds=stds[np.arange(len(places))[:, None], places],
                query_stds=rms_stds[lists.rows],
            )


def _columns(places: Indices, width: int) -> Indices:
    """Returns each candidate's column of samples. Those with none take the lower half's in turn."""
    half = max(width // 2, 1)
    return np.where(places < width, places, width - 1 - places % half)


def _vectors_at(vectors: Vectors, rows: Indices) -> Vectors:
    terms = None if vectors.terms is None else vectors.terms[rows]
    return Vectors(vectors.values[rows], vectors.stds[rows], terms)
