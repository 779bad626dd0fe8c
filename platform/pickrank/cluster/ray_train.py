"""The training loop on Ray Train workers."""

import json
import tempfile
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import ray
import ray.train
import ray.train.torch
import torch

from pickrank.cluster.capacity import cpus_per_worker
from pickrank.cluster.connect import ray_session
from pickrank.cluster.ray_logs import log_to_driver
from pickrank.cluster.rendezvous import Rendezvous
from pickrank.errors import InputError, PickrankError, TrainingError, first_line
from pickrank.system.devices import device_for
from pickrank.system.processes import keeping_signal_handlers
from pickrank.system.progress import log
from pickrank.system.storage import Location, UnreachableError
from pickrank.training.process_group import ProcessGroup
from pickrank.training.stages import Job, OnEpoch, Result, run_stages
from pickrank.training.trainer import Epoch

MAX_FAILURES = 10
# A report waits for the controller's next poll, so reports are further apart than polls are. They
# also take no more than about a twentieth of the time.
_REPORT_SECONDS, _REPORT_SHARE = 2.5, 0.05
_CHECKPOINT = "checkpoint.pt"
# Ray Train restarts its workers after any error. This file tells them that it would be in vain.
_FAILURE = "failure.json"


@dataclass(frozen=True)
class RayRunner:
    """Runs a job data-parallel on `workers` processes, and restarts them if one is lost.

    Ray Train keeps its checkpoints under `storage`, which every node must reach. `report` is called
    in Ray Train's controller, which is another process on this machine. When all is over, it gets
    every epoch once more in this process.
    """

    workers: int
    gpu: bool
    storage: Location
    threads: int | None = None

    def __call__(
        self, job: Job[Result], report: OnEpoch, checkpoint: bytes | None = None
    ) -> Result:
        # A name that was used before would resume that run.
        folder = self.storage / f"ray-train-{uuid.uuid4().hex}"
        try:
            with ray_session(), keeping_signal_handlers():
                outcome = self._fit(job, report, checkpoint, folder)
        except SystemExit:  # This is how Ray Train ends after Ctrl-C.
            raise KeyboardInterrupt from None
        finally:
            folder.remove_folder()
        for epoch in outcome.epochs:
            report(epoch, None)
        return cast(Result, outcome.result)

    def _fit(
        self, job: Job[Any], report: OnEpoch, checkpoint: bytes | None, folder: Location
    ) -> "_Outcome":
        threads = self.threads or cpus_per_worker(self.workers)
        trainer = ray.train.torch.TorchTrainer(
            _work,  # type: ignore[arg-type]
            train_loop_config={
                "job": job,
                "checkpoint": checkpoint,
                "folder": folder,
                "threads": threads,
                "gpu": self.gpu,
            },
            torch_config=Rendezvous(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=self.workers, use_gpu=self.gpu, resources_per_worker={"CPU": threads}
            ),
            run_config=ray.train.RunConfig(
                name=folder.name,
                storage_path=str(self.storage),
                failure_config=ray.train.FailureConfig(max_failures=MAX_FAILURES),
                checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
                callbacks=[_Reporting(report)],  # type: ignore[list-item]
            ),
        )
        log.info(f"Starting {self.workers} Ray Train worker{'s' * (self.workers > 1)}")
        try:
            outcome: _Outcome | None = trainer.fit().return_value  # type: ignore[attr-defined]
        except ray.train.TrainingFailedError as error:
            failures = list(getattr(error, "worker_failures", {}).values()) or [error]
            if isinstance(failures[0], PickrankError):
                raise failures[0] from error
            raise TrainingError(f"a training worker failed: {first_line(failures[0])}") from error
        if outcome is None:
            message, is_input = json.loads((folder / _FAILURE).read_bytes())
            raise (InputError if is_input else TrainingError)(message)
        return outcome


@dataclass(frozen=True)
class _Outcome:
    result: Any
    epochs: list[Epoch]


class _Reporting(ray.train.UserCallback):
    """Hands what the workers report to `report`, in the controller."""

    def __init__(self, report: OnEpoch) -> None:
        self._report = report

    def after_report(
        self,
        run_context: Any,
        metrics: list[dict[str, Any]],
        checkpoint: ray.train.Checkpoint | None,
    ) -> None:
        log_to_driver()
        *earlier, last = (Epoch(*each) for each in metrics[0]["epochs"])
        for epoch in earlier:
            self._report(epoch, None)
        # Where the workers cannot reach the storage, the checkpoint is empty.
        self._report(last, lambda: _content(checkpoint) if checkpoint else b"")

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        log_to_driver()
        if not any(isinstance(error, PickrankError) for error in worker_exceptions.values()):
            log.warning("A worker was lost. All restart, from the last checkpoint if there is one")


class _Reports:
    """Collects a worker's epochs, and reports them with a checkpoint from time to time."""

    def __init__(self, group: ProcessGroup, folder: Location) -> None:
        self.epochs: list[Epoch] = []
        self._group, self._sent, self._due = group, 0, 0.0
        # Ray Train has made the folder from the driver's node.
        self._saves = group.rank == 0 and folder.exists()
        if group.rank == 0 and not self._saves:
            log_to_driver()
            cure = "give --storage an s3:// URI, or a folder that every node has"
            log.warning(
                f"The workers cannot reach {folder.parent}, so there are no checkpoints; {cure}"
            )

    def __call__(self, epoch: Epoch, pack: Callable[[], bytes] | None) -> None:
        self.epochs.append(epoch)
        if not (pack and self._group.first_says(time.monotonic() >= self._due)):
            return
        start, epochs = time.monotonic(), [tuple(each) for each in self.epochs[self._sent :]]
        with tempfile.TemporaryDirectory() as scratch:
            checkpoint = None
            if self._saves:
                Path(scratch, _CHECKPOINT).write_bytes(pack())
                checkpoint = ray.train.Checkpoint.from_directory(scratch)
            ray.train.report({"epochs": epochs}, checkpoint)
        now, self._sent = time.monotonic(), len(self.epochs)
        self._due = now + max(_REPORT_SECONDS, (now - start) / _REPORT_SHARE)


def _work(config: dict[str, Any]) -> _Outcome | None:
    """Runs on each worker, at the start and again after each failure."""
    folder: Location = config["folder"]
    if (folder / _FAILURE).exists():
        return None
    torch.set_num_threads(config["threads"])
    try:
        device_for(config["gpu"])
        group = ProcessGroup.of_this_process(ray.train.torch.get_device())
        newest, reports = ray.train.get_checkpoint(), _Reports(group, folder)
        checkpoint = _content(newest) if newest else config["checkpoint"]
        result = run_stages(config["job"], group, reports, checkpoint)
    except UnreachableError:
        raise  # Another try may work.
    except PickrankError as error:
        if folder.exists():
            failure = [str(error), isinstance(error, InputError)]
            (folder / _FAILURE).write_bytes(json.dumps(failure).encode())
        raise
    return _Outcome(result, reports.epochs) if group.rank == 0 else None


def _content(checkpoint: ray.train.Checkpoint) -> bytes:
    with checkpoint.as_directory() as folder:
        return Path(folder, _CHECKPOINT).read_bytes()
