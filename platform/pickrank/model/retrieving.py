"""The step between embedding and the signals that gives a model's lists their candidates."""

from collections.abc import Callable

import numpy as np

from pickrank.data.columns import objects
from pickrank.data.contents import Contents
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.data.whole_catalogue import to_retrieve
from pickrank.retrieval.retriever import Retriever

# The log-odds that a cosine of 1 adds, where the heads have never seen a query.
_QUERY_WEIGHT = 30


def with_candidates(
    lists: Lists,
    embed: Callable[[Lists], EmbeddedLists],
    retriever: Retriever,
    reads_queries: bool,
    at_least: int = 0,
) -> EmbeddedLists:
    """Embeds the lists, and retrieves for those of the whole catalogue, whatever they held."""
    is_whole = lists.is_whole_catalogue
    found = retriever.lists(embed(to_retrieve(lists.where(is_whole))), at_least)
    if not (reads_queries or found.queries.is_empty.all()):
        has_content = ~found.queries.is_empty[found.query_of[found.list_of]]
        boosts = _QUERY_WEIGHT * found.cosines.numpy() * has_content
        blank = Contents.from_columns(texts=objects([""] * len(found.queries)))
        blank = blank.with_columns(features=found.queries.features)
        found = embed(Lists.of(found, queries=blank).with_columns(boosts=boosts))
    if is_whole.all():
        return found
    joined = EmbeddedLists.joined([embed(lists.where(~is_whole)), found])
    return joined[np.argsort(is_whole, kind="stable").argsort()]
