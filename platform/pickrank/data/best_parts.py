"""Judging a long candidate by the part of it that is nearest to its list's query.

The choice is made as lists are embedded. So all that follows sees one vector for each candidate,
and prepared data and the feedback store keep the vector that was used.
"""

import numpy as np

from pickrank.data.columns import is_none
from pickrank.data.lists import EmbeddedLists
from pickrank.system.pacing import expect, paced

_SECONDS_PER_ITEM = 2e-5


def with_best_parts(lists: EmbeddedLists) -> EmbeddedLists:
    """Returns the lists with a row in `items` for each part that is some candidate's best.

    In a list that has no query, an item keeps its own vector, which is the mean of its parts.
    """
    items = lists.items
    if not items.has_parts:
        return lists
    query_of, queries, dim = lists.query_of[lists.list_of], lists.queries.matrix(), lists.dim
    long = np.flatnonzero(~is_none(items.parts)[lists.item_of] & ~lists.queries.is_empty[query_of])
    long = long[lists.item_of[long].argsort(kind="stable")]
    long_items, firsts = np.unique(lists.item_of[long], return_index=True)
    expect(_SECONDS_PER_ITEM * len(long_items))
    part_of = np.full(len(query_of), -1)
    for item, members in paced(zip(long_items, np.split(long, firsts)[1:], strict=True)):
        parts = np.frombuffer(items.parts[item], "<f4").reshape(-1, dim)
        part_of[members] = (queries[query_of[members]] @ parts.T).argmax(axis=1)

    keys = lists.item_of * (part_of.max(initial=0) + 2) + part_of
    _, members, item_of = np.unique(keys, return_index=True, return_inverse=True)
    chosen, size = items[lists.item_of[members]], 4 * dim
    embeddings = chosen.embeddings.copy()
    for row, part in enumerate(part_of[members].tolist()):
        if part >= 0:
            embeddings[row] = chosen.parts[row][part * size : (part + 1) * size]
    return EmbeddedLists.of(lists, items=chosen.with_embeddings(embeddings), item_of=item_of)
