"""What each worker runs: the head, then both adapters, with a checkpoint after every epoch."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import torch

from pickrank.errors import InputError
from pickrank.model.bundle import ROLES, Networks
from pickrank.recipe import Recipe
from pickrank.training.checkpoint import pack_checkpoint, read_checkpoint
from pickrank.training.loader import Feeds, TrainingData
from pickrank.training.objectives.adapter_objective import AdapterObjective
from pickrank.training.objectives.head_objective import HeadObjective
from pickrank.training.process_group import Group
from pickrank.training.trainer import Epoch, Objective, Schedule, State, fit


@dataclass(frozen=True)
class Job:
    """All that a worker needs apart from its data. `networks` holds the starting weights."""

    recipe: Recipe
    networks: Networks
    train_lists: int
    checkpoint: bytes | None = None
    has_position_bias: bool = False


@dataclass(frozen=True)
class Outcome:
    networks: Networks
    best_epochs: dict[str, int]


# Gets each epoch, with the checkpoint at its end. A resumed run repeats old epochs, without one.
Report = Callable[[Epoch, bytes | None], None]
Runner = Callable[[Job, TrainingData, Report], Outcome]


def run_stages(job: Job, feeds: Feeds, group: Group, report: Report) -> Outcome:
    networks = deepcopy(job.networks).requires_grad_()
    saved = read_checkpoint(job.checkpoint)
    for epoch in saved["history"] if group.rank == 0 else ():
        report(Epoch(*epoch), None)

    def after_epoch(epoch: Epoch, state: State) -> None:
        if group.rank == 0:
            saved["history"].append(tuple(epoch))
            report(epoch, pack_checkpoint(saved | {"running": {epoch.stage: state}}))

    for objective, schedule in _stages(job, networks, group.device):
        if finished := saved["finished"].get(objective.stage):
            objective.model.load_state_dict(finished["weights"])
            continue
        resumed = saved["running"].get(objective.stage)
        best_epoch = fit(objective, feeds, schedule, group, after_epoch, resumed)
        saved["finished"][objective.stage] = {
            "weights": objective.model.state_dict(),
            "best_epoch": best_epoch,
        }
    networks.zero_grad()
    best_epochs = {stage: each["best_epoch"] for stage, each in saved["finished"].items()}
    # A copy: views of one flat tensor are aligned differently, which shows in later rounding.
    return Outcome(deepcopy(networks).cpu().requires_grad_(False).eval(), best_epochs)


def _stages(
    job: Job, networks: Networks, device: torch.device
) -> list[tuple[Objective[Any], Schedule]]:
    recipe = job.recipe
    head = Schedule(
        epochs=recipe.epochs,
        patience=recipe.patience_for(job.train_lists),
        batch_size=recipe.batch_size_for(job.train_lists),
        learning_rate=recipe.learning_rate,
        weight_decay=recipe.weight_decay,
        ema=recipe.ema,
        seed=recipe.seed,
        # The base deserves the benefit of the doubt. A head that learned from older picks does not.
        needs_significance=job.networks.head.is_base,
    )
    adapter = replace(
        head,
        epochs=recipe.adapter_epochs,
        patience=2,
        needs_significance=True,
        batch_size=max(head.batch_size, 128),
        learning_rate=recipe.adapter_learning_rate,
    )
    return [
        (HeadObjective(networks.head, recipe, device, job.has_position_bias), head),
        *((AdapterObjective(networks.adapter(r), r, recipe, device), adapter) for r in ROLES),
    ]


@dataclass(frozen=True)
class InProcessRunner:
    gpu: bool = False

    def __post_init__(self) -> None:
        if self.gpu and not torch.cuda.is_available():
            raise InputError("torch finds no CUDA GPU on this machine; train without --gpu")

    def __call__(self, job: Job, data: TrainingData, report: Report) -> Outcome:
        group = Group(torch.device("cuda" if self.gpu else "cpu"))
        return run_stages(job, data.feeds(), group, report)
