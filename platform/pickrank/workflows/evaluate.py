"""Running a model over a file: its metrics, or its replies."""

from collections.abc import Iterator
from os import PathLike
from typing import Any

from pickrank.data.cache import DiskCache
from pickrank.data.readers import Data, read_lists
from pickrank.evaluation.ranking import judgeable
from pickrank.evaluation.summary import summarise
from pickrank.messages import RankOptions
from pickrank.ranker import Ranker


def evaluate(model: Ranker | str | PathLike[str], data: Data) -> dict[str, Any]:
    """The model's metrics beside its base's: what `pickrank evaluate --json` prints.

    `data` is a path, or records in memory.
    """
    ranker = model if isinstance(model, Ranker) else Ranker.load(model)
    scorer = ranker._scorer
    logged = read_lists(data, scorer.dim)
    summary = summarise(scorer, scorer.prepare(judgeable(logged), DiskCache.at_home()))
    identity = {"name": ranker.name, "version": ranker.version}
    return identity | summary | {"skipped": len(logged) - summary["lists"]}


def rank_file(model: str, data: Data, options: RankOptions) -> Iterator[dict[str, Any]]:
    """One reply for each list, in input order."""
    ranker = Ranker.load(model)
    lists = read_lists(data, ranker._scorer.dim)
    replies = ranker._answer_each(lists, options, DiskCache.at_home())
    for query_id, reply in zip(lists.query_ids, replies, strict=True):
        yield {"query_id": query_id} | reply.model_dump()
