"""`Outline`: the few numbers for each list by which a run chooses lists without holding any."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pickrank.data.columns import Indices, Marks
from pickrank.data.dataset import Shard
from pickrank.data.lists import Lists
from pickrank.data.mapping import map_shards
from pickrank.data.reservoir import SampleSize, lowest_within


@dataclass(frozen=True)
class Outline:
    """Where N lists of one kind lie, such as those that offer a choice: each shard's rows."""

    shards: Sequence[Shard]
    rows: list[Indices]
    # (N,)
    lengths: Indices

    @classmethod
    def of(cls, shards: Sequence[Shard], parts: Sequence[tuple[Indices, Indices]]) -> Self:
        """Takes what `marked` gave for each shard."""
        return cls(shards, [rows for rows, _ in parts], np.concatenate([n for _, n in parts]))

    def by_shard(self, values: np.ndarray) -> list[np.ndarray]:
        """Cuts (N, ...) values into each shard's."""
        return np.split(values, np.cumsum([len(rows) for rows in self.rows])[:-1])

    def rows_of(self, marks: Marks) -> list[Indices]:
        return [rows[own] for rows, own in zip(self.rows, self.by_shard(marks), strict=True)]

    def drawn(self, marks: Marks, size: SampleSize) -> Marks:
        """Marks a fixed random choice of the marked lists."""
        among, is_drawn = np.flatnonzero(marks), np.zeros(len(marks), bool)
        keys = np.random.default_rng(0).random(len(among))
        is_drawn[among[lowest_within(keys, self.lengths[among], size)]] = True
        return is_drawn

    def sample(self, size: SampleSize) -> Lists:
        return self.lists({"": self.drawn(np.ones(len(self.lengths), bool), size)})[""]

    def lists(self, choices: Mapping[str, Marks]) -> dict[str, Lists]:
        """Fetches each choice of the lists, all in one pass."""
        wanted = zip(*map(self.rows_of, choices.values()), strict=True)
        parts = zip(*map_shards(_taken, self.shards, wanted), strict=True)
        return {
            name: Lists.joined([part for part in own if part] or own[:1])
            for name, own in zip(choices, parts, strict=True)
        }


def marked(lists: Lists, marks: Marks) -> tuple[Indices, Indices]:
    return np.flatnonzero(marks).astype(np.int32), lists.lengths[marks].astype(np.int32)


def _taken(lists: Lists, wanted: Sequence[Indices]) -> list[Lists]:
    return [lists[rows] for rows in wanted]
