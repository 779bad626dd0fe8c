"""From lists to a calibrated bundle: embed, split, train, calibrate."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from pickrank.bundle import ROLES, Bundle, Manifest, Networks, Shapes
from pickrank.data.base import BaseRanker
from pickrank.data.cache import DiskCache
from pickrank.data.embedding import embed, needs_encoder
from pickrank.data.encoders import DEFAULT_ENCODER, Encoder, ModelPin, Role
from pickrank.data.lists import Lists
from pickrank.data.splits import Splits, split
from pickrank.data.tensors import ListTensors
from pickrank.errors import InputError
from pickrank.evaluation.ranking import judgeable
from pickrank.model.adapter import start_as_gaussian
from pickrank.model.novelty import MAX_EXAMPLES, NoveltyIndex
from pickrank.progress import log
from pickrank.scoring import Scorer
from pickrank.training.blocks import TrainingData
from pickrank.training.calibrate import calibrate
from pickrank.training.loop import Report
from pickrank.training.recipe import Recipe
from pickrank.training.stages import Job, Runner

_STATISTICS_LISTS, _STATISTICS_CANDIDATES = 8_192, 100_000
# A model that is continued keeps these, because its weights were made for them.
_INHERITED = ("encoder", "base", "hidden_dim", "adapter_hidden_dim", "adapter_layers")


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start. Every fault in the data has been found by now."""

    manifest: Manifest
    recipe: Recipe
    # Those that offer a choice, with the model's vectors and base scores.
    lists: Lists
    skipped: int
    splits: Splits
    parent: Bundle | None
    # The test lists as they were logged: another model may have another base.
    test: Lists

    @classmethod
    def of(
        cls,
        name: str,
        logged: Lists,
        recipe: Recipe,
        parent: Bundle | None = None,
        cache: DiskCache | None = None,
    ) -> Self:
        lists = judgeable(logged)
        skipped = len(logged) - len(lists)
        splits = split(lists, recipe.split, recipe.split_seed)
        if not len(splits.train):
            raise InputError(
                f"all {len(lists):,} lists fall among those held out; give more lists, or more "
                "groups, or add --set split=query"
            )
        if parent:
            _check_inherited(recipe, parent.manifest)
            base, scorer = parent.manifest.base, Scorer(parent)
            encoder, pair_scorer = scorer.encoder, scorer.pair_scorer
            embedded = scorer.embed(lists, cache)
        else:
            base = BaseRanker.choose(recipe.base, lists)
            encoder = _choose_encoder(recipe, lists)
            pair_scorer = base.pair_scorer()
            embedded = embed(lists, encoder, cache)
        scored = base.scored(embedded, pair_scorer, cache)
        sizes = recipe.model_dump(include=set(Shapes.model_fields))
        manifest = Manifest(
            name=name,
            shapes=Shapes(embedding_dim=scored.dim, **sizes),
            encoder=encoder and encoder.pin,
            base=base if parent else base.fitted(scored[splits.train]),
            recipe=recipe.model_dump(),
            data_fingerprint=logged.fingerprint(),
        )
        return cls(manifest, recipe, scored, skipped, splits, parent, embedded[splits.test])

    def run(self, runner: Runner, report: Report) -> Bundle:
        lists, splits = self.lists, self.splits
        train, validation = lists[splits.train], lists[splits.validation]
        job = Job(self.recipe, self._starting_networks(train), len(train))
        data = TrainingData(train, validation, self.manifest.base, self.recipe.seed)
        outcome = runner(job, data, report)
        if not outcome.best_epochs["head"]:
            log.warning(
                f"Training gained no more than noise on {len(validation):,} validation lists, so "
                f"the model keeps the order of {'its parent' if self.parent else 'the base ranker'}"
            )

        log.info("Calibrating")
        held_out = lists[np.concatenate([splits.validation, splits.temperature, splits.conformal])]
        bundle = Bundle(
            self.manifest.model_copy(update={"best_epochs": outcome.best_epochs}),
            outcome.networks,
            {role: self._novelty(role, train, held_out) for role in ROLES},
        )
        return calibrate(bundle, lists[splits.temperature], lists[splits.conformal])

    def _starting_networks(self, train: Lists) -> Networks:
        if self.parent:
            return self.parent.networks
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.recipe.seed)
            networks = Networks(self.manifest.shapes)
        sample = train.sample(_STATISTICS_LISTS, _STATISTICS_CANDIDATES)
        tensors = ListTensors.of(sample, self.manifest.base)
        networks.head.query_input.fit(tensors.queries[tensors.query_of])
        networks.head.item_input.fit(tensors.items[tensors.item_of])
        pairs = tensors.picked_pairs(torch.arange(len(tensors)))
        residuals = tensors.items[pairs[:, 1]] - tensors.queries[pairs[:, 0]]
        for role in ROLES:
            start_as_gaussian(networks.adapter(role), float(residuals.square().mean().sqrt()))
        return networks

    def _novelty(self, role: Role, train: Lists, held_out: Lists) -> NoveltyIndex:
        generator = torch.Generator().manual_seed(self.recipe.seed)

        def some(rows: torch.Tensor) -> torch.Tensor:
            return rows[torch.randperm(len(rows), generator=generator)[:MAX_EXAMPLES]]

        def vectors(lists: Lists) -> torch.Tensor:
            return torch.from_numpy((lists.queries if role == "query" else lists.items).vectors)

        examples = vectors(train)[some(torch.arange(len(vectors(train))))]
        if self.parent:
            # What the parent was trained on is still familiar.
            known = torch.cat([examples, self.parent.novelty[role].examples])
            examples = some(known.unique(dim=0))
        # Held-out vectors count as often as they occur, like the traffic that they stand for.
        occurrences = torch.from_numpy(held_out.query_of if role == "query" else held_out.item_of)
        return NoveltyIndex.fit(examples, vectors(held_out)[some(occurrences)])


def inherited_keys(parent: Manifest) -> dict[str, object]:
    """The recipe keys that a continued run takes from its parent unless they are set."""
    return {key: parent.recipe[key] for key in (*_INHERITED, "split", "split_seed")}


def _check_inherited(recipe: Recipe, parent: Manifest) -> None:
    resolved = {"base": parent.base.name, "encoder": parent.encoder and parent.encoder.name}
    for key in _INHERITED:
        kept = resolved.get(key, parent.recipe[key])
        if getattr(recipe, key) not in (kept, parent.recipe[key]):
            raise InputError(
                f"recipe: a continued model keeps its {key}, {kept!r}; leave that out, or --from"
            )


def _choose_encoder(recipe: Recipe, lists: Lists) -> Encoder | None:
    if recipe.encoder:
        return Encoder(ModelPin.resolve(recipe.encoder))
    if lists.encoder:
        return Encoder(lists.encoder)
    return Encoder(ModelPin.resolve(DEFAULT_ENCODER)) if needs_encoder(lists) else None
