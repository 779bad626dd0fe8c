"""Packing lists: each distinct query and item is held once, and the catalogue fills bare ids."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Indices, Marks, Objects, distinct_rows, is_none, objects
from pickrank.data.contents import Contents
from pickrank.data.feature_vectors import FEATURE_DIM
from pickrank.data.lists import LIST_COLUMNS, Lists
from pickrank.errors import InputError, quote
from pickrank.schema.parsing import at
from pickrank.schema.records import Candidate, IdsAlone, Record, ShownList
from pickrank.settings import Limits

# What a shard holds at most. One shard at a time is in memory.
SHARD_LISTS = 32_768
SHARD_CANDIDATES = 500_000
SHARD_BYTES = 2**27
_ASSUMED_DIM = 512
UNLISTED = -1
# The columns to which a list gives values, even if its candidates are only ids, and the others.
_OF_ANY_LIST = [c for c in LIST_COLUMNS if c.read or (c.field and c.level == "list")]
_OF_CANDIDATES = [c for c in LIST_COLUMNS if c.field and c not in _OF_ANY_LIST]


def packed(
    queries: Contents,
    shown: Contents,
    lengths: Indices,
    columns: Mapping[str, Any],
    catalogue: Catalogue | None,
) -> Lists:
    """Returns lists, given the contents of their L queries and their C candidates.

    A candidate with no content has None in every column. It then is the catalogue's item of its
    id, or else an item of its own features alone.
    """
    rows, is_bare = catalogue_rows(columns[Lists.ids.name], catalogue), has_no_content(shown)
    keys = [shown.texts, shown.images, shown.embeddings, *([rows] if catalogue else [])]
    if (by_features := is_bare & (rows == UNLISTED)).any():
        keys.append(shown.features.hashes() * by_features)
    firsts, item_of = distinct_rows(*keys)
    items, rows, is_bare = shown[firsts], rows[firsts], is_bare[firsts]
    # A candidate's own features stay out, so that an item whose price changes is still held once.
    items = items.with_columns(
        texts=np.where(is_bare, "", items.texts), features=items.features.only(by_features[firsts])
    )
    encoder = None
    if catalogue and (is_listed := rows != UNLISTED).any():
        listed, is_taken = catalogue.contents[rows], is_listed & is_bare
        items = items.with_columns(
            **{
                column.name: np.where(is_taken, *(c.columns[column.name] for c in (listed, items)))
                for column in Contents.declared
                if column is not Contents.features
            },
            features=items.features.overlaid(listed.features.only(is_listed)),
        )
        encoder = catalogue.encoder if is_taken.any() else None
    queries, query_of = queries.distinct()
    columns = {**columns, Lists.features.name: shown.features}
    return Lists(queries, items, query_of, item_of, lengths, columns, encoder)


def catalogue_rows(ids: Objects, catalogue: Catalogue | None) -> Indices:
    """Returns each id's row in the catalogue, or `UNLISTED`."""
    if not catalogue:
        return np.full(len(ids), UNLISTED)
    found = map(catalogue.row_of.get, ids.tolist(), repeat(UNLISTED))
    return np.fromiter(found, np.int64, len(ids))


def with_listed_features(lists: Lists, catalogue: Catalogue | None) -> Lists:
    """Gives the candidates those of the catalogue's features that they lack."""
    if not (catalogue and catalogue.contents.features.columns):
        return lists
    rows = catalogue_rows(lists.ids, catalogue)
    listed = catalogue.contents.features[rows].only(rows != UNLISTED)
    return lists.with_columns(features=listed.overlaid(lists.features))


def has_no_content(contents: Contents) -> Marks:
    return is_none(contents.texts) & is_none(contents.images) & is_none(contents.embeddings)


