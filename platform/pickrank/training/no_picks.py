"""The lists in which nothing was picked.

They prefer no candidate, so the head learns nothing from them. They teach `no_pick` and
`relevance`, and an answer to one is a wrong answer.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from pickrank.data.dataset import Dataset, Subset
from pickrank.data.keys import ListKeys
from pickrank.data.lists import AnyLists, EmbeddedLists, Lists
from pickrank.data.reservoir import Reservoir, SampleSize, sample_of
from pickrank.data.splits import SPLITS, TEST
from pickrank.training.splitting import Splitting


@dataclass(frozen=True)
class NoPicks:
    """A sample of each split's no-picks, and how many each has. A split with none is left out."""

    samples: Mapping[str, Lists]
    totals: Mapping[str, int]

    @classmethod
    def sample(
        cls, dataset: Dataset, splitting: Splitting, sizes: Mapping[str, SampleSize]
    ) -> Self:
        keys = ListKeys.of_no_picks(dataset)
        if not len(keys):
            return cls({}, {})
        splits = splitting.splitter(keys)
        # With the folds that picks have, or their signals would tell the two kinds of list apart.
        folds = np.where(splits == TEST, np.nan, splitting.folds.of_others(keys))
        reservoirs = {split: Reservoir[Lists](sizes[split]) for split in SPLITS}
        start = 0
        for shard in dataset:
            lists = shard.where(shard.is_no_pick)
            own, start = slice(start, start + len(lists)), start + len(lists)
            lists = lists.with_columns(folds=folds[own].astype(np.float32))
            for index, split in enumerate(SPLITS):
                reservoirs[split].add(lists, np.flatnonzero(splits[own] == index))
        counts = np.bincount(splits, minlength=len(SPLITS)).tolist()
        totals = {split: count for split, count in zip(SPLITS, counts, strict=True) if count}
        return cls({split: reservoirs[split].lists for split in totals}, totals)

    def added_to(
        self,
        samples: Mapping[str, EmbeddedLists],
        subsets: Mapping[str, Subset],
        embed: Callable[[Lists], EmbeddedLists],
    ) -> dict[str, EmbeddedLists]:
        """Returns the samples of the picks, with as many no-picks for each as the data has.

        Only those are embedded, since a click log may hold twenty no-picks for each pick.
        """
        traffic = dict(samples)
        for split, total in self.totals.items():
            picks, all_picks = samples[split], len(subsets[split])
            rate = len(self.samples[split]) / total
            rate = min(rate, len(picks) / all_picks) if all_picks else rate
            if count := round(rate * total):
                no_picks = embed(_some(self.samples[split], count))
                traffic[split] = EmbeddedLists.joined(
                    [_some(picks, round(rate * all_picks)), no_picks]
                )
        return traffic


def _some(lists: AnyLists, count: int) -> AnyLists:
    return sample_of(lists, SampleSize(count, len(lists.ids)))
