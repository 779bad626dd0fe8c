"""Hashes that tell lists apart, and stay the same when a log is reordered, grows or is embedded."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.contents import Hashes, Indices, mix, stable_hashes
from pickrank.data.lists import Lists

NO_GROUP = 0


@dataclass(frozen=True)
class ListKeys:
    """Of the L lists that offer a choice, in the data's order. Every column is (L,)."""

    queries: Hashes
    groups: Hashes
    timestamps: NDArray[np.float64]
    is_pair: NDArray[np.bool_]
    # Of the query, the candidates and their labels.
    contents: Hashes
    # Of the group with the query and the time, so that a late click does not make a new list.
    # Where there is no time, of the group with the contents.
    identities: Hashes
    # Logs hold many lists with one identity. These are numbered from 0.
    copies: Indices

    @classmethod
    def of(cls, shards: Iterable[Lists]) -> Self:
        return cls._from_columns(map(_columns, shards))

    @classmethod
    def joined(cls, parts: Iterable["ListKeys"]) -> Self:
        return cls._from_columns(
            [each.queries, each.groups, each.timestamps, each.is_pair, each.contents]
            for each in parts
        )

    @classmethod
    def _from_columns(cls, shards: Iterable[list[np.ndarray]]) -> Self:
        columns = map(np.concatenate, zip(*shards, strict=True))
        queries, groups, timestamps, is_pair, contents = columns
        when = np.nan_to_num(timestamps)
        identities = mix(groups, np.where(np.isnan(timestamps), contents, queries), when)
        copies = copy_numbers(identities, np.lexsort((contents, identities)))
        return cls(queries, groups, timestamps, is_pair, contents, identities, copies)

    def __len__(self) -> int:
        return len(self.identities)

    @property
    def groups_or_queries(self) -> Hashes:
        return np.where(self.groups == NO_GROUP, self.queries, self.groups)


def copy_numbers(identities: Hashes, order: Indices) -> Indices:
    """(L,) how many equal identities come before each, in an `order` that sorts them."""
    ordered = identities[order]
    copies = np.empty(len(order), np.int64)
    copies[order] = np.arange(len(order)) - ordered.searchsorted(ordered)
    return copies


def occurrences(keys: Hashes) -> Indices:
    """(L,) how often each key occurs."""
    _, distinct_of, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[distinct_of]


def is_among(values: Hashes, known: Hashes) -> NDArray[np.bool_]:
    """`np.isin` at a third of its memory. Sorted lookups stay within the CPU's cache."""
    found, order, known = np.zeros(len(values), bool), values.argsort(), np.sort(known)
    if len(known):
        ordered = values[order]
        found[order] = known.take(known.searchsorted(ordered), mode="clip") == ordered
    return found


def _columns(lists: Lists) -> list[np.ndarray]:
    groups = np.full(len(lists), NO_GROUP, np.uint64)
    grouped = np.flatnonzero([bool(group) for group in lists.groups])
    groups[grouped] = stable_hashes(group.encode() for group in lists.groups[grouped])
    queries = lists.queries.keys()[lists.query_of]
    columns = queries, groups, lists.timestamps, lists.lengths == 2, lists.content_hashes()
    offers_choice = lists.offers_choice
    return [column[offers_choice] for column in columns]
