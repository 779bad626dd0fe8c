"""`Survey`: what one pass over a data set tells a run of its lists."""

from dataclasses import dataclass
from typing import Any, Self

from pickrank.data.dataset import Dataset
from pickrank.data.keys import ListKeys
from pickrank.data.lists import Lists
from pickrank.data.mapping import map_shards
from pickrank.data.outline import Outline, marked


@dataclass(frozen=True)
class Survey:
    """The lists that offer a choice and those with no pick, each with their keys."""

    picks: Outline
    keys: ListKeys
    no_picks: Outline
    no_pick_keys: ListKeys

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        shards = dataset.shards
        picks, keys, no_picks, no_pick_keys = zip(*map_shards(_of_shard, shards), strict=True)
        return cls(
            Outline.of(shards, picks),
            ListKeys.joined(keys),
            Outline.of(shards, no_picks),
            ListKeys.joined(no_pick_keys),
        )


def _of_shard(lists: Lists) -> tuple[Any, ...]:
    picks, no_picks = marked(lists, lists.offers_choice), marked(lists, lists.is_no_pick)
    return picks, ListKeys.of([lists]), no_picks, ListKeys.of_no_picks([lists])
