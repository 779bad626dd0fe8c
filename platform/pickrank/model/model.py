"""`Model`: a trained model, and the one path from lists to scores and probabilities."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Indices
from pickrank.data.dataset import Dataset
from pickrank.data.embedding import embed_lists, item_vectors
from pickrank.data.feature_cleaning import (
    FeatureCleaning,
    Spellings,
    catalogue_spellings,
    joined_spellings,
)
from pickrank.data.histories import with_histories
from pickrank.data.ledger import Ledger
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.encoders.embedder import Embedder
from pickrank.errors import InputError
from pickrank.model.contributions import Contributions
from pickrank.model.manifest import Manifest
from pickrank.model.precomputed import Precomputed
from pickrank.model.ranking import Ranking
from pickrank.model.scoring import Scoring
from pickrank.nn.batch import Batch
from pickrank.nn.frozen_head import Singles
from pickrank.nn.gennorm import GenNorm
from pickrank.nn.head import ResidualHead
from pickrank.nn.networks import Networks
from pickrank.nn.packed import list_log_softmax
from pickrank.schema.records import Role
from pickrank.schema.replies import UNSAVED, ModelIdentity
from pickrank.schema.requests import DEFAULT_COVERAGE, DEFAULT_OPTIONS, RankOptions
from pickrank.signals.featurise import check_needs, featurise
from pickrank.signals.history import History
from pickrank.signals.signal import Signal
from pickrank.system.storage import Location
from pickrank.uncertainty.calibration import Calibration
from pickrank.uncertainty.confidence_correction import confidence_features
from pickrank.uncertainty.logistic import Floats, expit
from pickrank.uncertainty.no_pick import candidate_inputs
from pickrank.uncertainty.novelty import NoveltyIndex
from pickrank.uncertainty.probabilities import SampledScores
from pickrank.uncertainty.rank_intervals import rank_intervals
from pickrank.uncertainty.relevance import Alone
from pickrank.uncertainty.sampling import centred_noise
from pickrank.uncertainty.shortlists import UNCALIBRATED, Shortlister


@dataclass(frozen=True)
class Model:
    """A trained model, ready to rank.

    Ranking takes three steps. Only the first may wait for a pretrained model, or refuse its input:

        lists = model.embed(lists)
        batch = model.featurise(lists)
        ranking = model.rank(batch, options)

    It is immutable, so a reply's numbers always belong to the version that the reply names.
    """

    identity: ModelIdentity
    manifest: Manifest
    networks: Networks
    novelty: Mapping[Role, NoveltyIndex]
    shortlister: Shortlister = UNCALIBRATED
    # For the plain softmax that `evaluate` puts beside the model.
    softmax_shortlister: Shortlister = UNCALIBRATED
    catalogue: Catalogue | None = None
    # (V, d) the candidate adapter's spread for each of the catalogue's items.
    catalogue_std: Tensor | None = None
    ledger: Ledger = field(default_factory=Ledger)
    # Runs the pretrained models that the manifest names. It is the only part that is not stored.
    embedder: Embedder = field(default_factory=Embedder)

    def __str__(self) -> str:
        return str(self.identity)

    @property
    def dim(self) -> int:
        return self.manifest.shapes.embedding_dim

    @property
    def calibration(self) -> Calibration:
        return self.manifest.calibration

    @property
    def causes(self) -> list[str]:
        """The names in a reply's `contributions`."""
        return self._contributions.names

    @cached_property
    def spellings(self) -> Spellings:
        """How it spells each category and tag. An older bundle shows that by its other parts."""
        if self.manifest.spellings is not None:
            return self.manifest.spellings
        with_weights = ({each.name: each.common} for each in self.manifest.features)
        return joined_spellings(*with_weights, catalogue_spellings(self.catalogue))

    @cached_property
    def cleaning(self) -> FeatureCleaning:
        return FeatureCleaning(self.manifest.left_out_features, self.spellings)

    def histories_for(self, dataset: Dataset, spill: Location) -> Dataset:
        """Returns the data with the histories that its own log gives, if this model reads them."""
        if not self.manifest.signal(History):
            return dataset
        return with_histories(dataset, spill / "histories")

    def embed(self, lists: Lists) -> EmbeddedLists:
        """Checks that the lists suit this model, and adds its vectors and its base's scores."""
        lists = self.cleaning.lists(lists)
        embedded = embed_lists(lists, self.manifest.encoder, self.embedder, self.dim)
        if len(embedded) and embedded.dim != self.dim:
            raise InputError(
                f"{embedded.places[0]}: its vectors have {embedded.dim} numbers, but the model "
                f"takes {self.dim}; use the encoder that it was trained with"
            )
        check_needs([embedded], self.manifest.signals)
        if (history := self.manifest.signal(History)) and (pin := self.manifest.encoder):
            embedded = history.with_vectors(embedded, partial(item_vectors, pin, self.embedder))
        return self.manifest.base.with_scores(embedded, self.embedder)

    def featurise(self, lists: EmbeddedLists) -> Batch:
        """Computes this model's signals."""
        return featurise(lists, self.manifest.base, self.manifest.signals)

    @torch.inference_mode()
    def rank(
        self, batch: Batch, options: RankOptions = DEFAULT_OPTIONS, for_reply: bool = False
    ) -> Ranking:
        """Scores any number of lists, and says how sure it is of each.

        Replies, calibration, the gate and `evaluate` all take their numbers from here. The result
        depends on nothing but the arguments, and another list in the batch changes a list's
        numbers only by rounding. Only with `for_reply` does it add what no measure reads:
        relevance, the scores' spreads and the rank intervals.
        """
        if not len(batch):
            return Ranking.of_scores(batch, np.empty(0, np.float32))
        scored = self._scoring.score(batch, with_alone=for_reply)
        distinct = scored.distinct
        ranking = Ranking.of_scores(batch, scored.scores[distinct.index_of])
        if options.explain:
            ranking = replace(
                ranking, contributions=self._contributions.of(scored)[distinct.index_of]
            )
        if not (for_reply or options.samples):
            return ranking
        distances = self._precomputed.distances(batch)
        ranking.novelty[:] = self.novelty["query"].share_nearer(distances)
        if for_reply:
            relevance = self._relevance(scored.alone(ranking.novelty)) * np.exp(-scored.strayness)
            ranking.relevance[:] = relevance[distinct.index_of]
        if not options.samples:
            return ranking

        if no_pick := self.calibration.no_pick:
            inputs = candidate_inputs(batch)[distinct.members]
            ranking.no_pick[:] = no_pick(inputs, distinct.list_of)
        for sampled in self._scoring.sample(batch, scored, options, for_reply):
            self._fill_in(ranking, batch, sampled, distances)
            if for_reply:
                intervals = rank_intervals(sampled, self.calibration.temperature, options.seed)
                ranking.rank_intervals[sampled.members] = intervals
                ranking.score_stds[sampled.members] = sampled.score_stds
        ranking.shortlist_sizes[:] = self._shortlist_sizes(ranking, options.coverage)
        return ranking

    @torch.inference_mode()
    def alone(self, batch: Batch) -> Alone:
        """Describes each candidate as it would be in any list, for the fit of relevance."""
        scored = self._scoring.score(batch, with_alone=True)
        alone, index_of = scored.alone(np.zeros(len(batch))), scored.distinct.index_of
        return Alone(alone.columns[index_of], alone.scores[index_of], alone.novelty[index_of])

    @torch.inference_mode()
    def sample(self, batch: Batch, options: RankOptions = DEFAULT_OPTIONS) -> list[SampledScores]:
        """Returns the samples that `rank` averages over, for the fit of a temperature."""
        scored = self._scoring.score(batch, with_alone=False)
        return list(self._scoring.sample(batch, scored, options, for_reply=False))

    def plain_softmax(self, ranking: Ranking) -> Ranking:
        """Returns the ranking with probabilities and shortlists from a softmax of its scores alone.

        `evaluate` puts that beside the model, to show what the sampling adds.
        """
        logits = torch.from_numpy(ranking.scores).double() / self.calibration.softmax_temperature
        logs = list_log_softmax(logits, torch.from_numpy(ranking.list_of), len(ranking))
        probabilities = logs.exp().numpy()
        sizes = self.softmax_shortlister.sizes(probabilities, ranking.list_of, DEFAULT_COVERAGE)
        return replace(ranking, probabilities=probabilities, shortlist_sizes=sizes)

    def noise(self, vectors: Tensor, role: Role) -> GenNorm:
        """Returns the distribution of samples around (B, d) vectors, before they are normalised."""
        return centred_noise(self.networks.adapter(role), vectors, self.calibration.noise_scale)

    def with_calibration(self, **changes: Any) -> Self:
        """Returns a copy in which those fields of the calibration differ."""
        calibration = self.calibration.model_copy(update=changes)
        return replace(self, manifest=self.manifest.model_copy(update={"calibration": calibration}))

    def with_signals(self, signals: Iterable[Signal]) -> Self:
        """Returns a copy with other tables in its signals. Their columns must stay the same."""
        return replace(self, manifest=self.manifest.model_copy(update={"signals": tuple(signals)}))

    def with_head(self, head: ResidualHead) -> Self:
        """Returns an unsaved copy with another head, for which the calibration is stale."""
        networks = deepcopy(self.networks)
        networks.head = head
        identity = ModelIdentity(name=self.identity.name, version=UNSAVED)
        return replace(self, identity=identity, networks=networks).with_calibration(is_stale=True)

    def with_catalogue(self, embedded: Catalogue | None) -> Self:
        """Returns a copy with other items, whose spreads are computed here and not per request."""
        if not embedded:
            return replace(self, catalogue=None, catalogue_std=None)
        parts = torch.from_numpy(embedded.contents.matrix()).split(4096)
        std = torch.cat([self.networks.candidate_adapter.std(part) for part in parts])
        return replace(self, catalogue=embedded, catalogue_std=std)

    def _relevance(self, alone: Alone) -> Floats:
        if self.calibration.relevance:
            return self.calibration.relevance(alone)
        # An older bundle has no such model. Its scores are put on a scale from 0 to 1, on which a
        # cosine of 0.5, or a cross-encoder's logit of 0, is about the middle.
        middle = 0.5 * self.manifest.base.cosine_slope * self._precomputed.head.base_weight
        return expit((alone.scores - middle) / self.calibration.softmax_temperature)

    def _shortlist_sizes(self, ranking: Ranking, coverage: float) -> Indices:
        sizes = self.shortlister.sizes(ranking.probabilities, ranking.list_of, coverage)
        if hard := self.calibration.hard_lists:
            before = ranking.probability_before
            return np.maximum(
                sizes, hard.sizes(ranking.confidence, before, ranking.list_of, coverage)
            )
        return sizes

    def _fill_in(
        self, ranking: Ranking, batch: Batch, sampled: SampledScores, distances: Singles
    ) -> None:
        """Writes the sampled lists' probabilities, and what those rest on, into the ranking."""
        calibration, firsts = self.calibration, sampled.members[:, 0]
        rows = ranking.list_of[firsts]
        probabilities = sampled.probabilities(calibration.temperature)
        if (has_leader := sampled.has_leader).any():
            top_cosines = batch.signals.numpy()[firsts, 0]
            features = confidence_features(sampled, distances[rows], top_cosines)[has_leader]
            ranking.confidence_features[rows[has_leader]] = features
            if correction := calibration.confidence:
                probabilities[has_leader] = correction.correct(probabilities[has_leader], features)
        ranking.probabilities[sampled.members] = probabilities
        ranking.query_stds[rows] = calibration.noise_scale * sampled.query_stds

    @cached_property
    def _precomputed(self) -> Precomputed:
        return Precomputed(self.networks, self.novelty["query"], self.catalogue, self.catalogue_std)

    @cached_property
    def _contributions(self) -> Contributions:
        return Contributions(self.manifest, self._precomputed.head)

    @cached_property
    def _scoring(self) -> Scoring:
        return Scoring(self.manifest, self.networks, self._precomputed)
