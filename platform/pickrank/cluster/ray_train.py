"""The training loop on Ray Train workers, fed by Ray Data."""

import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import ray
import ray.data
import ray.train
import ray.train.torch
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pickrank.cluster.capacity import cpus_per_worker
from pickrank.cluster.connect import ray_session
from pickrank.cluster.mailbox import Mailbox
from pickrank.cluster.pool import applied, packed, results_of
from pickrank.errors import PickrankError, TrainingError, first_line
from pickrank.system.progress import log
from pickrank.system.storage import UnreachableError
from pickrank.training.process_group import ProcessGroup
from pickrank.training.stages import OnEpoch, TrainedNetworks, TrainingJob, run_stages
from pickrank.training.trainer import Epoch

MAX_FAILURES = 10
# Ray Data reads ahead until its blocks take this much, or it has one.
_READ_AHEAD_BYTES = 2**27
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class RayRunner:
    """Runs a job data-parallel on `workers` processes, and restarts them if one is lost."""

    workers: int
    gpu: bool
    threads: int | None = None

    def __call__(self, job: TrainingJob, report: OnEpoch) -> TrainedNetworks:
        with ray_session(), _relayed(report) as mailbox, tempfile.TemporaryDirectory() as scratch:
            threads = self.threads or cpus_per_worker(self.workers)
            trainer = _Trainer(
                _work,  # type: ignore[arg-type]
                train_loop_config={"job": job, "mailbox": mailbox, "threads": threads},
                scaling_config=ray.train.ScalingConfig(
                    num_workers=self.workers,
                    use_gpu=self.gpu,
                    resources_per_worker={"CPU": threads},
                ),
                run_config=ray.train.RunConfig(
                    # A name that was used before would resume that run.
                    name=uuid.uuid4().hex,
                    storage_path=scratch,
                    failure_config=ray.train.FailureConfig(max_failures=MAX_FAILURES),
                ),
            )
            log.info(f"Starting {self.workers} Ray Train worker{'s' * (self.workers > 1)}")
            try:
                trained: TrainedNetworks = trainer.fit().return_value  # type: ignore[attr-defined]
            except ray.train.TrainingFailedError as error:
                if failure := ray.get(mailbox.failure.remote()):
                    raise failure from error
                failures = list(getattr(error, "worker_failures", {}).values()) or [error]
                raise TrainingError(
                    f"a training worker failed: {first_line(failures[0])}"
                ) from error
            if failure := ray.get(mailbox.failure.remote()):
                raise failure
            return trained


class _Trainer(ray.train.torch.TorchTrainer):
    """Ray's trainer, with which Ctrl-C unwinds like any error."""

    def _register_sigint_handler(self, controller: Any) -> None:
        """Does nothing, because Ray's handler would exit the process without a word."""


def _work(config: dict[str, Any]) -> TrainedNetworks | None:
    """Runs on each worker, at the start and again after each failure."""
    mailbox, job = config["mailbox"], config["job"]
    if ray.get(mailbox.failure.remote()):
        return None  # Another try would end the same way.
    torch.set_num_threads(config["threads"])
    group = ProcessGroup.of_this_process(ray.train.torch.get_device())
    job = replace(job, checkpoint=ray.get(mailbox.checkpoint.remote()) or job.checkpoint)

    def report(epoch: Epoch, checkpoint: bytes | None) -> None:
        ray.get(mailbox.post.remote(tuple(epoch), checkpoint))

    try:
        return run_stages(job, group, report, _load_through_ray_data)
    except UnreachableError:
        raise  # Ray Train restarts the workers.
    except PickrankError as error:
        ray.get(mailbox.failure.remote(error))
        raise


def _load_through_ray_data(loads: Sequence[Callable[[], Any]]) -> Iterator[Any]:
    """Runs the loads in another process, which reads the next while this one trains."""
    # The workers may hold every CPU, so nothing here may wait for one, as `from_arrow_refs` does.
    dataset = ray.data.from_blocks([packed(load) for load in loads]).map_batches(
        partial(applied, _load_and_stay),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.TaskPoolStrategy(size=1),
        num_cpus=0,
        label_selector={"ray.io/node-id": ray.get_runtime_context().get_node_id()},
    )
    limits = ray.data.ExecutionResources.for_limits(object_store_memory=_READ_AHEAD_BYTES)
    dataset.context.execution_options.resource_limits = limits
    return results_of(dataset)


def _load_and_stay(load: Callable[[], Any]) -> Any:
    _own_an_object()
    return load()


@cache
def _own_an_object() -> Any:
    """Keeps this process alive. Ray ends an idle one that owns nothing, and torch loads slowly."""
    return ray.put(None)


@contextmanager
def _relayed(report: OnEpoch) -> Iterator[Any]:
    """Gives a mailbox whose epochs reach `report` here, while `fit` blocks the main thread."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    mailbox = Mailbox.options(scheduling_strategy=here).remote()  # type: ignore[attr-defined]
    is_over = threading.Event()
    failures: list[Exception] = []

    def relay() -> None:
        try:
            while True:
                was_over = is_over.wait(_POLL_SECONDS)
                epochs, checkpoint = ray.get(mailbox.take.remote())
                for number, epoch in enumerate(epochs, 1):
                    report(Epoch(*epoch), checkpoint if number == len(epochs) else None)
                if was_over:
                    return
        except Exception as error:
            failures.append(error)

    (thread := threading.Thread(target=relay, daemon=True)).start()
    try:
        yield mailbox
    finally:
        is_over.set()
        thread.join(timeout=60)
        ray.kill(mailbox)
    if failures:
        raise failures[0]
