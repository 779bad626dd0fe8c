"""Maps work that needs a loaded model over a pool of Ray Data actors."""

import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, TypeVar

import pyarrow as pa
import ray
import ray.data
import torch

from pickrank.cluster.capacity import check_capacity, cpus_per_worker
from pickrank.cluster.connect import is_embedded, ray_session
from pickrank.errors import PickrankError, first_line

Work = TypeVar("Work")
Output = TypeVar("Output")

# This much waits in the object store at a time. Each window starts the actors anew.
WINDOW_BYTES = 2**32

# For `max_restarts`, which has no named parameter yet.
warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated", module=__name__)


def map_on_pool(
    start: Callable[[str], Callable[[Work], Output]], tasks: Iterable[Work], workers: int, gpu: bool
) -> Iterator[Output]:
    """Runs the tasks on a pool of `workers` actors, and yields the results in order.

    Each actor calls `start` once with its device, "cpu" or "cuda", and gives its tasks to the
    function that `start` returns. With no task, Ray is not started.
    """
    tasks = iter(tasks)
    first = next(tasks, None)
    if first is None:
        return
    with ray_session():
        check_capacity(workers, gpu)
        threads = cpus_per_worker(workers)
        waiting = map(packed, chain([first], tasks))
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


def applied(function: Callable[[Any], Any], block: pa.Table) -> pa.Table:
    """Calls the function on the block's value, and returns the result as a block.

    A PickrankError is returned as the result, because Ray would wrap a raised one in a traceback.
    `results_of` raises it again.
    """
    try:
        return packed(function(_unpacked(block)))
    except PickrankError as error:
        return packed(error)


def results_of(dataset: ray.data.Dataset) -> Iterator[Any]:
    """Yields the value of each block in order, and raises one that is a PickrankError."""
    dataset.context.enable_progress_bars = False
    dataset.context.execution_options.preserve_order = True
    for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        result = _unpacked(block)
        if isinstance(result, PickrankError):
            raise result
        yield result


class _Actor:
    """One worker of the pool, which sets itself up once and is then called on each block."""

    def __init__(
        self, start: Callable[[str], Callable[[Any], Any]], device: str, threads: int
    ) -> None:
        torch.set_num_threads(threads)
        self._function = start(device)

    def __call__(self, block: pa.Table) -> pa.Table:
        return applied(self._function, block)


def packed(value: Any) -> pa.Table:
    """Pickles any value into a table of one cell, which Ray Data carries as one block."""
    pickled = pickle.dumps(value, protocol=5)
    return pa.table({"pickled": pa.array([pickled], pa.large_binary())})


def _unpacked(block: pa.Table) -> Any:
    return pickle.loads(block["pickled"][0].as_buffer())
