"""One reply for each list of a file."""

import json
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from pickrank.data.dataset import Corpus
from pickrank.data.embedding import Embedder
from pickrank.data.lists import Lists
from pickrank.data.readers.options import Data, Reading
from pickrank.encoders.pretrained import Pretrained
from pickrank.model.bundle import Bundle
from pickrank.model.model import Responder
from pickrank.schema.requests import RankOptions
from pickrank.system.storage import scratch_folder
from pickrank.workflows.inputs import load_model, read_corpus

_LISTS_PER_TASK = 1024


def rank_lines(
    model: str,
    data: Data,
    reading: Reading,
    options: RankOptions,
    workers: int = 0,
    gpu: bool = False,
) -> Iterator[str]:
    """JSON Lines in input order. With `workers`, a Ray Data actor pool does the ranking."""
    responder = load_model(model)
    responder.check(options)
    with scratch_folder() as spill:
        tasks = _in_tasks(read_corpus(data, reading, spill, responder))
        if not workers:
            yield from (_lines(responder, options, lists) for lists in tasks)
            return
        from pickrank.cluster.pool import map_on_pool

        start = partial(
            _start_responder, responder.bundle.files(), responder.name, responder.version, options
        )
        yield from map_on_pool(start, tasks, workers, gpu)


def _in_tasks(corpus: Corpus) -> Iterator[Lists]:
    for lists in corpus:
        for start in range(0, len(lists), _LISTS_PER_TASK):
            yield lists[np.arange(start, min(start + _LISTS_PER_TASK, len(lists)))]


def _start_responder(
    files: dict[str, bytes], name: str, version: str, options: RankOptions, device: str
) -> Callable[[Lists], str]:
    embedder = Embedder(models=Pretrained(device))
    return partial(
        _lines, Responder(Bundle.read(files.__getitem__, name), name, version, embedder), options
    )


def _lines(responder: Responder, options: RankOptions, lists: Lists) -> str:
    answers = responder.answer_each(responder.scorer.prepare(lists), options)
    return "".join(
        json.dumps({"query_id": query_id} | answer.reply.model_dump()) + "\n"
        for query_id, answer in zip(lists.query_ids, answers, strict=True)
    )
