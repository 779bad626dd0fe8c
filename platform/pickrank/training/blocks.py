"""How lists reach the workers, so that any number of workers sees the same global batches.

Lists are dealt at random into blocks, and each block's lists go to the workers in turn. For each
epoch, every worker computes the same shuffle of the whole block, and takes from each global batch
the lists that it holds. So no list is dropped, and all workers take the same number of steps.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from pickrank.data.base import BaseRanker
from pickrank.data.lists import Lists
from pickrank.data.tensors import ListTensors

BLOCK_LISTS = 32_768


@dataclass(frozen=True)
class Block:
    """One worker's share of a block of `size` lists: those at `rank`, `rank + workers`, ….

    list_keys: (L,) numbers them the same way on every worker.
    """

    index: int
    size: int
    rank: int
    workers: int
    list_keys: Tensor
    lists: ListTensors

    def batches(self, batch_size: int, seed: int, epoch: int) -> Iterator[Tensor]:
        """This worker's rows of each global batch. They may be none."""
        order = np.random.default_rng([seed, epoch, self.index]).permutation(self.size)
        for batch in np.array_split(order, -(-self.size // batch_size)):
            yield torch.from_numpy(batch[batch % self.workers == self.rank] // self.workers)

    def to_bytes(self) -> bytes:
        tensors = {field.name: getattr(self.lists, field.name) for field in fields(self.lists)}
        header = torch.tensor([self.index, self.size, self.rank, self.workers])
        tensors |= {"header": header, "list_keys": self.list_keys}
        return safetensors.torch.save(tensors)

    @classmethod
    def from_bytes(cls, packed: bytes) -> Self:
        tensors = safetensors.torch.load(packed)
        index, size, rank, workers = tensors.pop("header").tolist()
        list_keys = tensors.pop("list_keys")
        return cls(index, size, rank, workers, list_keys, ListTensors(**tensors))


class Feeds(NamedTuple):
    """A worker's blocks. Each can be iterated again and again, in the same order."""

    train: Iterable[Block]
    validation: Iterable[Block]


@dataclass(frozen=True)
class TrainingData:
    train: Lists
    validation: Lists
    base: BaseRanker
    seed: int

    def feeds(self, rank: int = 0, workers: int = 1) -> Feeds:
        return Feeds(*(self._deal(lists, rank, workers) for lists in (self.train, self.validation)))

    def _deal(self, lists: Lists, rank: int, workers: int) -> list[Block]:
        order = np.random.default_rng(self.seed).permutation(len(lists))
        blocks = []
        for index, rows in enumerate(np.array_split(order, 1 + len(lists) // BLOCK_LISTS)):
            held = rows[rank::workers].copy()
            tensors = ListTensors.of(lists[held], self.base)
            blocks.append(Block(index, len(rows), rank, workers, torch.from_numpy(held), tensors))
        return blocks
