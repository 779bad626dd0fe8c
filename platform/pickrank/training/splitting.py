"""Splitting a run's lists, with regard to what its parent has seen."""

import time
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.dataset import Dataset
from pickrank.data.folds import Folds, head_folds
from pickrank.data.keys import ListKeys
from pickrank.data.ledger import EVERY_HEAD, NO_HEAD, Ledger
from pickrank.data.splits import (
    SPLITS,
    TEST,
    TRAIN,
    Splits,
    Splitter,
    empty_splits,
    repeats_training,
)
from pickrank.data.survey import Survey
from pickrank.errors import InputError
from pickrank.model.model import Model
from pickrank.recipe import Recipe
from pickrank.signals.pick_table import is_stray
from pickrank.system.progress import log

# Early stopping watches only a fifth of the lists, if that is this many.
_ENOUGH_WATCHED = 1_000


@dataclass(frozen=True)
class Splitting:
    """Which split each list of a run is in, and what the new model must remember of that."""

    splitter: Splitter
    # Of the lists that offer a choice, in order.
    splits: Splits
    head_folds: Splits
    # The parent's, with these lists added.
    ledger: Ledger
    # The newest list that this model or a parent is fitted on, in seconds since 1970.
    fitted_until: float | None
    folds: Folds

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        survey: Survey,
        is_used: NDArray[np.bool_],
        recipe: Recipe,
        parent: Model | None,
        is_repeat: bool = False,
        is_train_seen: bool = False,
    ) -> Self:
        """`is_repeat` splits a run's lists again, for a model without the parent's picks.

        `is_train_seen` says that what the heads start from has trained on the training split.
        """
        keys = survey.keys
        splitter = Splitter.fit(recipe.split, recipe.split_seed, keys, dataset)
        ledger = parent.ledger if parent else Ledger()
        own = np.where(survey.is_selected, np.int8(TRAIN), splitter(keys))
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
        is_mistyped = is_stray(keys.timestamps) & (keys.timestamps > time.time())
        newest = np.fmax.reduce(keys.timestamps[(splits != TEST) & ~is_mistyped], initial=earlier)
        fitted_until = float(newest) if np.isfinite(newest) else None
        folds = ledger.folds_of(keys)
        folds = np.where((folds == NO_HEAD) & (splits != TEST), head_folds(keys, splitter), folds)
        folds[(splits == TRAIN) & is_train_seen | survey.is_selected] = EVERY_HEAD
        return cls(
            splitter,
            splits,
            folds,
            ledger.including(keys, splits, folds),
            fitted_until,
            Folds.of(keys, splitter, splits, Ledger() if is_repeat else ledger, is_used),
        )

    def parts(self, is_tuned: bool, reads_picks: bool) -> dict[str, NDArray[np.bool_]]:
        """Marks the lists of each split, and those of each use that cuts across the splits."""
        parts = {name: self.splits == index for index, name in enumerate(SPLITS)}
        held_out = ~(parts["train"] | parts["test"])
        unseen = ~parts["test"] & (self.head_folds != EVERY_HEAD)
        is_like_test = self.folds.is_apart & ~np.isin(self.folds.of_lists, self.folds.blind)
        return parts | {
            "held_out": held_out,
            # A tuned base is far too good on its own lists, and the heads would trust it too much.
            "heads": unseen if is_tuned and unseen.any() else ~parts["test"],
            "watched": unseen & held_out
            if (unseen & held_out).sum() >= _ENOUGH_WATCHED
            else unseen,
            "out_of_fold": unseen & is_like_test
            if reads_picks and (unseen & is_like_test).any()
            else unseen,
        }


def _warn_of_weak_splits(keys: ListKeys, own: Splits, splits: Splits) -> None:
    if moved := int((splits != own).sum()):
        log.info(
            f"Lists whose split changes, as the parent may have been fitted on them: {moved:,}"
        )
    if empty := empty_splits(splits):
        cure = "add --set split=list" if empty_splits(own) else "add newer lists, or drop --from"
        log.warning(f"No list falls in these splits: {', '.join(empty)}; {cure}")
    repeats, held_out = int(repeats_training(keys, splits).sum()), int((splits != TRAIN).sum())
    # Lists without queries, such as purchases, differ in their histories and times.
    if repeats > held_out / 2 and (keys.queries != keys.queries[0]).any():
        log.warning(
            f"{repeats:,} of the {held_out:,} held-out lists repeat a training list, so the "
            "metrics and probabilities describe repeated traffic; --set split=query tests on new "
            "queries"
        )
