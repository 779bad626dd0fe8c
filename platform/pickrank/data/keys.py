"""Hashes that tell lists apart, and stay the same when a log is reordered, grows or is embedded."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.columns import Indices
from pickrank.data.hashing import Hashes, mix, stable_hashes
from pickrank.data.lists import Lists

NO_GROUP = 0
# The low bits of a dated list's identity, which tell apart the lists of one occasion.
OUTCOME_BITS = np.uint64(2**20 - 1)


@dataclass(frozen=True)
class ListKeys:
    """The hashes and other keys by which lists are split, and recognised in a later run.

    They cover L lists, usually those that offer a choice, that is, whose labels are not all equal.
    Every column is (L,), in the data's order.

    Attributes:
        queries: The hash of the list's query.
        groups: The hash of its group, or `NO_GROUP`.
        timestamps: Its time in seconds since 1970, or NaN if it is undated.
        is_pair: Whether it has exactly two candidates.
        contents: The hash of its query, its candidates and their labels.
        identities: The hash of its occasion (the group, the query and the time) and its outcome
            (the candidates' ids and labels). If the list is dated, the high bits depend on the
            occasion alone, so that it can still be found after a late click.
        copies: Its number, from 0, among the lists with the same identity. Logs hold many such
            lists, and they are interchangeable.
    """

    queries: Hashes
    groups: Hashes
    timestamps: NDArray[np.float64]
    is_pair: NDArray[np.bool_]
    contents: Hashes
    identities: Hashes
    copies: Indices

    @classmethod
    def of(cls, shards: Iterable[Lists]) -> Self:
        """Computes the keys of the lists that offer a choice, in all the shards."""
        return cls._from_columns(_columns(lists, lists.offers_choice) for lists in shards)

    @classmethod
    def of_no_picks(cls, shards: Iterable[Lists]) -> Self:
        return cls.of_all(lists.where(lists.is_no_pick) for lists in shards)

    @classmethod
    def of_all(cls, shards: Iterable[Lists]) -> Self:
        return cls._from_columns(_columns(lists, np.ones(len(lists), bool)) for lists in shards)

    @classmethod
    def joined(cls, parts: Iterable["ListKeys"]) -> Self:
        """Concatenates several sets of keys, and numbers the copies anew across all of them."""
        return cls._from_columns(
            [
                each.queries,
                each.groups,
                each.timestamps,
                each.is_pair,
                each.contents,
                each.identities,
            ]
            for each in parts
        )

    @classmethod
    def _from_columns(cls, shards: Iterable[list[np.ndarray]]) -> Self:
        columns = map(np.concatenate, zip(*shards, strict=True))
        queries, groups, timestamps, is_pair, contents, identities = columns
        order = np.lexsort((contents, identities))  # By identity, then by content.
        copies = copy_numbers(identities, order)
        return cls(queries, groups, timestamps, is_pair, contents, identities, copies)

    def __len__(self) -> int:
        return len(self.identities)

    @property
    def groups_or_queries(self) -> Hashes:
        return np.where(self.groups == NO_GROUP, self.queries, self.groups)


def copy_numbers(identities: Hashes, order: Indices) -> Indices:
    """Numbers the lists that share an identity 0, 1, 2 and so on, and returns those numbers, (L,).

    `order`, (L,), must sort the identities. It decides which of several equal ones comes first.
    """
    ordered = identities[order]
    # Equal identities are now adjacent, so a copy's number is its distance from the first of them.
    first_equal = ordered.searchsorted(ordered)
    copies = np.empty(len(order), np.int64)
    copies[order] = np.arange(len(order)) - first_equal
    return copies


def occurrences(keys: Hashes) -> Indices:
    """Returns how often each list's key occurs among all the keys, (L,)."""
    _, distinct_of, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[distinct_of]


def is_among(values: Hashes, known: Hashes) -> NDArray[np.bool_]:
    """Marks the values that occur in `known`, as `np.isin` does, but in a third of its memory."""
    found = np.zeros(len(values), bool)
    # The values are looked up in sorted order, so that the lookups stay within the CPU's cache.
    order = values.argsort()
    known = np.sort(known)
    if len(known):
        ordered = values[order]
        next_known = known.take(known.searchsorted(ordered), mode="clip")
        found[order] = next_known == ordered
    return found


def _columns(lists: Lists, keep: NDArray[np.bool_]) -> list[np.ndarray]:
    """Computes one shard's columns of `ListKeys`, in the fields' order and without `copies`."""
    groups = np.full(len(lists), NO_GROUP, np.uint64)
    grouped = np.flatnonzero([bool(group) for group in lists.groups])
    groups[grouped] = stable_hashes(group.encode() for group in lists.groups[grouped])
    queries = lists.queries.keys()[lists.query_of]
    occasions = mix(groups, queries, np.nan_to_num(lists.timestamps))
    whole = mix(occasions, _outcomes(lists))
    # A dated list takes its high bits from the occasion, and only its low bits from the whole.
    dated = (occasions & ~OUTCOME_BITS) | (whole & OUTCOME_BITS)
    identities = np.where(np.isnan(lists.timestamps), whole, dated)
    is_pair = (lists.lengths == 2) & ~lists.is_whole_catalogue
    contents = lists.content_hashes()
    columns = queries, groups, lists.timestamps, is_pair, contents, identities
    return [column[keep] for column in columns]


def _outcomes(lists: Lists) -> Hashes:
    """Hashes each list's outcome, (L,): its candidates and their labels, in any order.

    A candidate is known by its id, which outlasts an edit of its text. Where a list's ids are only
    its positions, it is known by its content.
    """
    candidates = np.where(lists.has_own_ids[lists.list_of], lists.id_hashes, lists.content_keys)
    labelled = np.where(lists.identifies_list, mix(candidates, lists.labels.astype(np.float64)), 0)
    # A sum of hashes does not depend on their order.
    return np.add.reduceat(labelled, lists.starts)
