"""Training on the lists that retrieval really gives, by the picks before each list's own period."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pickrank.data.columns import Marks
from pickrank.data.dataset import Dataset
from pickrank.data.hashing import id_hashes, mix
from pickrank.data.histories import without_histories
from pickrank.data.holding import rewritten
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.data.mapping import map_shards
from pickrank.data.outline import Outline, marked
from pickrank.data.reservoir import SampleSize
from pickrank.data.survey import Survey
from pickrank.encoders.embedder import Embedder
from pickrank.retrieval.retriever import Retriever
from pickrank.signals.base_ranker import BaseRanker
from pickrank.system.storage import Location

# A retrieved list is long, so only the newest train the heads. All picks are counted.
_MOST = SampleSize(20_000, 150_000)
# The oldest lists have too few picks before them to be like a request.
_NEWEST_SHARE = 0.8
_LISTS_PER_NEWCOMER = 16


def lists_to_use(survey: Survey) -> Marks:
    """Marks the lists that offer a choice and will train, calibrate or test."""
    is_retrieved, times = survey.is_retrieved, survey.keys.timestamps
    if (
        not is_retrieved.any()
        or np.isnan(times[is_retrieved]).any()
        or not np.ptp(times[is_retrieved])
    ):
        return ~is_retrieved | survey.picks.drawn(is_retrieved, _MOST)
    newest = np.flatnonzero(is_retrieved)[np.argsort(-times[is_retrieved], kind="stable")]
    count = int((survey.picks.lengths[newest].cumsum() <= _MOST.candidates).sum())
    is_used = ~is_retrieved
    is_used[newest[: 1 + min(count, _MOST.lists, int(_NEWEST_SHARE * len(newest)))]] = True
    return is_used


@dataclass(frozen=True)
class Retrieval:
    """Gives embedded lists their candidates, with the base's scores."""

    retriever: Retriever
    base: BaseRanker
    embedder: Embedder

    def __call__(self, lists: Lists, is_used: Marks | None = None) -> EmbeddedLists:
        embedded, marks = EmbeddedLists.of(lists), lists.is_retrieved
        if not marks.any():
            return embedded
        found = self.retriever.lists(
            embedded.where(marks), 0, None if is_used is None else is_used[marks]
        )
        found = self.base.with_scores(found, self.embedder)
        if marks.all():
            return found
        joined = EmbeddedLists.joined([embedded.where(~marks), found])
        return joined[np.argsort(marks, kind="stable").argsort()]

    def of_all(
        self, embedded: Dataset, picks: Outline, is_used: Marks, spill: Location
    ) -> tuple[Outline, Marks]:
        """Returns the lists' new outline, and marks those in which some pick was retrieved."""
        dataset = replace(embedded, shards=picks.shards)
        shards = rewritten(
            dataset, partial(_of_choices, self), spill, picks.by_shard(is_used)
        ).shards
        parts, are_found = zip(*map_shards(_outlined, shards), strict=True)
        return Outline.of(shards, parts), np.concatenate(are_found)


def _of_choices(retrieval: Retrieval, lists: Lists, is_used: Marks) -> Lists:
    lists = lists.with_choice()
    # Newcomers need calibrating, though a log's newest part may have none. Test lists stay whole.
    hashes = mix(np.nan_to_num(lists.timestamps).view(np.uint64), id_hashes(map(str, lists.groups)))
    is_hidden = (hashes % _LISTS_PER_NEWCOMER == 0) & ~np.isnan(lists.folds) & lists.is_retrieved
    return retrieval(without_histories(lists, is_hidden), is_used)


def _outlined(lists: Lists) -> tuple[tuple[np.ndarray, np.ndarray], Marks]:
    offered = lists.offered()
    return marked(lists, lists.offers_choice), offered.offers_choice & lists.has_offered
