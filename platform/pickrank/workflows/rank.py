"""One reply for each list of a file."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from pickrank.data.dataset import Dataset
from pickrank.data.lists import Lists
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.pretrained import Pretrained
from pickrank.ingest.options import Data, Reading
from pickrank.model.answering import check_options, make_reply, notes_on, rank_within_limits
from pickrank.model.model import Model
from pickrank.schema.replies import ModelIdentity
from pickrank.schema.requests import RankOptions
from pickrank.settings import Limits
from pickrank.stored.bundle import BundleFiles, bundle_files, read_bundle
from pickrank.system.storage import scratch_folder
from pickrank.system.threads import limited_threads
from pickrank.workflows.inputs import check_gpu, model_for_files, read_dataset

_LISTS_PER_TASK = 1024


def rank_lines(
    model: str,
    data: Data,
    reading: Reading,
    options: RankOptions,
    workers: int = 0,
    gpu: bool = False,
) -> Iterator[str]:
    """Gives the replies as JSON Lines in input order. With `workers`, Ray Data does the ranking."""
    check_gpu(gpu)
    loaded, limits = model_for_files(model), Limits.from_environment()
    check_options(loaded, options, limits, longest_list=1)
    with limited_threads(), scratch_folder() as spill:
        tasks = _in_tasks(read_dataset(data, reading, spill, "rank", loaded))
        if not workers:
            yield from ("".join(_lines(loaded, options, limits, lists)) for lists in tasks)
            return
        from pickrank.cluster.arrow_batches import lists_to_arrow
        from pickrank.cluster.pool import map_on_pool

        start = partial(_start_worker, bundle_files(loaded), loaded.identity, options, limits)
        for replies in map_on_pool(start, map(lists_to_arrow, tasks), workers, gpu):
            yield "".join(replies["line"].to_pylist())


def _in_tasks(dataset: Dataset) -> Iterator[Lists]:
    for lists in dataset:
        for start in range(0, len(lists), _LISTS_PER_TASK):
            yield lists[np.arange(start, min(start + _LISTS_PER_TASK, len(lists)))]


def _start_worker(
    files: BundleFiles, identity: ModelIdentity, options: RankOptions, limits: Limits, device: str
) -> Callable[[pa.Table], pa.Table]:
    from pickrank.cluster.arrow_batches import lists_from_arrow

    stored = read_bundle(files.__getitem__, identity.name)
    model = replace(stored, identity=identity, embedder=Embedder(models=Pretrained(device)))
    return lambda table: pa.table({"line": _lines(model, options, limits, lists_from_arrow(table))})


def _lines(model: Model, options: RankOptions, limits: Limits, lists: Lists) -> list[str]:
    ranking = rank_within_limits(model, model.embed(lists), options, limits)
    lines, has_notes = [], bool(notes_on(model, lists))
    for row, query_id in enumerate(lists.query_ids):
        notes = notes_on(model, lists[np.array([row])]) if has_notes else []
        reply = make_reply(model, lists, ranking, options, row, notes)
        lines.append(json.dumps({"query_id": query_id} | reply.model_dump()) + "\n")
    return lines
