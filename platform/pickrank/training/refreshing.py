"""Bringing a model's counts up to date, without training."""

from dataclasses import replace

from pickrank.data.dataset import Dataset
from pickrank.errors import InputError
from pickrank.model.model import Model
from pickrank.signals.pick_signal import PickSignal
from pickrank.signals.signal import Log
from pickrank.system.progress import log
from pickrank.system.storage import Location
from pickrank.training.pipeline import embed_dataset
from pickrank.training.splitting import Splitting


def with_counts(model: Model, dataset: Dataset, spill: Location) -> Model:
    """Returns the model with the data's picks in its counts and its memory. No weight changes.

    A list that it has already is not counted twice, and a tenth are kept out for the gate.
    """
    manifest = model.manifest
    if not manifest.signal(PickSignal):  # type: ignore[type-abstract]
        raise InputError(f"{model} has no counts to refresh; train a new model on the data")
    next(dataset.with_choice())  # Raises if no list has a pick.
    # By time, the newest lists would be the ones that are kept out.
    split = "auto" if manifest.recipe.split == "time" else manifest.recipe.split
    splitting = Splitting.of(dataset, manifest.recipe.model_copy(update={"split": split}), model)
    embedded = embed_dataset(
        dataset, manifest.encoder, manifest.base, model.embedder, spill, model.dim
    )
    shards, bias = splitting.folds.shards(embedded), manifest.position_bias
    whole_log = Log(shards, splitting.folds, bias, model.catalogue, is_for_training=False)
    how = "are added to" if splitting.folds.adds_to_parent else "replace"
    log.info(f"The picks of {len(splitting.splits):,} lists {how} those of {model}")
    refreshed = model.with_signals(signal.learn(whole_log) for signal in manifest.signals)
    newer = refreshed.manifest.model_copy(update={"fitted_until": splitting.fitted_until})
    return replace(refreshed, manifest=newer, ledger=splitting.ledger)
