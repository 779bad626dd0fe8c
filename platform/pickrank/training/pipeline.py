"""From a corpus to a calibrated bundle: embed, split, train, calibrate."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from pickrank.data.bias_estimate import resolve_bias
from pickrank.data.dataset import Corpus
from pickrank.data.embedding import Embedder, choose_encoder
from pickrank.data.ledger import Ledger
from pickrank.data.lists import Lists
from pickrank.data.prepared import gather
from pickrank.data.tensors import ListTensors
from pickrank.encoders.pretrained import EncoderPin, Role
from pickrank.errors import InputError
from pickrank.evaluation.ranking_quality import with_choice
from pickrank.model.bundle import ROLES, Bundle, Manifest, Networks, Shapes
from pickrank.nn.adapter import start_as_gaussian
from pickrank.recipe import PROMPT_KEYS, Recipe
from pickrank.signals.base_ranker import BaseRanker
from pickrank.system.progress import log, warn_of_bound
from pickrank.system.storage import Location
from pickrank.training.borrowing import lists_to_borrow, topped_up
from pickrank.training.calibrate import calibrate, fit_adapter_ranges
from pickrank.training.continuing import check_fixed_keys, warm_start
from pickrank.training.loader import TrainingData
from pickrank.training.splitting import Splitting
from pickrank.training.stages import Job, Outcome, Report, Runner
from pickrank.training.survey import Survey
from pickrank.uncertainty.novelty import MAX_EXAMPLES, NoveltyIndex


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start. Every fault in the data has been found by now."""

    manifest: Manifest
    recipe: Recipe
    # With the model's vectors and its base's scores.
    corpus: Corpus
    survey: Survey
    skipped: int
    parent: Bundle | None
    ledger: Ledger

    @classmethod
    def of(
        cls,
        name: str,
        logged: Corpus,
        recipe: Recipe,
        parent: Bundle | None,
        embedder: Embedder,
        spill: Location,
    ) -> Self:
        next(with_choice(logged))  # Raises if no list can teach anything.
        splitting = Splitting.of(logged, recipe, parent)
        encoder = encoder_for(logged, recipe, parent)
        base = parent.manifest.base if parent else BaseRanker.choose(recipe.base, logged.facts)

        def ready() -> Iterator[Lists]:
            for lists in with_choice(logged):
                yield base.scored(embedder.lists(lists, encoder), embedder)

        corpus, facts = logged, logged.facts
        if facts.is_embedded and facts.encoder in (None, encoder) and not base.cross_encoder:
            survey = Survey.of((base.scored(lists, embedder) for lists in logged), splitting.splits)
        else:
            corpus = gather(ready(), spill, None)
            survey = Survey.of(corpus, splitting.splits)
        train = survey.samples["train"]
        catalogue = logged.catalogue and embedder.catalogue(logged.catalogue, encoder)
        dim = parent.manifest.shapes.embedding_dim if parent else train.dim
        for what, length in (
            ("data", train.dim),
            ("catalogue", catalogue and catalogue.contents.dim),
        ):
            if length not in (None, dim):
                raise InputError(f"the {what}'s vectors have {length} numbers, not {dim}")

        manifest = Manifest(
            name=name,
            shapes=Shapes(embedding_dim=dim, **recipe.model_dump(include=set(Shapes.model_fields))),
            encoder=encoder,
            base=base if parent else base.fitted(train),
            recipe=recipe.model_dump(),
            data_fingerprint=survey.fingerprint,
            splitter=splitting.splitter,
            position_bias=resolve_bias(recipe.position_bias, logged),
            fitted_until=splitting.fitted_until,
        )
        skipped = facts.lists - sum(survey.sizes.values())
        corpus = replace(corpus, catalogue=catalogue)
        return cls(manifest, recipe, corpus, survey, skipped, parent, splitting.ledger)

    @property
    def data(self) -> TrainingData:
        return TrainingData(
            self.corpus.shards,
            self.survey.rows,
            self.survey.bytes_per_list,
            self.manifest.base,
            self.manifest.position_bias,
            self.recipe.seed,
            self.recipe.keep_mib * 2**20,
        )

    def split(self, name: str) -> Iterator[Lists]:
        """All the lists of one split, a shard at a time."""
        for load, rows in zip(self.corpus.shards, self.survey.rows[name], strict=True):
            if len(rows):
                yield load()[rows]

    def run(
        self, runner: Runner, report: Report = lambda *_: None, checkpoint: bytes | None = None
    ) -> Bundle:
        sizes = self.survey.sizes
        has_bias = self.manifest.position_bias.largest > 0
        job = Job(self.recipe, self._starting_networks(), sizes["train"], checkpoint, has_bias)
        outcome = runner(job, self.data, report)
        if not (epoch := outcome.best_epochs["head"]):
            log.warning(
                f"Training gained no more than noise on {sizes['validation']:,} validation lists, "
                f"so the model keeps the order of {'its parent' if self.parent else 'the base'}"
            )
            if self.parent:
                outcome.networks.head = self.parent.networks.head
        elif epoch == self.recipe.epochs:
            warn_of_bound("the head", f"its last epoch was its best, so try more than {epoch}")
        return self._calibrated(outcome)

    def _calibrated(self, outcome: Outcome) -> Bundle:
        samples, parent = self.survey.samples, self.parent
        held_out = Lists.joined([samples[s] for s in ("validation", "temperature", "conformal")])
        novelty, own_examples = {}, {}
        for role in ROLES:
            novelty[role], own_examples[role] = self._novelty(role, samples["train"], held_out)
        found = {"best_epochs": outcome.best_epochs, "own_examples": own_examples}
        manifest = self.manifest.model_copy(update=found)
        own = len(samples["conformal"])
        borrowed = lists_to_borrow(own, len(parent.shortlister.conformity)) if parent else 0
        if parent and borrowed > own and not outcome.best_epochs["head"]:
            log.info("The model keeps its parent's calibration, which rests on far more lists")
            kept = {"calibration": parent.manifest.calibration}
            kept_epochs = {"best_epochs": dict.fromkeys(outcome.best_epochs, 0)}
            manifest = manifest.model_copy(update=kept | kept_epochs)
            bundle = replace(parent, manifest=manifest, novelty=novelty, ledger=self.ledger)
            return bundle.with_catalogue(self.corpus.catalogue)

        log.info("Calibrating" + ", with help from the parent's calibration" * (borrowed > 0))
        fit_adapter_ranges(outcome.networks, self._tensors("validation"))
        bundle = Bundle(manifest, outcome.networks, novelty, ledger=self.ledger)
        # A head that is still the base has seen no list, so all of them can calibrate it.
        spare = samples["train"] if outcome.networks.head.is_base else None
        return calibrate(
            bundle.with_catalogue(self.corpus.catalogue),
            samples["temperature"],
            samples["conformal"],
            spare,
            samples["validation"],
            parent,
        )

    def _tensors(self, split: str) -> ListTensors:
        return ListTensors.of(self.survey.samples[split], self.manifest.base)

    def _starting_networks(self) -> Networks:
        if self.parent:
            return warm_start(self.parent.networks, self._tensors("train"), self.recipe)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.recipe.seed)
            networks = Networks(self.manifest.shapes)
        tensors = self._tensors("train")
        networks.head.query_input.fit(tensors.queries[tensors.query_of])
        networks.head.item_input.fit(
            tensors.items[tensors.item_of[:: 1 + len(tensors.sims) // 20_000]]
        )
        pairs = tensors.picked_pairs(torch.arange(len(tensors)))[:20_000]
        residuals = tensors.items[pairs[:, 1]] - tensors.queries[pairs[:, 0]]
        for role in ROLES:
            start_as_gaussian(networks.adapter(role), float(residuals.square().mean().sqrt()))
        return networks

    def _novelty(self, role: Role, train: Lists, held_out: Lists) -> tuple[NoveltyIndex, int]:
        """The index, and how many of its first examples come from `train`."""
        generator = torch.Generator().manual_seed(self.recipe.seed)

        def some(rows: torch.Tensor) -> torch.Tensor:
            return rows[torch.randperm(len(rows), generator=generator)[:MAX_EXAMPLES]]

        def vectors(lists: Lists) -> torch.Tensor:
            return torch.from_numpy((lists.queries if role == "query" else lists.items).vectors)

        examples = vectors(train)[some(torch.arange(len(vectors(train))))]
        own = len(examples)
        if self.parent:
            # What the parent was trained on is still familiar.
            known = torch.cat([examples, self.parent.novelty[role].examples])
            first_rows = np.unique(known.numpy(), axis=0, return_index=True)[1]
            kept = some(torch.from_numpy(first_rows)).sort().values
            examples, own = known[kept], int((kept < own).sum())
        # Held-out vectors count as often as they occur, like the traffic that they stand for.
        occurrences = torch.from_numpy(held_out.query_of if role == "query" else held_out.item_of)
        index = NoveltyIndex.fit(examples, vectors(held_out)[some(occurrences)])
        if not self.parent:
            return index, own
        distances = topped_up(index.held_out, self.parent.novelty[role].held_out)
        return replace(index, held_out=distances), own


def encoder_for(corpus: Corpus, recipe: Recipe, parent: Bundle | None) -> EncoderPin | None:
    if parent:
        check_fixed_keys(recipe, parent.manifest)
        return parent.manifest.encoder
    return choose_encoder(corpus, recipe.encoder, recipe.model_dump(include=set(PROMPT_KEYS)))
