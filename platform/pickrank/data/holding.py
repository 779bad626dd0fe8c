"""Holding the shards that a job has read or embedded, for as long as the job runs."""

import hashlib
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pickrank.data.catalogue import Catalogue
from pickrank.data.dataset import Dataset, DatasetInfo, Shard
from pickrank.data.lists import Lists
from pickrank.data.mapping import map_shards
from pickrank.data.prepared import reading
from pickrank.errors import PickrankError
from pickrank.system.storage import Location

SUFFIX = ".shard"


def hold_shards(shards: Iterable[Lists], spill: Location, catalogue: Catalogue | None) -> Dataset:
    """Returns the shards as a data set. A single one stays in memory, and more go to `spill`."""
    info = DatasetInfo()
    held: list[Shard] = []
    for number, lists in enumerate(shards):
        info = info.including(lists)
        if number == 1:
            held = [_spilled(held[0](), spill)]
        held.append(_spilled(lists, spill) if number else partial(Lists.of, lists))
    return Dataset(held, info, catalogue)


def rewritten(
    dataset: Dataset, change: Callable[..., Lists], spill: Location, *beside: Iterable[Any]
) -> Dataset:
    """Returns the data set with each shard changed as by `map_shards`. Empty ones are dropped."""
    if len(dataset.shards) == 1:
        return hold_shards(map_shards(change, dataset.shards, *beside), spill, dataset.catalogue)
    spill, info, held = spill.absolute(), DatasetInfo(), []
    for shard, own, place in map_shards(partial(_rewrite, change, spill), dataset.shards, *beside):
        if shard:
            info = info.joined(own, place)
            held.append(shard)
    return Dataset(held, info, dataset.catalogue)


def dealt(dataset: Dataset, spill: Location) -> Iterator[Lists]:
    """Gives as many shards, each with every nth list of all. A few lists of each wait in `spill`.

    Training shuffles only within a shard, and many files are sorted by their category.
    """
    count = len(dataset.shards)
    if count == 1:
        yield from dataset
        return
    parts: list[list[Shard]] = [[] for _ in range(count)]
    for lists in dataset:
        for target in range(min(count, len(lists))):
            parts[target].append(_spilled(lists[np.arange(target, len(lists), count)], spill))
    for loads in filter(None, parts):
        yield Lists.joined([load() for load in loads])


@dataclass(frozen=True)
class _Spilled:
    """A shard as a pickle, which loads several times as fast as Parquet.

    Others may be able to write to the storage, so only the very bytes that were written are read.
    """

    file: Location
    digest: bytes

    def __call__(self) -> Lists:
        with reading(self.file.parent):
            content = self.file.read_bytes()
        if hashlib.sha256(content).digest() != self.digest:
            raise PickrankError(f"{self.file}: has changed since this job wrote it; run it again")
        lists: Lists = pickle.loads(content)
        return lists


def _spilled(lists: Lists, spill: Location) -> Shard:
    # A name of its own, as a worker that is taken for lost may still be writing.
    file = spill.absolute() / f"{uuid.uuid4().hex}{SUFFIX}"
    file.write_bytes(content := pickle.dumps(lists, pickle.HIGHEST_PROTOCOL))
    return _Spilled(file, hashlib.sha256(content).digest())


def _rewrite(
    change: Callable[..., Lists], spill: Location, lists: Lists, *beside: Any
) -> tuple[Shard | None, DatasetInfo, str]:
    if not len(lists := change(lists, *beside)):
        return None, DatasetInfo(), ""
    # Every later step reads these hashes, so they are stored too.
    lists.id_hashes, lists.items.keys(), lists.queries.keys()
    return _spilled(lists, spill), DatasetInfo().including(lists), lists.places[0]
