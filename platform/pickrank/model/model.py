"""`Model`: a trained model, and the one path from lists to scores and probabilities."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pickrank.calibration.calibration import Calibration, Chances
from pickrank.calibration.logistic import Floats, expit
from pickrank.data.catalogue import MOST_HELD, Catalogue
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
from pickrank.data.whole_catalogue import to_rank_whole
from pickrank.encoders.embedder import Embedder
from pickrank.errors import InputError
from pickrank.model.contributions import Contributions
from pickrank.model.drawing import Drawing
from pickrank.model.manifest import Manifest
from pickrank.model.precomputed import Precomputed
from pickrank.model.ranking import Ranking
from pickrank.model.retrieving import with_candidates
from pickrank.model.scoring import Scored, Scoring
from pickrank.model.traits import traits_of
from pickrank.nn.batch import Batch
from pickrank.nn.frozen_heads import Singles
from pickrank.nn.heads import Heads
from pickrank.nn.networks import Networks
from pickrank.retrieval.index import CatalogueIndex
from pickrank.retrieval.narrowing import with_liked_items, with_unwanted_withheld
from pickrank.retrieval.retriever import Retriever
from pickrank.sampling.exploration import explore
from pickrank.sampling.intervals import drawn_ranks, probability_intervals, rank_intervals
from pickrank.sampling.novelty import NoveltyIndex
from pickrank.schema.records import Role
from pickrank.schema.replies import UNSAVED, ModelIdentity
from pickrank.schema.requests import DEFAULT_OPTIONS, RankOptions
from pickrank.settings import Limits
from pickrank.signals.counts import Counts
from pickrank.signals.featurise import check_needs, featurise
from pickrank.signals.history import History
from pickrank.signals.pick_table import Picks
from pickrank.signals.signal import Signal
from pickrank.signals.together import Together
from pickrank.system.storage import Location

_WITHHELD_LOG_ODDS = 50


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
    catalogue: Catalogue | None = None
    # (V, d) the candidate adapter's spread for each of the catalogue's items.
    catalogue_std: Tensor | None = None
    ledger: Ledger = field(default_factory=Ledger)
    # Runs the pretrained models that the manifest names. It is the only part that is not stored.
    embedder: Embedder = field(default_factory=Embedder)

    def __getstate__(self) -> dict[str, Any]:
        """A copy for a worker leaves the caches behind."""
        return {name: self.__dict__[name] for name in self.__dataclass_fields__}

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
        return FeatureCleaning(self.manifest.left_out_features, self.spellings, self.manifest.known)

    @property
    def reads_history(self) -> bool:
        return bool(self.manifest.signal(History) or self.retrieves)

    def histories_for(
        self, dataset: Dataset, spill: Location, earlier: Dataset | None = None
    ) -> Dataset:
        """Returns the data with the histories that it and an earlier log give, if they are read."""
        return (
            with_histories(dataset, spill / "histories", earlier) if self.reads_history else dataset
        )

    @cached_property
    def retrieves(self) -> bool:
        """Whether a list without candidates gets some of the catalogue's items, and not all."""
        together, most = self.manifest.signal(Together), Limits.from_environment().candidates
        return bool(
            self.catalogue and (len(self.catalogue) > most or (together and together.retrieves))
        )

    @cached_property
    def retriever(self) -> Retriever:
        manifest, reads_queries = self.manifest, self.manifest.base.kind != "none"
        assert self.catalogue
        together, features = manifest.signal(Together), manifest.known.of_candidate.keys()
        return Retriever(self.catalogue, manifest.index, together, reads_queries, features)

    def embed(self, lists: Lists, results: int | None = 0) -> EmbeddedLists:
        """Checks that the lists suit this model, and adds its vectors and its base's scores.

        Where it retrieves, it does so anew, for at least so many `results`. None asks for all.
        """
        if has_wishes := any(lists.wishes.tolist()):
            lists = with_liked_items(lists, self.catalogue)
        lists = self.cleaning.lists(lists)
        if lists.is_retrieved.any() or (self.retrieves and lists.is_whole_catalogue.any()):
            size, most = len(to_rank_whole(self.catalogue)), Limits.from_environment().candidates
            is_whole = size <= most and (results is None or not self.retrieves)
            at_least, reads_queries = (
                size if is_whole else min(results or 0, most),
                self.manifest.base.kind != "none",
            )
            embedded = with_candidates(
                lists, self._with_vectors, self.retriever, reads_queries, at_least
            )
        else:
            embedded = self._with_vectors(lists)
        if has_wishes:
            embedded = with_unwanted_withheld(embedded, self.manifest.known.of_candidate)
        check_needs(embedded, self.manifest.signals)
        if (history := self.manifest.signal(History)) and (pin := self.manifest.encoder):
            embedded = history.with_vectors(embedded, partial(item_vectors, pin, self.embedder))
        return self.manifest.base.with_scores(embedded, self.embedder)

    def _with_vectors(self, lists: Lists) -> EmbeddedLists:
        embedded = embed_lists(lists, self.manifest.encoder, self.embedder, self.dim)
        if len(embedded) and embedded.dim != self.dim:
            raise InputError(
                f"{embedded.places[0]}: its vectors have {embedded.dim} numbers, but the model "
                f"takes {self.dim}; use the encoder that it was trained with"
            )
        return embedded

    def featurise(self, lists: EmbeddedLists) -> Batch:
        """Computes this model's signals."""
        batch = featurise(lists, self.manifest.base, self.manifest.signals)
        if (counts := self.manifest.signal(Counts)) and len(lists):
            return replace(batch, tallies=torch.from_numpy(counts.tallies(lists)))
        return batch

    @torch.inference_mode()
    def rank(
        self, batch: Batch, options: RankOptions = DEFAULT_OPTIONS, for_reply: bool = False
    ) -> Ranking:
        """Scores any number of lists, and says how sure it is of each.

        Replies, calibration, the gate and `evaluate` all take their numbers from here. Apart from
        the luck of `explore`, the result depends on nothing but the arguments, and another list in
        the batch changes a list's numbers only by rounding. Only with `for_reply` does it add
        relevance and what is read from the Monte-Carlo draws, on which no decision depends.
        """
        if not len(batch):
            return Ranking.of_scores(batch, np.empty(0, np.float32))
        scored = self.scoring.score(batch)
        index_of = scored.distinct.index_of
        ranking = Ranking.of_scores(batch, self._adjusted(scored.scores[index_of], batch))
        if options.explain:
            ranking = replace(ranking, contributions=self._explained(ranking, batch, scored))
        if for_reply or options.samples or options.precision:
            distances = self._precomputed.distances(batch)
            ranking.novelty[:] = self.novelty["query"].share_nearer(distances)
        if options.samples or options.precision:
            ranking = self.calibrated(ranking, batch, options.coverage)
        if for_reply:
            ranking.relevance[:] = self._relevance(self.scoring.alone(batch, scored))
            if batch.withheld is not None:
                ranking.relevance[batch.withheld.numpy()] = 0
        if for_reply and options.samples:
            self._read_draws(ranking, batch, scored, options)
        return ranking

    def calibrated(self, ranking: Ranking, batch: Batch, coverage: float) -> Ranking:
        """Returns a batch's ranking with this model's probabilities, `no_pick` and shortlists."""
        calibration, order = self.calibration, ranking.order
        probabilities, sizes = _chances(calibration, ranking, batch, coverage)
        if calibration.newcomers and batch.newcomers is not None:
            marks = batch.newcomers.numpy()
            theirs = _chances(calibration.newcomers, ranking, batch, coverage)
            probabilities = np.where(marks[ranking.list_of], theirs[0], probabilities)
            sizes = np.where(marks, theirs[1], sizes)
        ranking = replace(ranking, probabilities=probabilities)
        if batch.withheld is not None:
            offered = np.bincount(ranking.list_of, ~batch.withheld.numpy())
            sizes = np.minimum(sizes, offered.astype(np.int64))
        no_pick = ranking.no_pick
        if calibration.no_pick:
            no_pick = calibration.no_pick(no_pick_inputs(batch, ranking)[order], ranking.list_of)
        return replace(ranking, shortlist_sizes=sizes, no_pick=no_pick)

    def within_scope(self, ranking: Ranking, lists: Lists, batch: Batch) -> Ranking:
        """Returns the ranking with the promise that each list falls under, which decisions need."""
        if not (scope := self.calibration.scope):
            return ranking
        traits = traits_of(lists, batch, self.manifest)
        return replace(ranking, kinds=scope.kinds(traits), objections=scope.objections(traits))

    def with_calibration(self, **changes: Any) -> Self:
        """Returns a copy in which those fields of the calibration differ."""
        return self.with_manifest(calibration=self.calibration.model_copy(update=changes))

    def with_manifest(self, **changes: Any) -> Self:
        return replace(self, manifest=self.manifest.model_copy(update=changes))

    def with_signals(self, signals: Iterable[Signal]) -> Self:
        """Returns a copy with other tables in its signals. Their columns must stay the same."""
        return self.with_manifest(signals=tuple(signals))

    @property
    def counts_picks(self) -> bool:
        return bool(self.manifest.signal(Counts) or self.manifest.signal(Together))

    def with_picks(self, picks: Picks) -> Self:
        """Returns a copy that has counted those live picks, and shares this one's caches."""
        if not len(picks):
            return self
        since = self.manifest.fitted_until
        model = self.with_signals(
            signal.with_picks(picks, since) for signal in self.manifest.signals
        )
        model.__dict__.update(_precomputed=self._precomputed, cleaning=self.cleaning)
        if self.retrieves:
            model.__dict__["retriever"] = self.retriever.with_picks(model.manifest.signal(Together))
        return model

    def warm_retrieval(self) -> None:
        """Does what the first request without candidates would wait for."""
        if self.retrieves:
            self.retriever.warm()

    def with_heads(self, heads: Heads) -> Self:
        """Returns an unsaved copy with other heads, for which the calibration is stale."""
        networks = deepcopy(self.networks)
        networks.heads = heads
        identity = ModelIdentity(name=self.identity.name, version=UNSAVED)
        return replace(self, identity=identity, networks=networks).with_calibration(is_stale=True)

    def with_catalogue(
        self, embedded: Catalogue | None, index: CatalogueIndex | None = None
    ) -> Self:
        """Returns a copy with other items, whose spreads and index are not left to a request."""
        model = replace(self, catalogue=embedded or None, catalogue_std=None)
        if embedded and len(embedded.ids) <= MOST_HELD:
            parts = torch.from_numpy(embedded.contents.matrix()).split(4096)
            std = torch.cat([self.networks.candidate_adapter.std(part) for part in parts])
            model = replace(model, catalogue_std=std)
        if embedded and model.retrieves and not index:
            queries = self.novelty["query"].examples.float().numpy()
            index = CatalogueIndex.of(
                embedded.current, None if self.manifest.base.kind == "none" else queries
            )
        return model.with_manifest(index=index)

    @cached_property
    def scoring(self) -> Scoring:
        return Scoring(self.manifest, self._precomputed)

    def _explained(self, ranking: Ranking, batch: Batch, scored: Scored) -> Singles:
        def centred(values: Singles) -> Floats:
            means = np.bincount(ranking.list_of, values) / np.bincount(ranking.list_of)
            return np.asarray(values - means[ranking.list_of])

        parts = self._contributions.of(scored)[scored.distinct.index_of]
        if batch.boosts is not None:
            boosts = batch.boosts.numpy() * self.calibration.probabilities.temperature
            parts[:, self.causes.index("text")] += centred(boosts)
        if (marks := self.scoring.by_popularity(batch)) is not None:
            own, scores = marks[ranking.list_of], scored.scores[scored.distinct.index_of]
            parts[own] = 0
            parts[own, self.causes.index("popularity")] = centred(scores)[own]
        return np.asarray(parts)

    def _adjusted(self, scores: Singles, batch: Batch) -> Singles:
        """Adds the boosts, and puts the withheld candidates far behind all others."""
        temperature = self.calibration.probabilities.temperature
        if batch.boosts is not None:
            scores = scores + temperature * batch.boosts.numpy()
        if batch.withheld is not None:
            lowest = np.minimum.reduceat(scores, batch.starts.numpy())[batch.list_of.numpy()]
            behind = _WITHHELD_LOG_ODDS * max(temperature, 1 / self.manifest.recipe.beta)
            scores = np.where(batch.withheld.numpy(), lowest - behind, scores)
        return scores

    def _relevance(self, alone: Floats) -> Floats:
        if self.calibration.relevance:
            return expit(self.calibration.relevance(alone))
        # The first release fitted none. Its scores are put on a scale from 0 to 1, on which a
        # cosine of 0.5, or a cross-encoder's logit of 0, is about the middle.
        base_weight = self._precomputed.heads.linear_weights[:, 0].mean()
        middle = 0.5 * self.manifest.base.cosine_slope * base_weight
        return expit((alone[:, 0] - middle) / self.calibration.probabilities.temperature)

    def _read_draws(
        self, ranking: Ranking, batch: Batch, scored: Scored, options: RankOptions
    ) -> None:
        """Writes the spreads, the intervals and any exploration into the ranking."""
        temperature, stds = (
            self.calibration.probabilities.temperature,
            self._precomputed.query_stds(batch),
        )
        ranking.query_stds[:] = np.sqrt(np.vecdot(stds, stds) / self.dim)
        for rows, members, deviations in self._drawing.draw(batch, scored, options):
            scores, probabilities = ranking.scores[members], ranking.probabilities[members]
            ranks = drawn_ranks(scores[..., None] - scores[:, :1, None] + deviations)
            ranking.score_stds[members] = np.sqrt(
                np.vecdot(deviations, deviations) / options.samples
            )
            ranking.rank_intervals[members] = rank_intervals(ranks, scores)
            ranking.probability_intervals[members] = probability_intervals(
                probabilities, deviations / temperature
            )
            if not options.explore:
                continue
            # Only a draw's good news counts: to lower a little-known item teaches nothing of it.
            ranks = drawn_ranks(scores[..., None] - scores[:, :1, None] + deviations.clip(0))
            for at, row in enumerate(rows.tolist()):
                # The draws have equal scores in the order of their content, not of the request.
                own = np.lexsort((members[at], -scores[at]))
                ranking.explored[row] = explore(
                    probabilities[at, own],
                    ranks[at, own],
                    options.explore,
                    options.top_n or len(own),
                    np.random.default_rng(),
                )

    @cached_property
    def _precomputed(self) -> Precomputed:
        return Precomputed(self.networks, self.novelty["query"], self.catalogue, self.catalogue_std)

    @cached_property
    def _contributions(self) -> Contributions:
        return Contributions(self.manifest, self._precomputed.heads)

    @cached_property
    def _drawing(self) -> Drawing:
        return Drawing(self.manifest, self.networks, self._precomputed)


def _chances(
    chances: Chances, ranking: Ranking, batch: Batch, coverage: float
) -> tuple[Floats, Indices]:
    """Returns the (C,) probabilities, and the (L,) sizes of the shortlists."""
    probabilities = np.empty(len(ranking.order))
    probabilities[ranking.order] = chances.probabilities(
        ranking.scores[ranking.order].astype(np.float64),
        ranking.starts,
        batch.cosines[ranking.firsts],
        None if batch.retrieved is None else batch.retrieved.numpy(),
    )
    before = replace(ranking, probabilities=probabilities).probability_before
    return probabilities, chances.shortlists.sizes(probabilities, before, ranking.list_of, coverage)


def no_pick_inputs(batch: Batch, ranking: Ranking) -> Floats:
    """Returns (C, 2 + F): the base's level, the signals and the score."""
    columns = batch.levels.numpy(), batch.signals.numpy(), ranking.scores
    return np.column_stack(columns).astype(np.float64)
