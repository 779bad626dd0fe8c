"""Hashes that tell lists apart, and stay the same when a log is reordered, grows or is embedded."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.contents import Hashes, Indices, mix, stable_hashes
from pickrank.data.lists import Lists

NO_GROUP = 0
# The low bits of a dated list's identity, which tell apart the lists of one occasion.
OUTCOME_BITS = np.uint64(2**20 - 1)


@dataclass(frozen=True)
class ListKeys:
    """Of the L lists that offer a choice, in the data's order. Every column is (L,)."""

    queries: Hashes
    groups: Hashes
    timestamps: NDArray[np.float64]
    is_pair: NDArray[np.bool_]
    # Of the query, the candidates and their labels.
    contents: Hashes
    # Of the occasion (the group, the query and the time) and the outcome (the candidates' ids and
    # labels). If the list is dated, the high bits are of the occasion alone, so that it can still
    # be found after a late click.
    identities: Hashes
    # Logs hold many lists with one identity, which are interchangeable. They are numbered from 0.
    copies: Indices

    @classmethod
    def of(cls, shards: Iterable[Lists]) -> Self:
        return cls._from_columns(map(_columns, shards))

    @classmethod
    def joined(cls, parts: Iterable["ListKeys"]) -> Self:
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
    occasions = mix(groups, queries, np.nan_to_num(lists.timestamps))
    whole = mix(occasions, _outcomes(lists))
    dated = (occasions & ~OUTCOME_BITS) | (whole & OUTCOME_BITS)
    identities = np.where(np.isnan(lists.timestamps), whole, dated)
    columns = queries, groups, lists.timestamps, lists.lengths == 2, lists.content_hashes()
    offers_choice = lists.offers_choice
    return [column[offers_choice] for column in (*columns, identities)]


def _outcomes(lists: Lists) -> Hashes:
    """(L,) of the candidates and their labels in any order.

    A candidate is known by its id, which outlasts an edit of its text. Where a list's ids are only
    its positions, it is known by its content.
    """
    row_of: dict[str, int] = {}
    rows = np.fromiter((row_of.setdefault(id_, len(row_of)) for id_ in lists.ids), np.int64)
    ids = stable_hashes(id_.encode() for id_ in row_of)[rows]
    positions = stable_hashes(b"%d" % number for number in range(lists.lengths.max(initial=0)))
    has_own_ids = np.logical_or.reduceat(ids != positions[lists.positions], lists.starts)
    candidates = np.where(has_own_ids[lists.list_of], ids, lists.items.keys()[lists.item_of])
    return np.add.reduceat(mix(candidates, lists.labels.astype(np.float64)), lists.starts)
