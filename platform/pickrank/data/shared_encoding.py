"""Having workers run the pretrained models, once for each distinct input of a data set."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from typing import Any

from pickrank.data.catalogue import Catalogue
from pickrank.data.dataset import Dataset
from pickrank.data.embedding import catalogue_inputs, model_inputs
from pickrank.data.lists import Lists
from pickrank.data.mapping import has_workers, map_parts, map_shards
from pickrank.encoders.cache import MemoryCache
from pickrank.encoders.embedder import Embedder, KeyedInputs, by_length, cache_keys
from pickrank.encoders.pins import EncoderPin, ModelPin
from pickrank.encoders.pretrained import Pretrained, Rows, Task
from pickrank.system.progress import SECONDS_BETWEEN_LINES, log

# The inputs that this process collects before it has them computed.
_MOST_WAITING = 500_000


def embedders_for(
    dataset: Dataset, embedder: Embedder, pin: EncoderPin | None, scorer: ModelPin | None = None
) -> Iterator[Embedder]:
    """Gives each shard an embedder. Where there are workers, they first fill this one's cache.

    A worker cannot reach that cache, so each embedder then has its own shard's part of it.
    """
    if not (has_workers() and (pin or scorer)):
        return repeat(embedder, len(dataset.shards))
    inputs = map_shards(partial(_keyed_inputs, pin, scorer), dataset.shards)
    by_shard = map(embedder.cache.get, _fill_cache(inputs, dataset.catalogue, embedder, pin))
    return (replace(embedder, cache=MemoryCache.of(values)) for values in by_shard)


def encode_on_workers(dataset: Dataset, embedder: Embedder, pin: EncoderPin | None) -> None:
    """Fills the cache for shards that only this process can reach."""
    if has_workers() and pin:
        inputs = (_keyed_inputs(pin, None, lists) for lists in dataset)
        _fill_cache(inputs, dataset.catalogue, embedder, pin)


def _fill_cache(
    of_shards: Iterable[list[tuple[Task, KeyedInputs]]],
    catalogue: Catalogue | None,
    embedder: Embedder,
    pin: EncoderPin | None,
) -> list[list[bytes]]:
    """Computes what the cache lacks, and returns the keys that each shard needs."""
    of_catalogue = catalogue_inputs(catalogue, pin) if pin and catalogue else ()
    keys_by_shard, missing = [], dict[Task, KeyedInputs]()
    for wanted in chain([[(task, _keyed(task, own)) for task, own in of_catalogue]], of_shards):
        keys_by_shard.append([key for _, inputs in wanted for key in inputs])
        for task, inputs in wanted:
            cached = embedder.cache.get(list(inputs))
            missing.setdefault(task, {}).update(i for i in inputs.items() if i[0] not in cached)
        if sum(map(len, missing.values())) > _MOST_WAITING:
            _compute(missing, embedder)
            missing = {}
    _compute(missing, embedder)
    return keys_by_shard[1:]


def _compute(missing: dict[Task, KeyedInputs], embedder: Embedder) -> None:
    batches = [(task, batch) for task, inputs in missing.items() for batch in by_length(inputs)]
    outputs = map_parts(partial(_run, embedder.models), batches, runs_models=True)
    done, shown_at = 0, 0.0
    for (_, batch), rows in zip(batches, outputs, strict=True):
        done += len(embedder.remember(batch, rows))
        if time.monotonic() - shown_at > SECONDS_BETWEEN_LINES:
            log.info(f"Encoded {done:,} new inputs")
            shown_at = time.monotonic()


def _run(models: Pretrained, work: tuple[Task, KeyedInputs]) -> Rows:
    return models.run(work[0], list(work[1].values()))


def _keyed_inputs(
    pin: EncoderPin | None, scorer: ModelPin | None, lists: Lists
) -> list[tuple[Task, KeyedInputs]]:
    return [(task, _keyed(task, inputs)) for task, inputs in model_inputs(lists, pin, scorer)]


def _keyed(task: Task, inputs: list[Any]) -> KeyedInputs:
    return dict(zip(cache_keys(task, inputs), inputs, strict=True))
