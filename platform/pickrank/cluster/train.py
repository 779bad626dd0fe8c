"""The training loop on Ray Train workers, fed by Ray Data."""

import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray
import ray.data
import ray.train
import ray.train.torch
import torch
from ray.util.queue import Queue

from pickrank.cluster.connect import is_embedded, ray_session
from pickrank.errors import InputError, PickrankError, TrainingError, first_line
from pickrank.progress import log
from pickrank.training.blocks import Block, Feeds, TrainingData
from pickrank.training.group import Group
from pickrank.training.loop import Report
from pickrank.training.stages import Job, Outcome, run_stages

# A worker keeps its blocks between epochs while they take less than this.
_KEEP_BYTES = 2**30
_MAX_THREADS = 8


@dataclass(frozen=True)
class RayRunner:
    """Runs a job data-parallel on `workers` processes."""

    workers: int
    gpu: bool

    def __call__(self, job: Job, data: TrainingData, report: Report) -> Outcome:
        with ray_session(), _relayed(report) as progress, tempfile.TemporaryDirectory() as storage:
            resources = self._resources()
            context = ray.data.DataContext.get_current()
            context.enable_progress_bars = False
            context.execution_options.preserve_order = True
            trainer = _Trainer(
                _work,  # type: ignore[arg-type]
                train_loop_config={"job": job, "progress": progress, "threads": resources["CPU"]},
                scaling_config=ray.train.ScalingConfig(
                    num_workers=self.workers, use_gpu=self.gpu, resources_per_worker=resources
                ),
                # Ray's own splitting drops rows to even the shards, and differs from run to run.
                datasets=self._datasets(data),
                dataset_config=ray.train.DataConfig(datasets_to_split=[]),
                # A name that was used before would resume that run.
                run_config=ray.train.RunConfig(name=uuid.uuid4().hex, storage_path=storage),
            )
            log.info(f"Starting {self.workers} Ray Train worker{'s' * (self.workers > 1)}")
            try:
                outcome: Outcome = trainer.fit().return_value  # type: ignore[attr-defined]
            except ray.train.TrainingFailedError as error:
                raise _cause(error) from error
            return outcome

    def _resources(self) -> dict[str, float]:
        if not is_embedded():
            return {"CPU": 1}
        there = ray.cluster_resources()
        for kind in ("GPU", "CPU") if self.gpu else ("CPU",):
            if self.workers > (count := int(there.get(kind, 0))):
                raise InputError(
                    f"{self.workers} workers need one {kind} each, and this machine has {count}; "
                    "ask for fewer, or set RAY_ADDRESS to a cluster"
                )
        return {"CPU": min(there["CPU"] // self.workers, _MAX_THREADS)}

    def _datasets(self, data: TrainingData) -> dict[str, Any]:
        """One dataset for each split and worker, with one row for each block."""
        datasets = {}
        for rank in range(self.workers):
            for split, blocks in data.feeds(rank, self.workers)._asdict().items():
                rows = (pa.array([block.to_bytes()], pa.large_binary()) for block in blocks)
                references: list[Any] = [ray.put(pa.table({"block": row})) for row in rows]
                datasets[f"{split}-{rank}"] = ray.data.from_arrow_refs(references)
        return datasets


class _Trainer(ray.train.torch.TorchTrainer):
    def _register_sigint_handler(self, controller: Any) -> None:
        """Ray's handler exits the process without a word. Ctrl-C should unwind like any error."""


class _Feed:
    """A worker's blocks of one split, in the same order in every epoch."""

    def __init__(self, dataset: str) -> None:
        self._shard = ray.train.get_dataset_shard(dataset)
        self._kept: list[Block] | None = None

    def __iter__(self) -> Iterator[Block]:
        if self._kept is not None:
            yield from self._kept
            return
        assert self._shard is not None
        kept: list[Block] = []
        size = 0
        for table in self._shard.iter_batches(batch_size=1, batch_format="pyarrow"):
            packed = table["block"][0].as_py()
            block = Block.from_bytes(packed)
            size += len(packed)
            kept = [*kept, block] if size < _KEEP_BYTES else []
            yield block
        self._kept = kept or None


def _work(config: dict[str, Any]) -> Outcome:
    torch.set_num_threads(int(config["threads"]))
    rank = ray.train.get_context().get_world_rank()
    feeds = Feeds(*(_Feed(f"{split}-{rank}") for split in Feeds._fields))
    group = Group.of_this_process(ray.train.torch.get_device())
    return run_stages(config["job"], feeds, group, config["progress"].put)


@contextmanager
def _relayed(report: Report) -> Iterator[Queue]:
    """A queue whose entries reach `report` in this process, while `fit` blocks the main thread.

    `ray.train.report` would hold up the workers until the controller's next poll, each epoch.
    """
    queue = Queue(actor_options={"num_cpus": 0})
    failures: list[Exception] = []

    def relay() -> None:
        try:
            while (epoch := queue.get()) is not None:
                report(epoch)
        except Exception as error:
            failures.append(error)

    (thread := threading.Thread(target=relay, daemon=True)).start()
    try:
        yield queue
        queue.put(None)
        thread.join()
    finally:
        queue.shutdown(force=True)
    if failures:
        raise failures[0]


def _cause(error: Exception) -> PickrankError:
    failures = list(getattr(error, "worker_failures", {}).values()) or [error]
    ours = (failure for failure in failures if isinstance(failure, PickrankError))
    return next(ours, TrainingError(f"a training worker failed: {first_line(failures[0])}"))
