"""Holding the shards that a job has read or embedded, for as long as the job runs."""

from collections.abc import Iterable
from functools import partial

from pickrank.data.catalogue import Catalogue
from pickrank.data.dataset import Dataset, DatasetInfo, Shard
from pickrank.data.lists import Lists
from pickrank.data.prepared import load_shard, save_shard
from pickrank.system.storage import Location


def hold_shards(shards: Iterable[Lists], spill: Location, catalogue: Catalogue | None) -> Dataset:
    """Returns the shards as a data set. A single one stays in memory, and more go to `spill`."""
    info = DatasetInfo()
    held: list[Shard] = []

    def spilled(lists: Lists, number: int) -> Shard:
        save_shard(lists, spill, number, with_places=True)
        return partial(load_shard, spill.absolute(), number, lists.encoder, 0)

    for number, lists in enumerate(shards):
        info = info.including(lists)
        if number == 1:
            held = [spilled(held[0](), 0)]
        held.append(spilled(lists, number) if number else partial(Lists.of, lists))
    return Dataset(held, info, catalogue)
