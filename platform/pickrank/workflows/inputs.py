"""What a command is given: its data, wherever that lies, and its model."""

import os
import sys
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path

from pickrank.data.catalogue import Catalogue
from pickrank.data.dataset import Dataset
from pickrank.encoders.cache import DiskCache
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.pretrained import Pretrained
from pickrank.ingest.files.finding import sources_of
from pickrank.ingest.options import Data, Purpose, Reading
from pickrank.ingest.reader import Reader
from pickrank.model.item_changes import catalogue_of, changed_catalogue
from pickrank.model.model import Model
from pickrank.ranker import Ranker, load_model
from pickrank.recipe import Recipe
from pickrank.settings import ATTRIBUTION_SECONDS
from pickrank.system.devices import device_for
from pickrank.system.storage import Location

FEEDBACK = "feedback:"


def feedback_models(data: Data) -> list[str]:
    """Returns each NAME that the data has as `feedback:NAME`."""
    return [name for name in map(_feedback_model, sources_of(data)) if name is not None]


def opened(data: Data, attribution_seconds: float = ATTRIBUTION_SECONDS) -> Data:
    """Returns the data with each `feedback:NAME` replaced by its lists."""
    if not feedback_models(data):
        return data
    from pickrank.feedback.export import Feedback

    logged = partial(Feedback.of, attribution_seconds=attribution_seconds)
    return [
        source if (name := _feedback_model(source)) is None else logged(name)
        for source in sources_of(data)
    ]


def origins(data: Data) -> list[str]:
    """Returns where each DATA came from, for a run's record."""

    def origin(source: Data) -> str:
        if not isinstance(source, str | PathLike):
            return "records in memory"
        is_path = _feedback_model(source) is None and "://" not in str(source)
        return str(Path(source).absolute() if is_path else source)

    return list(map(origin, sources_of(data)))


def _feedback_model(source: Data) -> str | None:
    is_feedback = isinstance(source, str) and source.startswith(FEEDBACK)
    return str(source).removeprefix(FEEDBACK) if is_feedback else None


def read_dataset(
    data: Data,
    reading: Reading,
    spill: Location,
    purpose: Purpose,
    model: Model | None = None,
    attribution_seconds: float = ATTRIBUTION_SECONDS,
    recipe: Recipe | None = None,
    name: str | None = None,
    history: Data | None = None,
) -> Dataset:
    """Reads the data. With a model, ids are found in its catalogue, and vectors must suit it.

    The recipe, which is the model's unless one is given, says what silence means. `name` is that of
    a model to train, whose live items count. `history` is an earlier log that only gives histories.
    """
    dim, catalogue = (model.dim, model.catalogue) if model else (None, None)
    known = model.manifest.known if model else None
    reader = Reader(reading, dim, catalogue, purpose=purpose, known=known)
    dataset = reader.dataset(opened(data, attribution_seconds), spill)
    if purpose == "learn":
        items, names = dataset.catalogue, feedback_models(data)
        if items and items.retired and has_items_of_logs(reading, model):
            items = items.with_retired(set(items.ids[len(items) :]) - reader.picked_items)
        names += [name] if name and items and name not in names else []
        dataset = replace(dataset, catalogue=_with_live_items(items, names))
    recipe = recipe or (model.manifest.recipe if model else None)
    if recipe and recipe.silence_is_no_pick:
        dataset = dataset.with_silence_as_no_pick()
    if not model or purpose == "learn":
        return dataset
    earlier = None
    if history is not None:
        reader = Reader(reading, dim, catalogue, purpose=purpose, known=known)
        earlier = reader.dataset(opened(history, attribution_seconds), spill / "earlier")
    return model.histories_for(dataset, spill, earlier)


def has_items_of_logs(reading: Reading, parent: Model | None) -> bool:
    """Whether neither a training nor its parent was given a catalogue."""
    return reading.get("catalogue") is None and (not parent or parent.manifest.has_items_of_logs)


def _with_live_items(catalogue: Catalogue | None, names: list[str]) -> Catalogue | None:
    """Returns the catalogue with what was changed while those models were served."""
    for name in names:
        from pickrank.feedback.live_items import changed_items
        from pickrank.feedback.store import FeedbackStore

        if changes := changed_items(FeedbackStore(), name):
            catalogue = changed_catalogue(catalogue, catalogue_of(changes), changes)
    return catalogue


def disk_embedder(gpu: bool = False) -> Embedder:
    return Embedder(DiskCache.at_home(), Pretrained(device_for(gpu).type))


def check_gpu(gpu: bool) -> None:
    """Refuses `--gpu` before any work, unless the workers are a cluster's and so check it."""
    is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    device_for(gpu and not (is_connected or os.environ.get("RAY_ADDRESS")))


def model_for_files(model: Ranker | str | PathLike[str]) -> Model:
    """Loads a model with the embedding cache on disk, which pays over a whole file."""
    return replace(load_model(model), embedder=disk_embedder())
