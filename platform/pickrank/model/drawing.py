"""The Monte-Carlo part of `Model.rank`: draws around the scores, for the lists of a batch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from pickrank.data.columns import Indices
from pickrank.model.distinct import equal_sized
from pickrank.model.manifest import Manifest
from pickrank.model.precomputed import Precomputed
from pickrank.model.scoring import Scored
from pickrank.nn.batch import MICRO_BATCH_CANDIDATES, Batch
from pickrank.nn.frozen_heads import Singles
from pickrank.nn.networks import Networks
from pickrank.sampling.draws import (
    Vectors,
    centred_noise,
    draw_cosines,
    draw_heads_and_items,
    unit_samples,
)
from pickrank.schema.requests import RankOptions
from pickrank.system.pacing import paced


class Draws(NamedTuple):
    """S draws for L lists that each have N candidates, best first.

    Attributes:
        rows: (L,) the lists' rows in their batch.
        members: (L, N) where the candidates stand in it.
        deviations: (L, N, S) each draw's distance from the scores. They average to 0.
    """

    rows: Indices
    members: Indices
    deviations: Singles


class Drawing:
    """Draws one model's scores. Equal candidates get equal draws."""

    def __init__(self, manifest: Manifest, networks: Networks, precomputed: Precomputed) -> None:
        self._networks, self._precomputed = networks, precomputed
        self._spread = manifest.calibration.spread
        self._temperature = manifest.calibration.probabilities.temperature
        self._is_exact = manifest.recipe.sampler == "exact"
        # (1 + F,) how much the base's logit and each signal rise with the cosine.
        of_columns = [signal for signal in manifest.signals for _ in range(signal.width)]
        slopes = [signal.cosine_slope for signal in (manifest.base, *of_columns)]
        self._input_slopes = np.array(slopes, np.float32)
        self._score_slope = precomputed.heads.linear_weights.mean(axis=0) @ self._input_slopes

    def draw(self, batch: Batch, scored: Scored, options: RankOptions) -> Iterator[Draws]:
        """Gives the draws, for some lists of one length at a time."""
        count, seed = options.samples, options.seed
        # Random numbers go by the place in this order, which the request's own does not change.
        best_first = np.lexsort((-scored.scores, scored.distinct.list_of))
        distinct = scored.distinct.reordered(best_first)
        tallies = np.zeros((len(best_first), 2), np.float32)
        if batch.tallies is not None:
            tallies = batch.tallies.numpy()[distinct.members]
        variances = self._spread.item_variances(tallies) * self._temperature**2
        query_stds, item_stds = (
            self._precomputed.query_stds(batch),
            self._precomputed.item_stds(batch),
        )

        for lists in paced(equal_sized(batch.list_of.numpy(), distinct, count)):
            own, item_of = best_first[lists.distinct], distinct.item_of[lists.distinct]
            queries, items = batch.queries.numpy()[lists.rows, None], batch.items.numpy()[item_of]
            if options.exact or self._is_exact:
                each_list = zip(queries, items, scored.inputs[own], strict=True)
                deviations = np.stack([self._exact(*each, count, seed) for each in each_list])
            else:
                vectors = Vectors(queries, query_stds[lists.rows, None])
                deviations = draw_cosines(vectors, Vectors(items, item_stds[item_of]), count, seed)
                deviations *= self._spread.noise_scale * self._score_slope
            by_head = scored.by_head.T[own]
            deviations += draw_heads_and_items(by_head, variances[lists.distinct], count, seed)
            rows = np.arange(len(lists.rows))[:, None]
            yield Draws(lists.rows, lists.members, deviations[rows, lists.places])

    def _exact(
        self, query: Singles, items: Singles, inputs: Singles, count: int, seed: int
    ) -> Singles:
        """Draws one list's vectors, and runs the heads on each. Returns (N, count) deviations."""
        heads, generator = self._precomputed.heads, torch.Generator().manual_seed(seed)
        adapters = self._networks.query_adapter, self._networks.candidate_adapter
        noises = [
            centred_noise(adapter, torch.from_numpy(vectors), self._spread.noise_scale)
            for adapter, vectors in zip(adapters, (query, items), strict=True)
        ]
        step, scores = max(MICRO_BATCH_CANDIDATES // len(items), 1), []
        for start in paced(range(0, count, step)):
            size = min(step, count - start)
            ours, theirs = (unit_samples(noise, size, generator).numpy() for noise in noises)
            changes = np.vecdot(ours, theirs) - np.vecdot(query, items)
            moved = inputs + changes[..., None] * self._input_slopes
            terms = heads.query_terms(ours) + heads.item_terms(theirs)
            flat = (each.reshape(changes.size, -1) for each in (moved, terms))
            scores.append(heads.scores(*flat).mean(axis=0).reshape(size, -1))
        drawn = np.concatenate(scores)
        # The noise gives a spread, and moves no score.
        return np.asarray((drawn - drawn.mean(axis=0)).T)
