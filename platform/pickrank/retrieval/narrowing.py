"""Applying a request's `exclude` and `filter`, and finding the item that it wants others like."""

import unicodedata
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic_core import from_json

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Marks, Objects, is_none
from pickrank.data.contents import Contents
from pickrank.data.item_lists import HISTORIES, entry_json, history_json
from pickrank.data.lists import AnyLists, Lists
from pickrank.data.typed_features import Features
from pickrank.errors import InputError, quote, suggest
from pickrank.schema.features import tags_of
from pickrank.schema.parsing import at, parse
from pickrank.schema.wishes import Condition, Range, Wishes

NO_WISHES = Wishes()


def wishes_of(lists: Lists) -> list[Wishes]:
    rows = zip(lists.wishes, lists.places, strict=True)
    return [parse(Wishes, from_json(own), place) if own else NO_WISHES for own, place in rows]


def matching(
    conditions: Mapping[str, Condition], ids: Objects, features: Features, known: Collection[str]
) -> Marks:
    """Marks the items that meet every condition. One that lacks the feature does not.

    `known` names features that exist though these items lack them.
    """
    marks = np.ones(len(ids), bool)
    for name, condition in conditions.items():
        given = Features(len(ids), {name: ids}) if name == "id" else features
        if name not in given.columns and name not in known:
            cure = suggest(name, sorted({"id", *features.columns, *known}))
            raise InputError(f"filter: no item has the feature {quote(name)}; {cure}")
        if isinstance(condition, Range):
            numbers = given.numbers(name)
            if np.isnan(numbers).all() and given.is_present(name).any():
                raise InputError(f"filter: {quote(name)} is no number, so it takes no range")
            marks &= numbers >= (-np.inf if condition.min is None else condition.min)
            marks &= numbers <= (np.inf if condition.max is None else condition.max)
        elif name == "id":
            wanted = set(map(_as_text, condition))
            marks &= np.fromiter(map(wanted.__contains__, ids), bool, len(ids))
        elif given.is_numeric(name):
            marks &= np.isin(given.numbers(name), [_number(name, each) for each in condition])
        else:
            wanted, (values, row_of) = set(map(_folded, condition)), given.distinct(name)
            owns = (map(_folded, tags_of(value)) for value in values)
            marks &= np.array([not wanted.isdisjoint(own) for own in owns], bool)[row_of]
    return marks


def with_unwanted_withheld(lists: AnyLists, known: Collection[str]) -> AnyLists:
    """Withholds the candidates that their own request rules out."""
    withheld = lists.withheld.copy()
    for row, wishes in enumerate(wishes_of(lists)):
        if wishes.narrows and not lists.is_retrieved[row]:
            own = slice(lists.starts[row], lists.starts[row] + lists.lengths[row])
            ids, banned = lists.ids[own], {*(wishes.exclude or ()), wishes.like}
            is_kept = matching(wishes.filter or {}, ids, lists.candidate_features[own], known)
            withheld[own] = ~is_kept | np.array([id_ in banned for id_ in ids])
    return lists.with_columns(withheld=withheld)


def with_liked_items(lists: Lists, catalogue: Catalogue | None) -> Lists:
    """Makes an item that a request names its query, and the newest pick of its history."""
    liked = {row: own.like for row, own in enumerate(wishes_of(lists)) if own.like is not None}
    if not liked:
        return lists
    histories = HISTORIES.to_json(lists.histories)
    for row, id_ in liked.items():
        if not catalogue or id_ not in catalogue.row_of:
            why = f"query: the id {quote(id_)} is not in the catalogue; give a text instead"
            raise InputError(at(lists.places[row], why))
        earlier = filter(None, [(histories[row] or "[]")[1:-1]])
        histories[row] = history_json([*earlier, entry_json(id_, None)])
    assert catalogue
    items = catalogue.contents[np.array([catalogue.row_of[id_] for id_ in liked.values()])]
    # A text is encoded anew, as an encoder may read queries in another way.
    has_input = ~is_none(items.inputs) & ~items.is_empty
    vectors = np.where(has_input, np.array(None), items.embeddings)
    queries = Contents.from_columns(texts=items.texts, images=items.images, embeddings=vectors)
    query_of = lists.query_of.copy()
    query_of[list(liked)] = len(lists.queries) + np.arange(len(liked))
    changed = Lists.of(lists, queries=Contents.joined([lists.queries, queries]), query_of=query_of)
    return changed.with_columns(histories=HISTORIES.from_json(histories))[np.arange(len(lists))]


def _as_text(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _folded(value: Any) -> str:
    text = unicodedata.normalize("NFC", _as_text(value)).strip().casefold()
    return {"yes": "true", "no": "false"}.get(text, text)


def _number(name: str, value: Any) -> float:
    with suppress(ValueError, OverflowError):
        return float(value)
    raise InputError(f"filter: {quote(name)} is a number, and {quote(value)} is none")
