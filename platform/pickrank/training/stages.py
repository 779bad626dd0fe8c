"""What each worker runs: the head, then both adapters, with a checkpoint after every epoch."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch

from pickrank.data.dataset import Subset
from pickrank.model.manifest import Manifest
from pickrank.nn.networks import Networks
from pickrank.schema.records import ROLES
from pickrank.system.devices import device_for
from pickrank.training.checkpoint import pack_checkpoint, read_checkpoint
from pickrank.training.loader import RunLoads, ShardLoader, load_here
from pickrank.training.objectives.adapter_objective import AdapterObjective
from pickrank.training.objectives.head_objective import HeadObjective
from pickrank.training.objectives.objective import Objective, State
from pickrank.training.process_group import ProcessGroup
from pickrank.training.trainer import Epoch, Trainer


@dataclass(frozen=True)
class TrainingJob:
    """All that a worker needs. `networks` holds the starting weights."""

    manifest: Manifest
    networks: Networks
    train: Subset
    validation: Subset
    checkpoint: bytes | None = None


@dataclass(frozen=True)
class TrainedNetworks:
    """What a job ends with: the weights, and the epoch that each stage kept.

    It is no tuple, because Ray Train refuses to return a tuple that holds tensors.
    """

    networks: Networks
    best_epochs: dict[str, int]


# Gets each epoch, with the checkpoint at its end. A resumed run repeats old epochs, without one.
OnEpoch = Callable[[Epoch, bytes | None], None]
# Runs a job somewhere: in this process, or on Ray Train.
Runner = Callable[[TrainingJob, OnEpoch], TrainedNetworks]


def run_stages(
    job: TrainingJob, group: ProcessGroup, report: OnEpoch, run_loads: RunLoads = load_here
) -> TrainedNetworks:
    """Trains each objective in turn, going on from the job's checkpoint. Only rank 0 reports."""
    networks, recipe = deepcopy(job.networks).requires_grad_(), job.manifest.recipe
    saved = read_checkpoint(job.checkpoint)
    if group.rank == 0:
        for epoch in saved["history"]:
            report(Epoch(*epoch), None)

    def after_epoch(epoch: Epoch, state: State) -> None:
        if group.rank == 0:
            saved["history"].append(tuple(epoch))
            report(epoch, pack_checkpoint(saved | {"running": {epoch.stage: state}}))

    for objective in _objectives(job, networks, group.device):
        if finished := saved["finished"].get(objective.stage):
            objective.network.load_state_dict(finished["weights"])
            continue
        train = ShardLoader(job.train, objective.prepare, recipe, group, run_loads)
        validation = ShardLoader(job.validation, objective.prepare, recipe, group, run_loads)
        trainer = Trainer(objective, train, validation, recipe, group)
        best_epoch = trainer.fit(after_epoch, saved["running"].get(objective.stage))
        weights = objective.network.state_dict()
        saved["finished"][objective.stage] = {"weights": weights, "best_epoch": best_epoch}

    networks.zero_grad()
    best_epochs = {stage: each["best_epoch"] for stage, each in saved["finished"].items()}
    # A copy: views of one flat tensor are aligned differently, which shows in later rounding.
    return TrainedNetworks(deepcopy(networks).cpu().requires_grad_(False).eval(), best_epochs)


def _objectives(
    job: TrainingJob, networks: Networks, device: torch.device
) -> Iterator[Objective[Any, Any]]:
    yield HeadObjective(networks.head, job.manifest, len(job.train), device)
    for role in ROLES:
        adapter = networks.adapter(role)
        yield AdapterObjective(adapter, role, job.manifest.recipe, len(job.train), device)


@dataclass(frozen=True)
class InProcessRunner:
    """Runs a job in this process, as the only worker."""

    gpu: bool = False

    def __post_init__(self) -> None:
        device_for(self.gpu)

    def __call__(self, job: TrainingJob, report: OnEpoch) -> TrainedNetworks:
        return run_stages(job, ProcessGroup(device_for(self.gpu)), report)
