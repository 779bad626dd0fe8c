"""How lists reach the workers, with no list dropped and no worker waiting.

Each worker holds every nth list of every shard. In each epoch, all compute the same shuffle of a
shard, and take from each global batch the lists that they hold. So the global batches, and the
weights, are the same for any number of workers.
"""

import math
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from pickrank.data.columns import Indices
from pickrank.data.dataset import Shard, Subset
from pickrank.data.lists import EmbeddedLists
from pickrank.recipe import Recipe
from pickrank.training.process_group import ProcessGroup

Examples = TypeVar("Examples")
# Turns lists, and their (L,) numbers within their shard, into what an objective trains on.
Prepare = Callable[[EmbeddedLists, Tensor], Examples]

# The numbers from 0 to 7, with their bits reversed.
_TURNS = np.array([0, 4, 2, 6, 1, 5, 3, 7])


@dataclass(frozen=True)
class ShardSlice:
    """The lists that one worker holds of a shard's `size` lists."""

    shard: Shard
    rows: Indices
    # (L,) the lists' numbers among all of those, which are the same on any worker.
    numbers: Tensor
    number: int
    size: int

    def load(self, prepare: Prepare[Examples]) -> Examples:
        return prepare(EmbeddedLists.of(self.shard()[self.rows]), self.numbers)

    def batches(self, batch_size: int, seed: int, epoch: int) -> Sequence[Tensor]:
        """Returns this worker's rows of each global batch. Of some, it may have none."""
        shuffle = np.random.default_rng([seed, epoch, self.number]).permutation(self.size)
        places = torch.from_numpy(shuffle)[self.numbers]
        # The shuffled shard is cut into batches of equal size.
        count = math.ceil(self.size / batch_size)
        sizes = torch.bincount(places * count // self.size, minlength=count)
        return places.argsort().split_with_sizes(sizes.tolist())

    def even_batches(self, batch_size: int, seed: int, epoch: int) -> Sequence[Tensor]:
        """Like `batches`, but stratified, so that each worker has the same share of every batch.

        A step waits for the slowest worker. Of 32 lists drawn freely, the busier of two has 18,
        which costs fine-tuning a seventh of its speed. Quick steps would not repay the sorting.
        """
        count = math.ceil(self.size / batch_size)
        # In this order each worker's lists lie together, if there are 1, 2, 4 or 8 workers.
        order = _TURNS[np.arange(self.size) % len(_TURNS)].argsort(kind="stable")
        # Each run of `count` lists then gives one to every batch.
        runs = np.tile(np.arange(count), (batch_size, 1))
        dealt = np.random.default_rng([seed, epoch, self.number]).permuted(runs, axis=1).ravel()
        batch_of = torch.from_numpy(dealt[order.argsort()])[self.numbers]
        sizes = torch.bincount(batch_of, minlength=count)
        return batch_of.argsort(stable=True).split_with_sizes(sizes.tolist())


class ShardLoader(Generic[Examples]):
    """One worker's part of a subset. Its examples are made once, and large ones wait on disk."""

    def __init__(
        self, subset: Subset, prepare: Prepare[Examples], recipe: Recipe, group: ProcessGroup
    ) -> None:
        self._seed, self._prepare = recipe.seed, prepare
        self._slices = list(_slices(subset, group, recipe.seed))
        self._kept: dict[int, Examples] = {}
        self._offsets: dict[int, int] = {}
        self._file = None
        own_bytes = len(subset) * subset.bytes_per_list / group.size
        if len(self._slices) > 1 and own_bytes > recipe.keep_mib * 2**20:
            # It has no name, so no other process can change it, and nothing is left behind.
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)

    def steps(self, batch_size: int) -> int:
        """Returns the number of global batches in an epoch."""
        return sum(math.ceil(each.size / batch_size) for each in self._slices)

    def epoch(self, number: int = 0) -> Iterator[tuple[ShardSlice, Examples]]:
        """Gives this worker's slice of each shard, with its examples, in that epoch's order."""
        order = np.random.default_rng([self._seed, number]).permutation(len(self._slices))
        return ((self._slices[index], self._examples(index)) for index in order.tolist())

    def _examples(self, index: int) -> Examples:
        if index in self._kept:
            return self._kept[index]
        if self._file and index in self._offsets:
            self._file.seek(self._offsets[index])
            examples: Examples = pickle.load(self._file)
            return examples
        examples = self._slices[index].load(self._prepare)
        if self._file:
            self._offsets[index] = self._file.seek(0, 2)
            _Pickler(self._file, pickle.HIGHEST_PROTOCOL).dump(examples)
        else:
            self._kept[index] = examples
        return examples


class _Pickler(pickle.Pickler):
    """Writes tensors as NumPy does, straight from their memory, where torch would copy twice."""

    def reducer_override(self, value: object) -> Any:
        return (torch.from_numpy, (value.numpy(),)) if type(value) is Tensor else NotImplemented


def _slices(subset: Subset, group: ProcessGroup, seed: int) -> Iterator[ShardSlice]:
    """Gives this worker's slice of each shard. An empty subset still has one, of no lists."""
    used = np.flatnonzero([len(rows) for rows in subset.rows]) if len(subset) else np.array([0])
    own = slice(group.rank, None, group.size)
    for number, shard in enumerate(np.random.default_rng(seed).permutation(used)):
        rows = subset.rows[shard]
        numbers = torch.arange(len(rows))[own]
        yield ShardSlice(subset.shards[shard], rows[own], numbers, number, len(rows))
