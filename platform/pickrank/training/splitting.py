"""Splitting a run's lists, with regard to what its parent has seen."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pickrank.data.dataset import Dataset
from pickrank.data.folds import Folds
from pickrank.data.keys import ListKeys
from pickrank.data.ledger import Ledger
from pickrank.data.splits import TEST, TRAIN, Splits, Splitter, empty_splits, repeats_training
from pickrank.errors import InputError
from pickrank.model.model import Model
from pickrank.recipe import Recipe
from pickrank.system.progress import log


@dataclass(frozen=True)
class Splitting:
    """Which split each list of a run is in, and what the new model must remember of that."""

    splitter: Splitter
    # Of the lists that offer a choice, in order.
    splits: Splits
    # The parent's, with these lists added.
    ledger: Ledger
    # The newest list that this model or a parent is fitted on, in seconds since 1970.
    fitted_until: float | None
    folds: Folds

    @classmethod
    def of(
        cls, dataset: Dataset, recipe: Recipe, parent: Model | None, is_repeat: bool = False
    ) -> Self:
        """`is_repeat` splits a run's lists again, for a model without the parent's picks."""
        splitter = Splitter.fit(recipe.split, recipe.split_seed, dataset)
        keys = ListKeys.of(dataset)
        ledger = parent.ledger if parent else Ledger()
        own = splitter(keys)
        if not (own == TRAIN).any():
            raise InputError(
                f"all {len(own):,} lists fall among those held out; give more lists, or more "
                "groups, or add --set split=list"
            )
        # No list moves to a later split than it had, so none that a parent trained on is held out.
        splits = np.minimum(own, ledger.splits_of(keys))
        if not is_repeat:
            _warn_of_weak_splits(keys, own, splits)
        earlier = -np.inf
        if parent and parent.manifest.fitted_until:
            earlier = parent.manifest.fitted_until
        newest = np.fmax.reduce(keys.timestamps[splits != TEST], initial=earlier)
        fitted_until = float(newest) if np.isfinite(newest) else None
        return cls(
            splitter,
            splits,
            ledger.including(keys, splits),
            fitted_until,
            Folds.of(keys, splitter, splits, Ledger() if is_repeat else ledger),
        )


def _warn_of_weak_splits(keys: ListKeys, own: Splits, splits: Splits) -> None:
    if moved := int((splits != own).sum()):
        log.info(
            f"Lists whose split changes, as the parent may have been fitted on them: {moved:,}"
        )
    if empty := empty_splits(splits):
        cure = "add --set split=list" if empty_splits(own) else "add newer lists, or drop --from"
        log.warning(f"No list falls in these splits: {', '.join(empty)}; {cure}")
    repeats, held_out = int(repeats_training(keys, splits).sum()), int((splits != TRAIN).sum())
    if repeats > held_out / 2:
        log.warning(
            f"{repeats:,} of the {held_out:,} held-out lists repeat a training list, so the "
            "metrics and probabilities describe repeated traffic; --set split=query tests on new "
            "queries"
        )
