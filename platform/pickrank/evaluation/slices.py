"""Slices: a model's quality on the lists that share a value, such as a device or a picked item."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pickrank.data.columns import Indices
from pickrank.data.keys import ListKeys, is_among
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.errors import InputError, quote, suggest
from pickrank.evaluation.list_table import Table
from pickrank.evaluation.ranking_metrics import NDCG
from pickrank.model.model import Model
from pickrank.schema.results import SliceRow
from pickrank.signals.counts import Counts

# What lists can be sliced by beside their features. A feature of such a name goes first.
ITEM, QUERY, USER, NEW_ITEM = BUILT_IN = "item", "query", "user", "new_item"
_OTHER_NAMES_OF_ITEM = ("chosen", "pick", "picked", "id", "category")
_MISSING, _REST = "(missing)", "(all others)"
_MOST_VALUES = 200
# A number with more values than this is cut into quarters.
_MOST_NUMBERS = 8


def built_in(name: str) -> str | None:
    return ITEM if name in _OTHER_NAMES_OF_ITEM else name if name in BUILT_IN else None


def feature_names(lists: Lists) -> set[str]:
    return {*lists.query_features.names, *lists.candidate_features.names}


def check_names(by: Sequence[str], shards: Iterable[Lists]) -> None:
    """Raises an InputError if the lists cannot be sliced by a name, before any is ranked."""
    wanted = [name for name in by if not built_in(name)]
    if not wanted:
        return
    seen: set[str] = set()
    for lists in shards:
        seen |= feature_names(lists)
        if seen.issuperset(wanted):
            return
    missing = next(name for name in wanted if name not in seen)
    hint = suggest(missing, [*BUILT_IN, *sorted(seen)[:50]])
    raise InputError(f"--by {quote(missing)}: the data has no such feature; {hint}")


def first_picks(lists: EmbeddedLists) -> Indices:
    """Returns the (L,) index of each list's first pick."""
    picks = np.flatnonzero(lists.picked)
    return picks[picks.searchsorted(lists.starts)]


def item_names(lists: EmbeddedLists, members: Indices) -> list[str]:
    """Names candidates by their ids, or by their texts where the ids are only positions."""
    texts = lists.items.texts[lists.item_of[members]]
    # A server logs a list in the order of its reply, which shuffles the request's positions.
    may_be_position = (~lists.has_own_ids | lists.has_propensities)[lists.list_of[members]]
    return [
        text if text and may_be and id_.isdecimal() else id_
        for id_, text, may_be in zip(lists.ids[members], texts, may_be_position, strict=True)
    ]


def feature_values(lists: EmbeddedLists, name: str) -> list[Any]:
    """Returns each list's value of a feature: its query's, or else that of its first pick."""
    return lists.candidate_features[first_picks(lists)].overlaid(lists.query_features).values(name)


def built_in_values(model: Model, lists: EmbeddedLists, name: str) -> list[Any]:
    """Returns each list's value, which is None where the model or the data cannot tell."""
    if name == ITEM:
        return item_names(lists, first_picks(lists))
    if name == QUERY and len(model.ledger.queries):
        is_seen = is_among(ListKeys.of([lists]).queries, model.ledger.queries)
        seen = np.where(is_seen, "seen in training", "unseen").tolist()
        return [each if has else None for each, has in zip(seen, lists.has_query, strict=True)]
    if name == USER:
        return [
            "known" if has_history else "new" if group else None
            for has_history, group in zip(lists.has_history, lists.groups, strict=True)
        ]
    if name == NEW_ITEM and (counts := model.manifest.signal(Counts)):
        is_known = counts.items.rows(lists, counts.uses_ids)[first_picks(lists)] >= 0
        return np.where(is_known, "known", "new").tolist()  # type: ignore[no-any-return]
    return [None] * len(lists)


def slice_rows(values: Sequence[Any], picks: Table) -> list[SliceRow]:
    """Returns a row for each value, the commonest first. A list counts under each of its tags."""
    labels, is_ordered = _labelled(values)
    rows_of = defaultdict(list)
    for row, own in enumerate(labels):
        for label in own:
            rows_of[label].append(row)
    order = sorted(rows_of, key=lambda label: (-len(rows_of[label]), label))
    if is_ordered:
        order.sort(key=lambda label: np.inf if label == _MISSING else values[rows_of[label][0]])
    slices = [(label, rows_of[label]) for label in order[:_MOST_VALUES]]
    if rest := {row for label in order[_MOST_VALUES:] for row in rows_of[label]}:
        slices.append((_REST, sorted(rest)))
    return [_measured(label, picks.where(np.array(rows))) for label, rows in slices]


def _labelled(values: Sequence[Any]) -> tuple[list[list[str]], bool]:
    """Returns each list's labels, and whether the values are all numbers."""
    present = [value for value in values if value is not None]
    are_numbers = bool(present) and all(type(value) in (int, float) for value in present)
    if are_numbers and len(set(present)) > _MOST_NUMBERS:
        edges = np.unique(np.quantile(present, np.linspace(0, 1, 5), method="lower"))

        def quarter(value: float) -> str:
            upper = max(int(edges.searchsorted(value)), 1)
            return f"{'over ' if upper > 1 else ''}{edges[upper - 1]:g} to {edges[upper]:g}"

        return [[_MISSING if value is None else quarter(value)] for value in values], True

    tags = (value if isinstance(value, tuple) else [value] for value in values)
    labels = ({_label(tag) for tag in own if tag is not None} for own in tags)
    return [list(own) or [_MISSING] for own in labels], are_numbers


def _label(value: Any) -> str:
    if type(value) is bool:
        return str(value).lower()
    return f"{value:g}" if type(value) is float else str(value)


def _measured(label: str, picks: Table) -> SliceRow:
    return SliceRow(
        value=label,
        lists=len(picks),
        model=picks.ranking("model"),
        base=picks.ranking("base"),
        shown=picks.ranking("shown"),
        interval=picks.interval(picks[f"model/{NDCG}"]) if len(picks) > 1 else None,
    )