def one_list(record: ShownList, limits: Limits, dim: int, catalogue: Catalogue | None) -> Lists:
    """Returns a request or a record as lists. `dim` is the vectors' length that the model takes.

    A list of the whole catalogue comes in short form; see `whole_catalogue.py`.
    """
    shown = _short_form(record) if record.is_whole_catalogue else record
    candidates, queries = shown.candidates, Contents.of([record.query])
    limits.check("candidates", len(candidates), "candidates")
    check_dim("query", record.query.embedding, dim)
    columns = {c.name: c.of(record if c.level == "list" else shown) for c in _OF_ANY_LIST}
    lengths = np.array([len(candidates)])
    if catalogue and isinstance(candidates, IdsAlone):  # The fastest kind of request.
        with suppress(KeyError):
            items = catalogue.contents[np.array([catalogue.row_of[id_] for id_ in shown.ids])]
            query_of, item_of = np.zeros(1, np.int64), np.arange(len(items))
            return Lists(queries, items, query_of, item_of, lengths, columns, catalogue.encoder)

    limits.check("features", len(set().union(*(c.features or () for c in candidates))), "features")
    known = catalogue.row_of if catalogue else {}
    for index, candidate in enumerate(candidates):
        check_dim(f"candidates[{index}]", candidate.embedding, dim)
        if candidate.is_bare and candidate.features is None and candidate.id not in known:
            raise InputError(f"candidates[{index}]: {unknown_id(str(candidate.id), catalogue)}")
    columns |= {column.name: column.of(shown) for column in _OF_CANDIDATES}
    given = {
        column.name: objects(getattr(candidate, str(column.field)) for candidate in candidates)
        for column in (Contents.texts, Contents.images, Contents.embeddings)
    }
    contents = Contents.from_columns(**given, features=columns[Lists.features.name])
    # A position is no id, even if the catalogue has an item of that name.
    ids = objects(candidate.id for candidate in candidates)
    lists = packed(queries, contents, lengths, columns | {Lists.ids.name: ids}, catalogue)
    return lists.with_columns(ids=columns[Lists.ids.name])


def check_dim(name: str, vector: bytes | None, dim: int, source: str = "the model takes") -> None:
    if vector and (length := len(vector) // 4) != dim:
        problem = at(f"{name}.embedding" if name else "embedding", f"has {length} numbers")
        raise InputError(f"{problem}, but {source} {dim}; all vectors must have one length")


def unknown_id(id_: str, catalogue: Catalogue | None) -> str:
    """Says why a candidate that is only an id cannot be ranked."""
    cause = f"the id {quote(id_)} is not in the catalogue; add it there"
    if not catalogue:
        cause = "has only an id, and there is no catalogue; train with --catalogue"
    return f"{cause}, or give its `text`, `image`, `embedding` or `features`"


def _short_form(record: ShownList) -> ShownList:
    """Returns a list of the record's picks, and then one candidate for all the other items."""
    picks = list(dict.fromkeys(record.chosen or ())) if isinstance(record, Record) else []
    candidates = [Candidate.model_construct(id=id_, text=id_) for id_ in [*picks, ""]]
    return type(record).model_construct(query=record.query, candidates=candidates, chosen=picks)


def merged(shards: Iterable[Lists]) -> Iterator[Lists]:
    """Joins neighbours while they fit in one shard, since training mixes lists only within one."""
    held: list[Lists] = []
    load, kinds = np.zeros(4), set[Any]()
    for lists in shards:
        # Vectors of two encoders, or of two lengths, cannot share a shard.
        own = {("encoder", lists.encoder), ("dim", lists.dim or None)}
        own = {kind for kind in own if kind[1]}
        is_other = len(kinds | own) > len(dict(kinds | own))
        if held and (is_other or (load + _load(lists) >= 1).any()):
            yield Lists.joined(held)
            held, load, kinds = [], np.zeros(4), set()
        held.append(lists)
        load, kinds = load + _load(lists), kinds | own
    if held:
        yield Lists.joined(held)


def in_shards(lists: Lists) -> Iterator[Lists]:
    """Cuts lists into as many equal shards as their distinct vectors and texts need."""
    count = min(math.ceil(_load(lists)[2:].max()), len(lists))
    if count <= 1:
        return iter([lists])
    return map(lists.__getitem__, np.array_split(np.arange(len(lists)), count))


def _load(lists: Lists) -> NDArray[np.float64]:
    """Returns the shares of a shard that its lists, candidates, vectors and texts take."""
    sides = lists.queries, lists.items
    is_encoded = any(side.needs_encoder for side in sides)
    vector_bytes = (
        4 * (lists.dim or (_ASSUMED_DIM if is_encoded else FEATURE_DIM)) * sum(map(len, sides))
    )
    sizes = len(lists), len(lists.ids), vector_bytes, sum(side.inline_bytes for side in sides)
    return np.divide(sizes, (SHARD_LISTS, SHARD_CANDIDATES, SHARD_BYTES, SHARD_BYTES))
