"""Lists whose candidates are the whole catalogue, such as the rows of a `text,category` file.

While data is read, such a list is held in short form: its picks, and then one candidate that stands
for all the other items. So reading takes no time or memory for each pair of a row and an item.
Once the catalogue is known, the list is written out, which gives it every item as a candidate.
From a large catalogue, or for interactions, it stays short until a model retrieves for it.
"""

import math
from collections.abc import Iterator

import numpy as np

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import objects
from pickrank.data.contents import Contents
from pickrank.data.embedding import for_encoder
from pickrank.data.lists import LIST_COLUMNS, RETRIEVED, WHOLE, EmbeddedLists, Lists
from pickrank.data.packing import SHARD_CANDIDATES
from pickrank.errors import InputError
from pickrank.schema.parsing import at

USUAL_RETRIEVED = 200


def to_rank_whole(catalogue: Catalogue | None, place: str = "") -> Catalogue:
    """Returns the current items, and raises an InputError if there are none."""
    if not catalogue:
        cure = "give them, or train with --catalogue"
        raise InputError(
            at(place, f"there are no `candidates`, and there is no catalogue to rank; {cure}")
        )
    return catalogue.current


def to_retrieve(lists: Lists) -> Lists:
    """Returns the lists, with those of the whole catalogue in short form and marked for retrieval.

    Their picks are then only ids, so that nothing is encoded for them.
    """
    is_whole = lists.is_whole_catalogue[lists.list_of]
    is_other = ~(lists.labels > 0)
    is_first_other = is_other & (
        is_other.cumsum() - (is_other.cumsum() - is_other)[lists.starts][lists.list_of] == 1
    )
    short = lists.with_only(np.flatnonzero(~is_whole | ~is_other | is_first_other))
    blank = Contents.from_columns(texts=objects([""]))
    is_whole = short.is_whole_catalogue
    item_of = np.where(is_whole[short.list_of], len(short.items), short.item_of)
    short = Lists.of(short, items=Contents.joined([short.items, blank]), item_of=item_of)
    marks = np.where(is_whole, RETRIEVED, 0).astype(np.float32)
    return short.with_columns(whole_catalogue=marks)[np.arange(len(short))]


def in_retrieved_shards(lists: Lists) -> Iterator[Lists]:
    """Cuts lists into shards that will still fit in memory once retrieval has written them out."""
    count = math.ceil(lists.is_retrieved.sum() * USUAL_RETRIEVED / SHARD_CANDIDATES)
    if count <= 1:
        return iter([lists])
    return map(lists.__getitem__, np.array_split(np.arange(len(lists)), count))


def written_out(lists: Lists, catalogue: Catalogue) -> Lists:
    """Returns the lists, in their order, with the catalogue's items in those that are of it.

    A pick that the catalogue lacks is dropped.
    """
    is_whole = lists.whole_catalogue == WHOLE
    if not is_whole.any():
        return lists
    lists = for_encoder(lists, catalogue.encoder)
    whole = _with_every_item(lists.where(is_whole), catalogue.current)
    if is_whole.all():
        return whole
    joined = Lists.joined([lists.where(~is_whole), whole])
    rows_in_joined = np.argsort(is_whole, kind="stable")
    return joined[rows_in_joined.argsort()]


def written_out_in_shards(lists: Lists, catalogue: Catalogue, mixed: bool) -> Iterator[Lists]:
    """Writes the lists out as shards that each fit in memory.

    With `mixed`, the lists are dealt to the shards in turn, so that each has every category.
    """
    lengths = np.where(lists.is_whole_catalogue, len(catalogue), lists.lengths)
    count = min(len(lists), math.ceil(lengths.sum() / SHARD_CANDIDATES))
    rows = np.arange(len(lists))
    parts = [rows[first::count] for first in range(count)] if mixed else np.array_split(rows, count)
    for part in parts:
        yield written_out(lists[part], catalogue)


def catalogue_as_list(embedded: Catalogue) -> EmbeddedLists:
    """Returns one list of all the items, for code that describes candidates. Its query is any."""
    first, size = np.array([0]), len(embedded.ids)
    return EmbeddedLists(
        queries=embedded.contents[first],
        items=embedded.contents,
        query_of=first,
        item_of=np.arange(size),
        lengths=np.array([size]),
        columns={"ids": embedded.ids, "whole_catalogue": np.ones(1, np.float32)},
    )


def _with_every_item(short: Lists, catalogue: Catalogue) -> Lists:
    count, size = len(short), len(catalogue)
    # An item that was not picked has the label 0, or NaN in a request.
    labels = np.repeat(np.where(np.isnan(short.labels[short.starts]), np.nan, 0), size)
    for pick in np.flatnonzero(short.labels > 0):
        if (row := catalogue.row_of.get(short.ids[pick])) is not None:
            labels[short.list_of[pick] * size + row] = 1
    columns = {c.name: short.columns[c.name] for c in LIST_COLUMNS if c.level == "list"}
    return Lists(
        queries=short.queries,
        items=catalogue.contents,
        query_of=short.query_of,
        item_of=np.tile(np.arange(size), count),
        lengths=np.full(count, size),
        columns=columns
        | {"ids": np.tile(catalogue.ids, count), "labels": labels.astype(np.float32)},
        encoder=catalogue.encoder or short.encoder,
    )
