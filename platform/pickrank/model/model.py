"""`Model`: a trained model, and the one path from lists to scores and probabilities."""

from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Indices
from pickrank.data.dataset import Dataset
from pickrank.data.embedding import embed_lists
from pickrank.data.histories import with_histories
from pickrank.data.ledger import Ledger
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.pretrained import Encode
from pickrank.errors import InputError
from pickrank.model.distinct import DistinctScores, equal_sized, head_scores, score_distinct
from pickrank.model.manifest import Manifest
from pickrank.model.ranking import Ranking
from pickrank.nn.batch import MICRO_BATCH_CANDIDATES, Batch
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
from pickrank.uncertainty.logistic import Floats
from pickrank.uncertainty.novelty import NoveltyIndex
from pickrank.uncertainty.probabilities import SampledScores
from pickrank.uncertainty.rank_intervals import rank_intervals
from pickrank.uncertainty.relevance import Alone
from pickrank.uncertainty.sampling import Sampler, centred_noise
from pickrank.uncertainty.shortlists import UNCALIBRATED, Shortlister

# A cosine this far below training's least costs 1 in log-odds, and twice as far costs 4.
_STRAY_GAP = 0.01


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

    def histories_for(self, dataset: Dataset, spill: Location) -> Dataset:
        """Returns the data with the histories that its own log gives, if this model reads them."""
        if not self.manifest.signal(History):
            return dataset
        return with_histories(dataset, spill / "histories")

    def embed(self, lists: Lists) -> EmbeddedLists:
        """Checks that the lists suit this model, and adds its vectors and its base's scores."""
        embedded = embed_lists(lists, self.manifest.encoder, self.embedder, self.dim)
        if len(embedded) and embedded.dim != self.dim:
            raise InputError(
                f"{embedded.places[0]}: its vectors have {embedded.dim} numbers, but the model "
                f"takes {self.dim}; use the encoder that it was trained with"
            )
        check_needs([embedded], self.manifest.signals)
        if (history := self.manifest.signal(History)) and (pin := self.manifest.encoder):
            embedded = history.with_vectors(
                embedded, partial(self.embedder.compute, Encode(pin, "candidate"))
            )
        return self.manifest.base.with_scores(embedded, self.embedder)

    def featurise(self, lists: EmbeddedLists) -> Batch:
        """Computes this model's signals."""
        return featurise(lists, self.manifest.base, self.manifest.signals)

    @torch.inference_mode()
    def rank(self, batch: Batch, options: RankOptions = DEFAULT_OPTIONS) -> Ranking:
        """Scores any number of lists, and says how sure it is of each.

        Replies, calibration, the gate and `evaluate` all take their numbers from here. The result
        depends on nothing but the arguments, and another list in the batch changes a list's
        numbers only by rounding.
        """
        if not len(batch):
            return Ranking.of_scores(batch, torch.empty(0))
        distinct = score_distinct(self._scores, batch)
        ranking = Ranking.of_scores(batch, distinct.scores[distinct.index_of])
        distances = self._distances(batch)
        ranking.novelty[:] = self.novelty["query"].share_nearer(distances).numpy()
        alone = self.alone(distinct.batch, ranking.novelty)
        relevance = self._relevance(alone) * np.exp(-self._strayness(distinct.batch).numpy())
        ranking.relevance[:] = relevance[distinct.index_of.numpy()]
        if not options.samples:
            return ranking

        if no_pick := self.calibration.no_pick:
            ranking.no_pick[:] = no_pick(distinct.batch)
        for sampled in self._sample(batch, distinct, options):
            self._fill_in(ranking, batch, sampled, distances, options.seed)
        return replace(ranking, shortlist_sizes=self._shortlist_sizes(ranking, options.coverage))

    @torch.inference_mode()
    def alone(self, batch: Batch, novelty: Floats | None = None) -> Alone:
        """Describes each candidate as it would be in any list. `novelty` is (L,), by default 0."""
        levels = batch.levels
        signals = batch.signals * self._is_own_column
        scores = head_scores(
            self.networks.head, replace(batch, base_logits=levels, signals=signals)
        )
        return Alone(
            columns=torch.column_stack([levels, signals]).double().numpy(),
            scores=scores.double().numpy(),
            novelty=(np.zeros(len(batch)) if novelty is None else novelty)[batch.list_of.numpy()],
        )

    @torch.inference_mode()
    def sample(self, batch: Batch, options: RankOptions = DEFAULT_OPTIONS) -> list[SampledScores]:
        """Returns the samples that `rank` averages over, for the fit of a temperature."""
        return list(self._sample(batch, score_distinct(self._scores, batch), options))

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

    def _sample(
        self, batch: Batch, distinct: DistinctScores, options: RankOptions
    ) -> Iterator[SampledScores]:
        """Gives Monte-Carlo samples around the scores, for some lists of one length at a time."""
        for rows in equal_sized(batch, distinct.batch, options.samples):
            # Best first, which lets the samplers spend their best Sobol dimensions on the best.
            lists = distinct.batch.take(rows)
            query_std = self.networks.query_adapter.std(lists.queries)
            if options.exact or self.calibration.sampler == "exact":
                drawn = self.sampler.exact(lists, options.samples, options.seed)
            else:
                item_std = self._item_std(lists.items)
                drawn = self.sampler.fast(lists, query_std, item_std, options.samples, options.seed)
            # The noise gives a spread, and moves no score.
            deviations = drawn - drawn.mean(dim=1, keepdim=True)

            # Each candidate, best first, takes the samples of the distinct one that it equals.
            members = batch.members(rows).view(len(rows), -1)
            indices, best_first = distinct.index_of[members].sort(dim=1, stable=True)
            if indices.shape[1] > deviations.shape[2]:
                columns = indices - indices[:, :1]
                deviations = deviations.take_along_dim(columns[:, None], dim=2)
            yield SampledScores(
                members=members.gather(1, best_first),
                scores=distinct.scores[indices],
                deviations=deviations,
                query_stds=query_std.square().mean(dim=1).sqrt(),
            )

    def _scores(self, batch: Batch) -> Tensor:
        scores = head_scores(self.networks.head, batch)
        return scores - self.calibration.softmax_temperature * self._strayness(batch)

    def _strayness(self, batch: Batch) -> Tensor:
        """Returns the (C,) log-odds that a candidate loses for being unrelated to its query.

        A log whose candidates all suit their queries cannot teach that, and the head may even have
        learned to like low cosines. So below any that training saw, the cosine decides.
        """
        cosines = batch.signals[:, 0]
        return ((self.calibration.least_cosine - cosines).clamp_min(0) / _STRAY_GAP).square()

    def _distances(self, batch: Batch) -> Tensor:
        """Returns the (L,) distances from the queries to the training queries."""
        parts = batch.queries.split(MICRO_BATCH_CANDIDATES)
        return torch.cat([self.novelty["query"].distance(part) for part in parts])

    def _relevance(self, alone: Alone) -> Floats:
        if self.calibration.relevance:
            return self.calibration.relevance(alone)
        # An older bundle has no such model. Its scores are put on a scale from 0 to 1, on which a
        # cosine of 0.5, or a cross-encoder's logit of 0, is about the middle.
        middle = 0.5 * self.manifest.base.cosine_slope * float(self.networks.head.base_weight)
        return np.asarray(expit((alone.scores - middle) / self.calibration.softmax_temperature))

    def _shortlist_sizes(self, ranking: Ranking, coverage: float) -> Indices:
        sizes = self.shortlister.sizes(ranking.probabilities, ranking.list_of, coverage)
        if hard := self.calibration.hard_lists:
            before = ranking.probability_before
            return np.maximum(
                sizes, hard.sizes(ranking.confidence, before, ranking.list_of, coverage)
            )
        return sizes

    def _fill_in(
        self, ranking: Ranking, batch: Batch, sampled: SampledScores, distances: Tensor, seed: int
    ) -> None:
        """Writes the sampled lists' probabilities and uncertainty into the ranking."""
        calibration = self.calibration
        members, firsts = sampled.members.numpy(), sampled.members[:, 0]
        rows = ranking.list_of[members[:, 0]]
        queries, distances = batch.queries[rows], distances[rows]

        probabilities = sampled.probabilities(calibration.temperature)
        if (has_leader := sampled.has_leader).any():
            top_cosines = (queries * batch.items[batch.item_rows(firsts)]).sum(dim=1)
            features = confidence_features(sampled, distances, top_cosines)[has_leader]
            ranking.confidence_features[rows[has_leader]] = features
            if correction := calibration.confidence:
                probabilities[has_leader] = correction.correct(probabilities[has_leader], features)

        ranking.probabilities[members] = probabilities
        ranking.score_stds[members] = sampled.score_stds.numpy()
        ranking.rank_intervals[members] = rank_intervals(sampled, calibration.temperature, seed)
        ranking.query_stds[rows] = calibration.noise_scale * sampled.query_stds.double().numpy()

    @cached_property
    def _is_own_column(self) -> Tensor:
        """(F,) whether a column of the signals does not depend on the list's other candidates."""
        signals = self.manifest.signals
        return torch.tensor([not each.compares for each in signals for _ in range(each.width)])

    @cached_property
    def sampler(self) -> Sampler:
        """The two samplers, for this model's networks, signals and noise scale."""
        slopes = []
        for signal in self.manifest.signals:
            slopes += [signal.cosine_slope] * signal.width
        base_slope = self.manifest.base.cosine_slope
        return Sampler(
            self.networks, self.calibration.noise_scale, base_slope, torch.tensor(slopes)
        )

    def _item_std(self, items: Tensor) -> Tensor:
        """Returns the adapter's spread for (U, d) items. Those of the catalogue have it ready."""
        adapter = self.networks.candidate_adapter
        if not self.catalogue or self.catalogue_std is None:
            return adapter.std(items)
        row_of = self.catalogue.row_of_embedding
        rows = [row_of.get(vector.tobytes(), -1) for vector in items.numpy()]
        std = self.catalogue_std[rows]
        if new := [index for index, row in enumerate(rows) if row < 0]:
            std[new] = adapter.std(items[new])
        return std
