"""`Survey`: what one pass over a data set tells a run of its lists."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pickrank.data.columns import Marks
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
    # Of those that offer a choice.
    is_retrieved: Marks
    is_selected: Marks

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        shards = dataset.shards
        parts = zip(*map_shards(_of_shard, shards), strict=True)
        picks, keys, no_picks, no_pick_keys, are_retrieved, are_selected = parts
        return cls(
            Outline.of(shards, picks),
            ListKeys.joined(keys),
            Outline.of(shards, no_picks),
            ListKeys.joined(no_pick_keys),
            np.concatenate(are_retrieved),
            np.concatenate(are_selected),
        )


def _of_shard(lists: Lists) -> tuple[Any, ...]:
    is_selected = lists.selected > 0
    picks, no_picks = lists.offers_choice, lists.is_no_pick & ~is_selected
    of_picks = marked(lists, picks), ListKeys.of([lists])
    of_no_picks = marked(lists, no_picks), ListKeys.of_all([lists.where(no_picks)])
    return *of_picks, *of_no_picks, lists.is_retrieved[picks], is_selected[picks]
