"""What each worker runs: a job's objectives in turn, with checkpoints along the way."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import torch

from pickrank.data.dataset import Subset
from pickrank.model.manifest import Manifest
from pickrank.nn.networks import Networks
from pickrank.schema.records import ROLES
from pickrank.stored.checkpoint import State, pack_checkpoint, read_checkpoint
from pickrank.system.devices import device_for
from pickrank.training.loader import ShardLoader
from pickrank.training.objectives.adapter_objective import AdapterObjective
from pickrank.training.objectives.head_objective import HeadObjective
from pickrank.training.objectives.objective import Objective
from pickrank.training.process_group import ProcessGroup
from pickrank.training.trainer import Epoch, Trainer

Result = TypeVar("Result", covariant=True)
# An objective whose network holds the weights of its best epoch, and that epoch.
Finished = tuple[Objective[Any, Any], int]
# Gets each epoch, with what makes the checkpoint at its end. One that comes late has none.
OnEpoch = Callable[[Epoch, Callable[[], bytes] | None], None]


class Job(Protocol[Result]):
    """All that a worker needs."""

    @property
    def manifest(self) -> Manifest: ...

    @property
    def subsets(self) -> Mapping[str, Subset]: ...

    def objectives(self, device: torch.device) -> Iterator[Objective[Any, Any]]: ...

    def result(self, finished: list[Finished]) -> Result: ...


class Runner(Protocol):
    """Runs a job somewhere: in this process, or on Ray Train. It goes on from any checkpoint."""

    def __call__(
        self, job: Job[Result], report: OnEpoch, checkpoint: bytes | None = None
    ) -> Result: ...


@dataclass(frozen=True)
class TrainedNetworks:
    """The weights, and the epoch that each stage kept.

    It is no tuple, because Ray Train refuses to return a tuple that holds tensors.
    """

    networks: Networks
    best_epochs: dict[str, int]


@dataclass(frozen=True)
class TrainingJob:
    """The job of training the heads and then both adapters, from the weights in `networks`."""

    manifest: Manifest
    networks: Networks
    subsets: Mapping[str, Subset]

    def objectives(self, device: torch.device) -> Iterator[Objective[Any, Any]]:
        networks, recipe = deepcopy(self.networks).requires_grad_(), self.manifest.recipe
        yield HeadObjective(networks.heads, self.manifest, len(self.subsets["heads"]), device)
        for role in ROLES:
            yield AdapterObjective(
                networks.adapter(role), role, recipe, len(self.subsets["adapters"]), device
            )

    def result(self, finished: list[Finished]) -> TrainedNetworks:
        networks = deepcopy(self.networks).requires_grad_(False).eval()
        for network, (objective, _) in zip(networks.children(), finished, strict=True):
            network.load_state_dict(objective.network.state_dict())
        return TrainedNetworks(networks, {objective.stage: epoch for objective, epoch in finished})


def run_stages(
    job: Job[Result],
    group: ProcessGroup,
    report: OnEpoch,
    checkpoint: bytes | None = None,
) -> Result:
    """Trains each objective in turn. Every worker reports the same epochs."""
    recipe, saved = job.manifest.recipe, read_checkpoint(checkpoint)
    for epoch in saved["history"]:
        report(Epoch(*epoch), None)

    def after_epoch(epoch: Epoch, state: State) -> None:
        if epoch.is_finished:
            saved["history"].append(tuple(epoch))
        report(epoch, lambda: pack_checkpoint(saved | {"running": {epoch.stage: state}}))

    finished: list[Finished] = []
    for objective in job.objectives(group.device):
        if done := saved["finished"].get(objective.stage):
            objective.network.load_state_dict(done["weights"])
        else:
            train, validation = (
                ShardLoader(job.subsets[part], objective.prepare, recipe, group)
                for part in objective.parts
            )
            trainer = Trainer(objective, train, validation, recipe, group)
            best_epoch = trainer.fit(after_epoch, saved["running"].get(objective.stage))
            done = {"weights": objective.network.state_dict(), "best_epoch": best_epoch}
            saved["finished"][objective.stage] = done
        finished.append((objective, done["best_epoch"]))
    return job.result(finished)


@dataclass(frozen=True)
class InProcessRunner:
    """Runs a job in this process, as the only worker."""

    gpu: bool = False

    def __call__(
        self, job: Job[Result], report: OnEpoch, checkpoint: bytes | None = None
    ) -> Result:
        return run_stages(job, ProcessGroup(device_for(self.gpu)), report, checkpoint)
