"""One reply for each list of a file."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np

from pickrank.data.columns import objects
from pickrank.data.dataset import Dataset
from pickrank.data.lists import Lists
from pickrank.data.mapping import map_parts
from pickrank.ingest.options import Data, Reading
from pickrank.model.answering import check_options, make_reply, notes_on, rank_within_limits
from pickrank.model.model import Model
from pickrank.retrieval.narrowing import wishes_of
from pickrank.schema.requests import RankOptions
from pickrank.schema.wishes import Narrowing, Wishes
from pickrank.settings import Limits
from pickrank.system.storage import scratch_folder
from pickrank.system.threads import limited_threads
from pickrank.workflows.inputs import check_gpu, model_for_files, read_dataset
from pickrank.workflows.machines import Machines

_LISTS_PER_TASK = 1024


def rank_lines(
    model: str,
    data: Data,
    reading: Reading,
    options: RankOptions,
    workers: int = 0,
    gpu: bool = False,
    narrowing: Narrowing | None = None,
) -> Iterator[str]:
    """Gives the replies as JSON Lines in input order. With `workers`, Ray Data does the ranking."""
    check_gpu(gpu)
    loaded, limits = model_for_files(model), Limits.from_environment()
    check_options(loaded, options, limits, longest_list=1)
    with limited_threads(), scratch_folder() as spill, ExitStack() as stack:
        tasks = _in_tasks(read_dataset(data, reading, spill, "rank", loaded))
        if narrowing and (narrowing.exclude or narrowing.filter):
            tasks = map(partial(_narrowed, narrowing), tasks)
        Machines(workers, gpu, not workers, stack).take_maps()
        yield from map_parts(partial(_lines, loaded, options, limits), tasks, runs_models=True)


def _in_tasks(dataset: Dataset) -> Iterator[Lists]:
    for lists in dataset:
        for start in range(0, len(lists), _LISTS_PER_TASK):
            yield lists[np.arange(start, min(start + _LISTS_PER_TASK, len(lists)))]


def _narrowed(narrowing: Narrowing, lists: Lists) -> Lists:
    """Adds the command's own `exclude` and `filter` to each list's."""

    def joined(own: Wishes) -> str:
        exclude = [*(narrowing.exclude or ()), *(own.exclude or ())]
        both = {"exclude": exclude, "filter": (narrowing.filter or {}) | (own.filter or {})}
        return own.model_copy(update=both).model_dump_json()

    return lists.with_columns(wishes=objects(map(joined, wishes_of(lists))))


def _lines(model: Model, options: RankOptions, limits: Limits, lists: Lists) -> str:
    embedded = model.embed(lists, options.top_n)
    ranking = rank_within_limits(model, embedded, options, limits)
    lines, has_notes = [], bool(notes_on(model, lists))
    for row, query_id in enumerate(lists.query_ids):
        notes = notes_on(model, lists[np.array([row])]) if has_notes else []
        reply = make_reply(model, embedded, ranking, options, row, notes)
        lines.append(json.dumps({"query_id": query_id} | reply.model_dump()) + "\n")
    return "".join(lines)
