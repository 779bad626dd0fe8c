"""How lists reach the workers: a block at a time, with no list dropped and no worker waiting.

A block is as many shards as there are workers, each of which loads one. Where shards run out,
several workers divide one. For each epoch, every worker computes the same shuffle of the whole
block, and takes from each global batch the lists that it holds. So all take the same number of
steps, and data of one shard gives the same global batches to any number of workers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pickrank.data.contents import Indices
from pickrank.data.dataset import Shard
from pickrank.data.position_bias import PositionBias
from pickrank.data.tensors import ListTensors
from pickrank.signals.base_ranker import BaseRanker


@dataclass(frozen=True, eq=False)
class Block:
    """One worker's lists of a block of `size`.

    positions: (L,) their places in the whole block. biases: (L,) their position biases.
    """

    index: int
    size: int
    positions: Tensor
    lists: ListTensors
    biases: Tensor

    def batches(self, batch_size: int, seed: int, epoch: int) -> tuple[Tensor, ...]:
        """This worker's rows of each global batch. They may be none."""
        shuffle = np.random.default_rng([seed, epoch, self.index]).permutation(self.size)
        slots, count = torch.from_numpy(shuffle)[self.positions], -(-self.size // batch_size)
        sizes = torch.bincount(slots * count // self.size, minlength=count)
        return slots.argsort().split_with_sizes(sizes.tolist())


@dataclass(frozen=True)
class Share:
    """How to load one worker's part of a block."""

    index: int
    size: int
    shard: Shard
    base: BaseRanker
    bias: PositionBias
    # The shard's lists in one split, this worker's part of them, and how many of the block's lists
    # stand before them.
    rows: Indices
    part: slice
    offset: int

    def load(self) -> Block:
        lists = self.shard()[self.rows[self.part]]
        positions = self.offset + torch.arange(len(self.rows))[self.part]
        biases = torch.from_numpy(self.bias.of_each(lists))
        return Block(self.index, self.size, positions, ListTensors.of(lists, self.base), biases)


Loader = Callable[[Sequence[Share]], Iterable[Block]]


def load_here(shares: Sequence[Share]) -> Iterable[Block]:
    return map(Share.load, shares)


@dataclass
class Feed:
    """A worker's blocks of one split. They are loaded again for each pass, unless they are few."""

    shares: list[Share]
    load: Loader  # only for blocks that are not kept
    seed: int
    keeps: bool
    _kept: list[Block] | None = None

    def blocks(self, epoch: int = 0) -> Iterator[Block]:
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.shares)).tolist()
        if not self.keeps:
            return iter(self.load([self.shares[index] for index in order]))
        # With no training to overlap, another process would only add its start-up.
        kept = self._kept = self._kept or list(load_here(self.shares))
        return (kept[index] for index in order)


class Feeds(NamedTuple):
    train: Feed
    validation: Feed


@dataclass(frozen=True)
class TrainingData:
    shards: Sequence[Shard]
    # For each split, the rows of each shard that are in it.
    rows: dict[str, list[Indices]]
    bytes_per_list: float
    base: BaseRanker
    bias: PositionBias
    seed: int
    keep_bytes: int

    def feeds(self, rank: int = 0, workers: int = 1, load: Loader = load_here) -> Feeds:
        def feed(split: str) -> Feed:
            shares = list(self._shares(split, rank, workers))
            size = sum(map(len, self.rows[split])) * self.bytes_per_list / workers
            return Feed(shares, load, self.seed, len(shares) == 1 or size <= self.keep_bytes)

        return Feeds(*map(feed, Feeds._fields))

    def _shares(self, split: str, rank: int, workers: int) -> Iterator[Share]:
        counts = np.array([len(rows) for rows in self.rows[split]])
        used = np.flatnonzero(counts) if counts.any() else np.array([0])
        order = np.random.default_rng(self.seed).permutation(used)
        for index, start in enumerate(range(0, len(order), workers)):
            members = order[start : start + workers]
            turn, member = divmod(rank, len(members))
            yield Share(
                index=index,
                size=int(counts[members].sum()),
                shard=self.shards[members[member]],
                base=self.base,
                bias=self.bias,
                rows=self.rows[split][members[member]],
                part=slice(turn, None, len(range(member, workers, len(members)))),
                offset=int(counts[members[:member]].sum()),
            )
