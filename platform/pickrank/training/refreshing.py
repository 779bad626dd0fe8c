"""Bringing a model's items, its counts or its calibration up to date, without training."""

from dataclasses import replace

from pickrank.data.dataset import Dataset
from pickrank.errors import InputError
from pickrank.evaluation.unseen_lists import unseen_sample
from pickrank.model.item_changes import with_items
from pickrank.model.model import Model
from pickrank.signals.pick_signal import PickSignal
from pickrank.signals.together import Together
from pickrank.system.progress import log
from pickrank.system.storage import Location
from pickrank.training.calibrate import calibrate
from pickrank.training.pipeline import calibrated, plan_training

# Tables that grow by more than this factor move the scores enough to break the old promise.
_GROWTH = 1.25


def with_retired_items(model: Model, champion: Model | None) -> Model:
    """Returns the model with the champion's items that it lacks, which clients may still name."""
    if not (model.catalogue and champion):
        return model
    needs_vectors = not model.manifest.encoder
    if needs_vectors and (champion.manifest.encoder or champion.dim != model.dim):
        return model
    catalogue = model.catalogue.succeeding(champion.catalogue)
    if catalogue is model.catalogue:
        return model
    try:
        return with_items(replace(model, embedder=champion.embedder), catalogue)
    except InputError:  # Its encoder cannot read them. The gate then names the ids that it lacks.
        return model


def with_counts(model: Model, dataset: Dataset, spill: Location) -> Model:
    """Returns the model with the data's picks in its counts and its memory. No weight changes.

    A list that it has already is not counted twice, and a tenth are kept out for the gate.
    """
    manifest = model.manifest
    if not (manifest.signal(PickSignal) or manifest.signal(Together)):  # type: ignore[type-abstract]
        raise InputError(f"{model} has no counts to refresh; train a new model on the data")
    # By time, the newest lists would be the ones that are kept out.
    split = "auto" if manifest.recipe.split == "time" else manifest.recipe.split
    # The weights stay, and so do the features that they read.
    trusted = tuple(manifest.feature_names)
    recipe = manifest.recipe.model_copy(update={"split": split, "trusted_features": trusted})
    plan = plan_training(manifest.name, dataset, recipe, model, model.embedder, spill)
    changes = {key: getattr(plan.manifest, key) for key in ("signals", "spellings", "fitted_until")}
    refreshed = replace(model, manifest=manifest.model_copy(update=changes), ledger=plan.ledger)

    before, after = len(model.ledger.splits), len(plan.ledger.splits)
    log.info(f"The counts take in {after - before:,} lists that {model} did not have")
    if after > _GROWTH * before:
        return calibrated(refreshed, plan)
    return refreshed.with_signals(signal.for_serving() for signal in plan.manifest.signals)


def recalibrated(model: Model, dataset: Dataset) -> Model:
    """Returns the model as calibrated on those of the data's lists that it never trained on."""
    lists = unseen_sample([model], [None], dataset, has_feedback=False)
    lists = lists.where(lists.offers_choice | model.manifest.recipe.no_pick)
    if lists.offers_choice.sum() < 2:
        raise InputError("calibration needs new lists with picks; a few hundred give a good one")
    return calibrate(model, model.embed(lists), dataset.info.lists)
