"""The lists in which nothing was picked.

They prefer no candidate, so the heads learn nothing from them. They teach `no_pick` and
`relevance`, and an answer to one is a wrong answer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from pickrank.data.folds import head_folds
from pickrank.data.keys import ListKeys
from pickrank.data.lists import AnyLists, EmbeddedLists, Lists
from pickrank.data.outline import Outline
from pickrank.data.reservoir import SampleSize, sample_of
from pickrank.data.splits import TEST
from pickrank.training.splitting import Splitting


@dataclass(frozen=True)
class NoPicks:
    """A sample of the no-picks among the test lists or among the others, and how many there are."""

    lists: Lists | None
    total: int
    # The number of lists with a pick beside them.
    picks: int

    @classmethod
    def sample(
        cls, outline: Outline, keys: ListKeys, splitting: Splitting, size: SampleSize, test: bool
    ) -> Self:
        """Takes the outline and the keys of all the no-picks."""
        picks = int(((splitting.splits == TEST) == test).sum())
        is_kept = (splitting.splitter(keys) == TEST) == test
        if not is_kept.any():
            return cls(None, 0, picks)
        total, columns = int(is_kept.sum()), {}
        if not test:
            # With the folds that picks have, or their scores would tell the two kinds apart.
            columns["folds"] = splitting.folds.of_others(keys)
            columns["head_folds"] = head_folds(keys, splitting.splitter).astype(np.float32)
            is_kept &= ~np.isin(columns["folds"], splitting.folds.blind)
        is_drawn = outline.drawn(is_kept, size)
        lists = outline.lists({"": is_drawn})[""]
        own = {name: values[is_drawn] for name, values in columns.items()}
        return cls(lists.with_columns(**own), total, picks)

    def added_to(
        self, picks: EmbeddedLists, embed: Callable[[Lists], EmbeddedLists]
    ) -> EmbeddedLists:
        """Returns a sample of the picks, with as many no-picks for each as the data has.

        Only those are embedded, since a click log may hold twenty no-picks for each pick.
        """
        if not self.lists:
            return picks
        rate = len(self.lists) / self.total
        rate = min(rate, len(picks) / self.picks) if self.picks else rate
        if not (count := round(rate * self.total)):
            return picks
        no_picks = embed(_some(self.lists, count))
        return EmbeddedLists.joined([_some(picks, round(rate * self.picks)), no_picks])


def _some(lists: AnyLists, count: int) -> AnyLists:
    return sample_of(lists, SampleSize(count, len(lists.ids)))
