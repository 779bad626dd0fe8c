"""Holding the shards that a job has read or embedded, for as long as the job runs."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from pickrank.data.catalogue import Catalogue
from pickrank.data.dataset import Dataset, DatasetInfo, Shard
from pickrank.data.lists import Lists
from pickrank.data.prepared import load_shard, save_shard
from pickrank.system.storage import Location


def hold_shards(shards: Iterable[Lists], spill: Location, catalogue: Catalogue | None) -> Dataset:
    """Returns the shards as a data set. A single one stays in memory, and more go to `spill`."""
    info = DatasetInfo()
    held: list[Shard] = []
    for number, lists in enumerate(shards):
        info = info.including(lists)
        if number == 1:
            held = [_spilled(held[0](), spill, 0)]
        held.append(_spilled(lists, spill, number) if number else partial(Lists.of, lists))
    return Dataset(held, info, catalogue)


def dealt(dataset: Dataset, spill: Location) -> Iterator[Lists]:
    """Gives as many shards, each with every nth list of all. A few lists of each wait in `spill`.

    Training shuffles only within a shard, and many files are sorted by their category.
    """
    count = len(dataset.shards)
    if count == 1:
        yield from dataset
        return
    parts: list[list[Shard]] = [[] for _ in range(count)]
    for source, lists in enumerate(dataset):
        for target in range(min(count, len(lists))):
            part = lists[np.arange(target, len(lists), count)]
            parts[target].append(_spilled(part, spill, source * count + target))
    for loads in filter(None, parts):
        yield Lists.joined([load() for load in loads])


def _spilled(lists: Lists, spill: Location, number: int) -> Shard:
    save_shard(lists, spill, number, with_places=True)
    return partial(load_shard, spill.absolute(), number, lists.encoder, 0)
