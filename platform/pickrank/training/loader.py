"""How lists reach the workers, with no list dropped and no worker waiting.

Shards are taken a block at a time. A block has one shard for each worker; where shards run out,
several workers divide one. In each epoch, every worker computes the same shuffle of the whole
block, and takes from each global batch the lists that it holds. So all take the same number of
steps, and data of one shard gives the same global batches to any number of workers.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from pickrank.data.columns import Indices
from pickrank.data.dataset import Shard, Subset
from pickrank.data.lists import EmbeddedLists
from pickrank.recipe import Recipe
from pickrank.training.process_group import ProcessGroup

Examples = TypeVar("Examples")
# Turns lists, and their (L,) numbers within their block, into what an objective trains on.
Prepare = Callable[[EmbeddedLists, Tensor], Examples]
# Calls each function, perhaps in another process, and gives the results of that type in order.
RunLoads = Callable[[Sequence[Callable[[], Any]], type[Any]], Iterable[Any]]

# The numbers from 0 to 7, with their bits reversed.
_TURNS = np.array([0, 4, 2, 6, 1, 5, 3, 7])


class Consumer(Protocol[Examples]):
    """What the lists are loaded for, which is an objective."""

    prepare: Prepare[Examples]
    examples_type: type[Examples]


def load_here(loads: Sequence[Callable[[], Any]], kind: type[Any]) -> Iterable[Any]:
    return (load() for load in loads)


@dataclass(frozen=True)
class ShardSlice:
    """The lists that one worker holds of a block: some rows of one shard."""

    shard: Shard
    rows: Indices
    # (L,) the lists' numbers among all of the block's, which are the same on any worker.
    numbers: Tensor
    block: int
    shard_sizes: tuple[int, ...]

    @property
    def block_size(self) -> int:
        return sum(self.shard_sizes)

    def load(self, prepare: Prepare[Examples]) -> Examples:
        return prepare(EmbeddedLists.of(self.shard()[self.rows]), self.numbers)

    def batches(self, batch_size: int, seed: int, epoch: int) -> Sequence[Tensor]:
        """Returns this worker's rows of each global batch. Of some, it may have none."""
        shuffle = np.random.default_rng([seed, epoch, self.block]).permutation(self.block_size)
        places = torch.from_numpy(shuffle)[self.numbers]
        # The shuffled block is cut into batches of equal size.
        count = math.ceil(self.block_size / batch_size)
        batch_of = places * count // self.block_size
        sizes = torch.bincount(batch_of, minlength=count)
        return places.argsort().split_with_sizes(sizes.tolist())

    def even_batches(self, batch_size: int, seed: int, epoch: int) -> Sequence[Tensor]:
        """Like `batches`, but stratified, so that each worker has the same share of every batch.

        A step waits for the slowest worker. Of 32 lists drawn freely, the busier of two has 18,
        which costs fine-tuning a seventh of its speed. Quick steps would not repay the sorting.
        """
        count = math.ceil(self.block_size / batch_size)
        # In this order each worker's lists lie together, if 1, 2, 4 or 8 workers share a shard.
        turns = np.concatenate([_TURNS[np.arange(size) % len(_TURNS)] for size in self.shard_sizes])
        order = np.lexsort((turns, np.repeat(range(len(self.shard_sizes)), self.shard_sizes)))
        # Each run of `count` lists then gives one to every batch.
        runs = np.tile(np.arange(count), (batch_size, 1))
        dealt = np.random.default_rng([seed, epoch, self.block]).permuted(runs, axis=1).ravel()
        batch_of = torch.from_numpy(dealt[order.argsort()])[self.numbers]
        sizes = torch.bincount(batch_of, minlength=count)
        return batch_of.argsort(stable=True).split_with_sizes(sizes.tolist())


class ShardLoader(Generic[Examples]):
    """One worker's part of a subset. It is loaded again in each epoch, unless it is small."""

    def __init__(
        self,
        subset: Subset,
        consumer: Consumer[Examples],
        recipe: Recipe,
        group: ProcessGroup,
        run_loads: RunLoads = load_here,
    ) -> None:
        self._seed = recipe.seed
        self._run_loads, self._kind = run_loads, consumer.examples_type
        self._slices = list(_slices(subset, group, recipe.seed))
        self._loads = [partial(each.load, consumer.prepare) for each in self._slices]
        own_bytes = len(subset) * subset.bytes_per_list / group.size
        self._is_small = len(self._slices) == 1 or own_bytes <= recipe.keep_mib * 2**20
        self._kept: list[Examples] = []

    def steps(self, batch_size: int) -> int:
        """Returns the number of global batches in an epoch."""
        return sum(math.ceil(each.block_size / batch_size) for each in self._slices)

    def epoch(self, number: int = 0) -> Iterator[tuple[ShardSlice, Examples]]:
        """Gives this worker's slice of each block, with its examples, in that epoch's order."""
        order = np.random.default_rng([self._seed, number]).permutation(len(self._slices)).tolist()
        if self._is_small:
            # With no training to overlap, another process would only add its start-up.
            self._kept = self._kept or list(load_here(self._loads, self._kind))
            loaded: Iterable[Examples] = [self._kept[index] for index in order]
        else:
            loaded = self._run_loads([self._loads[index] for index in order], self._kind)
        return zip([self._slices[index] for index in order], loaded, strict=True)


def _slices(subset: Subset, group: ProcessGroup, seed: int) -> Iterator[ShardSlice]:
    """Gives this worker's slice of each block. An empty subset still has one, of no lists."""
    counts = np.array([len(rows) for rows in subset.rows])
    used = np.flatnonzero(counts) if counts.any() else np.array([0])
    shuffled = np.random.default_rng(seed).permutation(used)
    for block, start in enumerate(range(0, len(shuffled), group.size)):
        shards = shuffled[start : start + group.size]
        # Workers are dealt to the block's shards in turn. Those on one shard take every nth list.
        turn, own = divmod(group.rank, len(shards))
        sharers = len(range(own, group.size, len(shards)))
        rows = subset.rows[shards[own]]
        lists_before = int(counts[shards[:own]].sum())
        yield ShardSlice(
            shard=subset.shards[shards[own]],
            rows=rows[turn::sharers],
            numbers=lists_before + torch.arange(len(rows))[turn::sharers],
            block=block,
            shard_sizes=tuple(counts[shards].tolist()),
        )
