"""Maps work that needs a loaded model over a pool of Ray Data actors."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain
from typing import Any

import pyarrow as pa
import ray
import ray.data
import torch

from pickrank.cluster.arrow_batches import applied, results_of
from pickrank.cluster.capacity import check_capacity, cpus_per_worker
from pickrank.cluster.connect import is_embedded, ray_session
from pickrank.errors import PickrankError, first_line
from pickrank.system.devices import device_for

# Takes a device, "cpu" or "cuda", and returns what a worker does with each table.
Start = Callable[[str], Callable[[pa.Table], pa.Table]]

# This much waits in the object store at a time. Each window starts the actors anew.
WINDOW_BYTES = 2**32

# For `max_restarts`, which has no named parameter yet.
warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated", module=__name__)


def map_on_pool(
    start: Start, tasks: Iterable[pa.Table], workers: int, gpu: bool
) -> Iterator[pa.Table]:
    """Runs the tasks on a pool of `workers` actors, and yields the results in order.

    Each actor calls `start` once. With no task, Ray is not started.
    """
    tasks = iter(tasks)
    first = next(tasks, None)
    if first is None:
        return
    with ray_session():
        check_capacity(workers, gpu)
        threads = cpus_per_worker(workers)
        waiting = chain([first], tasks)
        while blocks := _put_window(waiting):
            dataset = ray.data.from_arrow_refs(blocks).map_batches(
                _Actor,
                fn_constructor_args=(start, "cuda" if gpu else "cpu", threads),
                compute=ray.data.ActorPoolStrategy(size=workers),
                batch_size=None,
                batch_format="pyarrow",
                num_cpus=threads,
                num_gpus=int(gpu),
                # Restarts are for lost nodes, and Ray warns of them on the terminal.
                max_restarts=0 if is_embedded() else -1,
            )
            try:
                yield from results_of(dataset)
            except ray.exceptions.RayError as error:
                cause = first_line(getattr(error, "cause", error))
                raise PickrankError(f"a worker failed: {cause}") from error
            del blocks, dataset


def _put_window(blocks: Iterator[pa.Table]) -> list[Any]:
    """Puts the next `WINDOW_BYTES` or so of blocks in Ray's object store. Returns references."""
    references = []
    size = 0
    while size < WINDOW_BYTES:
        block = next(blocks, None)
        if block is None:
            break
        references.append(ray.put(block))
        size += block.nbytes
    return references


class _Actor:
    """One worker of the pool, which sets itself up once and is then called on each block."""

    def __init__(self, start: Start, device: str, threads: int) -> None:
        torch.set_num_threads(threads)
        # On the first block, so that an error reaches the user as it is.
        self._started = cache(lambda: start(device_for(device == "cuda").type))

    def __call__(self, block: pa.Table) -> pa.Table:
        return applied(lambda table: self._started()(table), block)
