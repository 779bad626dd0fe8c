"""One reply for each list of a file."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from pickrank.data.dataset import Dataset
from pickrank.data.lists import Lists
from pickrank.data.readers.options import Data, Reading
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.pretrained import Pretrained
from pickrank.model.answering import check_options, make_reply, rank_within_limits
from pickrank.model.bundle import BundleFiles, bundle_files, read_bundle
from pickrank.model.model import Model
from pickrank.schema.replies import ModelIdentity
from pickrank.schema.requests import RankOptions
from pickrank.settings import Limits
from pickrank.system.storage import scratch_folder
from pickrank.system.threads import limited_threads
from pickrank.workflows.inputs import model_for_files, read_dataset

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
    loaded, limits = model_for_files(model), Limits.from_environment()
    check_options(loaded, options, limits, longest_list=1)
    with limited_threads(), scratch_folder() as spill:
        tasks = _in_tasks(read_dataset(data, reading, spill, "rank", loaded))
        if not workers:
            yield from (_lines(loaded, options, limits, lists) for lists in tasks)
            return
        from pickrank.cluster.pool import map_on_pool

        start = partial(_start_worker, bundle_files(loaded), loaded.identity, options, limits)
        yield from map_on_pool(start, tasks, workers, gpu)


def _in_tasks(dataset: Dataset) -> Iterator[Lists]:
    for lists in dataset:
        for start in range(0, len(lists), _LISTS_PER_TASK):
            yield lists[np.arange(start, min(start + _LISTS_PER_TASK, len(lists)))]


def _start_worker(
    files: BundleFiles, identity: ModelIdentity, options: RankOptions, limits: Limits, device: str
) -> Callable[[Lists], str]:
    stored = read_bundle(files.__getitem__, identity.name)
    model = replace(stored, identity=identity, embedder=Embedder(models=Pretrained(device)))
    return partial(_lines, model, options, limits)


def _lines(model: Model, options: RankOptions, limits: Limits, lists: Lists) -> str:
    ranking = rank_within_limits(model, model.embed(lists), options, limits)
    lines = []
    for row, query_id in enumerate(lists.query_ids):
        reply = make_reply(model, lists, ranking, options, row)
        lines.append(json.dumps({"query_id": query_id} | reply.model_dump()) + "\n")
    return "".join(lines)
