"""`map_shards` on Ray Data, which runs a part again if its worker is lost."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import ray
import ray.data
import torch

from pickrank.cluster.capacity import cpus_per_worker
from pickrank.data.mapping import Result
from pickrank.encoders.pretrained import work_on
from pickrank.errors import PickrankError, first_line
from pickrank.system.devices import device_for

# This much waits in the object store at a time.
WINDOW_BYTES = 2**30


@dataclass(frozen=True)
class RayMap:
    """Maps over `workers` processes. `start` has Ray running, once that is needed."""

    workers: int
    gpu: bool
    start: Callable[[], None]

    def __call__(
        self, work: Callable[..., Result], parts: Iterable[tuple[Any, ...]], runs_models: bool
    ) -> Iterator[Result]:
        parts, gpu = iter(parts), self.gpu and runs_models
        first = list(islice(parts, 2))
        if len(first) < (1 if gpu else 2):
            yield from (work(*part) for part in first)
            return
        self.start()
        threads, waiting = cpus_per_worker(self.workers), map(_as_block, chain(first, parts))
        while blocks := _window(waiting):
            dataset = ray.data.from_blocks(blocks).map_batches(
                partial(_call, _as_block(work), threads, gpu),
                compute=ray.data.TaskPoolStrategy(size=self.workers),
                batch_size=None,
                batch_format="pyarrow",
                num_cpus=threads,
                num_gpus=int(gpu),
            )
            del blocks
            yield from _results(dataset)


def _results(dataset: ray.data.Dataset) -> Iterator[Any]:
    dataset.context.enable_progress_bars = False
    dataset.context.execution_options.preserve_order = True
    try:
        for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
            if isinstance(result := _from_block(block), PickrankError):
                raise result
            yield result
    except ray.exceptions.RayError as error:
        cause = first_line(getattr(error, "cause", error))
        raise PickrankError(f"a worker failed: {cause}") from error


def _call(work: pa.Table, threads: int, gpu: bool, block: pa.Table) -> pa.Table:
    _own_an_object()
    torch.set_num_threads(threads)
    try:
        work_on(device_for(gpu).type)  # Before any model is unpickled.
        return _as_block(_from_block(work)(*_from_block(block)))
    except PickrankError as error:  # Ray would wrap it in a traceback.
        return _as_block(error)


def _window(blocks: Iterator[pa.Table]) -> list[pa.Table]:
    taken, size = [], 0
    for block in blocks:
        taken.append(block)
        if (size := size + block.nbytes) >= WINDOW_BYTES:
            break
    return taken


def _as_block(value: Any) -> pa.Table:
    """These pickles only pass between a job's own processes, as Ray's own do."""
    return pa.table({"value": pa.array([ray.cloudpickle.dumps(value)], pa.large_binary())})


def _from_block(block: Any) -> Any:
    return pickle.loads(block["value"][0].as_buffer())


@cache
def _own_an_object() -> Any:
    """Keeps this process alive. Ray ends an idle one that owns nothing, and torch loads slowly."""
    return ray.put(None)
