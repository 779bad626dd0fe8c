"""The one in-memory form of many lists: columns, with each distinct content held once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from pickrank.data.contents import Contents, Hashes, Indices, Objects, mix, stable_hashes
from pickrank.encoders.pretrained import EncoderPin
from pickrank.errors import InputError
from pickrank.nn.packed import spans
from pickrank.schema.records import at

_PER_LIST = ("places", "query_ids", "groups", "timestamps", "shown_shares", "lengths")
_PER_CANDIDATE = ("ids", "labels", "base_scores", "propensities", "pair_scores")


@dataclass(frozen=True)
class Lists:
    """L lists of C candidates in all, packed end to end in the order shown.

    A number that is not given is NaN.
    """

    queries: Contents
    items: Contents
    # (L,)
    places: Objects  # where each came from, for messages
    query_ids: Objects
    groups: Objects
    timestamps: NDArray[np.float64]  # seconds since 1970
    # Of the base's probability. It is 1 unless the request had more candidates than were shown.
    shown_shares: NDArray[np.float32]
    query_of: Indices
    lengths: Indices
    # (C,)
    item_of: Indices
    ids: Objects
    labels: NDArray[np.float32]
    base_scores: NDArray[np.float64]
    propensities: NDArray[np.float64]  # the chance that the logging ranker showed it first
    pair_scores: NDArray[np.float64]  # a cross-encoder's, where that is the base
    # The model that turned the texts and images into vectors, once one has.
    encoder: EncoderPin | None = None

    @classmethod
    def joined(cls, parts: Sequence["Lists"]) -> "Lists":
        if len(parts) == 1:
            return parts[0]
        queries, query_rows = Contents.merged([part.queries for part in parts])
        items, item_rows = Contents.merged([part.items for part in parts])
        return cls(
            queries=queries,
            items=items,
            query_of=np.concatenate(
                [r[p.query_of] for r, p in zip(query_rows, parts, strict=True)]
            ),
            item_of=np.concatenate([r[p.item_of] for r, p in zip(item_rows, parts, strict=True)]),
            encoder=next((part.encoder for part in parts if part.encoder), None),
            **{
                name: np.concatenate([getattr(part, name) for part in parts])
                for name in (*_PER_LIST, *_PER_CANDIDATE)
            },
        )

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def dim(self) -> int:
        return self.queries.dim

    @cached_property
    def starts(self) -> Indices:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def list_of(self) -> Indices:
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def positions(self) -> Indices:
        """(C,) where each candidate was shown, from 0."""
        return np.arange(len(self.list_of)) - self.starts[self.list_of]

    @property
    def offers_choice(self) -> NDArray[np.bool_]:
        """(L,) whether the list prefers some candidate to another, and so teaches something."""
        differs = self.labels != self.labels[self.starts][self.list_of]
        return np.bincount(self.list_of[differs], minlength=len(self)) > 0

    @property
    def has_propensities(self) -> NDArray[np.bool_]:
        """(L,) whether the ranker that showed the list logged its chances."""
        return ~np.isnan(self.propensities[self.starts])

    def members(self, rows: Indices) -> Indices:
        """Where those lists' candidates stand among all candidates."""
        return spans(torch.tensor(self.starts[rows]), torch.tensor(self.lengths[rows]))[0].numpy()

    def __getitem__(self, rows: Indices) -> "Lists":
        """Those lists, with only the contents that they use."""
        members = self.members(rows)
        queries, query_of = np.unique(self.query_of[rows], return_inverse=True)
        items, item_of = np.unique(self.item_of[members], return_inverse=True)
        return replace(
            self,
            queries=self.queries[queries],
            items=self.items[items],
            query_of=query_of,
            item_of=item_of,
            **{name: getattr(self, name)[rows] for name in _PER_LIST},
            **{name: getattr(self, name)[members] for name in _PER_CANDIDATE},
        )

    def where(self, keep: NDArray[np.bool_]) -> "Lists":
        return self if keep.all() else self[np.flatnonzero(keep)]

    def with_choice(self) -> "Lists":
        return self.where(self.offers_choice)

    def sample(self, lists: int, candidates: int) -> "Lists":
        """A fixed random choice of at most that many lists, and about that many candidates."""
        sample = Sample(lists, candidates)
        sample.add(self, np.arange(len(self)))
        return sample.lists

    def refuse(self, queries: NDArray[np.bool_], candidates: NDArray[np.bool_], why: str) -> None:
        """Raises an InputError for the first marked query, (L,), or else candidate, (C,)."""
        if queries.any():
            raise InputError(at(self.places[queries.argmax()], f"query: {why}"))
        if candidates.any():
            row = self.list_of[first := candidates.argmax()]
            raise InputError(at(self.places[row], f"candidates[{first - self.starts[row]}]: {why}"))

    def refuse_contents(self, mark: Callable[[Contents], NDArray[np.bool_]], why: str) -> None:
        self.refuse(mark(self.queries)[self.query_of], mark(self.items)[self.item_of], why)

    def content_hashes(self) -> Hashes:
        """(L,) of the query, and the candidates and their labels in any order."""
        candidates = mix(self.items.keys()[self.item_of], self.labels.astype(np.float64))
        return mix(self.queries.keys()[self.query_of], np.add.reduceat(candidates, self.starts))

    def hashes(self) -> Hashes:
        """(L,) of all that training sees of each list, whatever the file's format."""
        scores = np.nan_to_num(self.base_scores, nan=np.inf)
        shown = mix(self.items.keys()[self.item_of], self.positions, scores)
        return mix(
            self.content_hashes(),
            np.add.reduceat(shown, self.starts),
            stable_hashes((group or "").encode() for group in self.groups),
            np.nan_to_num(self.timestamps, nan=np.inf),
        )


class Sample:
    """A uniform sample of bounded size, from lists that arrive a shard at a time."""

    def __init__(self, lists: int, candidates: int) -> None:
        self._most_lists, self._most_candidates = lists, candidates
        self._random = np.random.default_rng(0)
        self._held: list[Lists] = []
        # Each list draws a ticket, and the lowest tickets stay.
        self._tickets = np.empty(0)

    @property
    def lists(self) -> Lists:
        return self._held[0]

    def add(self, lists: Lists, rows: Indices) -> None:
        tickets = np.append(self._tickets, self._random.random(len(rows)))
        lengths = np.concatenate([*(held.lengths for held in self._held), lists.lengths[rows]])
        order = tickets.argsort()[: self._most_lists]
        stay = np.sort(order[lengths[order].cumsum() - lengths[order] < self._most_candidates])
        old = len(self._tickets)
        parts = [held[stay[stay < old]] for held in self._held]
        joined = Lists.joined([*parts, lists[rows[stay[stay >= old] - old]]])
        self._held, self._tickets = [joined], tickets[stay]
