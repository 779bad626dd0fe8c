"""What each worker runs: the head, then both adapters."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace

import torch

from pickrank.bundle import ROLES, Networks
from pickrank.errors import InputError
from pickrank.training.adapter_objective import AdapterObjective
from pickrank.training.blocks import Feeds, TrainingData
from pickrank.training.group import Group
from pickrank.training.head_objective import HeadObjective
from pickrank.training.loop import Report, Schedule, fit
from pickrank.training.recipe import Recipe


@dataclass(frozen=True)
class Job:
    """All that a worker needs apart from its data. `networks` holds the starting weights."""

    recipe: Recipe
    networks: Networks
    train_lists: int


@dataclass(frozen=True)
class Outcome:
    networks: Networks
    best_epochs: dict[str, int]


Runner = Callable[[Job, TrainingData, Report], Outcome]


def run_stages(job: Job, feeds: Feeds, group: Group, report: Report) -> Outcome:
    recipe, networks = job.recipe, deepcopy(job.networks).requires_grad_()
    head_schedule = Schedule(
        epochs=recipe.epochs,
        patience=recipe.patience_for(job.train_lists),
        batch_size=recipe.batch_size_for(job.train_lists),
        learning_rate=recipe.learning_rate,
        weight_decay=recipe.weight_decay,
        ema=recipe.ema,
        seed=recipe.seed,
    )
    adapter_schedule = replace(
        head_schedule,
        epochs=recipe.adapter_epochs,
        patience=2,
        batch_size=max(head_schedule.batch_size, 128),
        learning_rate=recipe.adapter_learning_rate,
    )
    head = HeadObjective(networks.head, recipe, group.device)
    best_epochs = {"head": fit(head, feeds, head_schedule, group, report)}
    for role in ROLES:
        adapter = AdapterObjective(networks.adapter(role), role, recipe, group.device)
        best_epochs[adapter.stage] = fit(adapter, feeds, adapter_schedule, group, report)
    networks.zero_grad()
    return Outcome(networks.cpu().requires_grad_(False).eval(), best_epochs)


@dataclass(frozen=True)
class InProcessRunner:
    gpu: bool = False

    def __post_init__(self) -> None:
        if self.gpu and not torch.cuda.is_available():
            raise InputError("torch finds no CUDA GPU on this machine; train without --gpu")

    def __call__(self, job: Job, data: TrainingData, report: Report) -> Outcome:
        group = Group(torch.device("cuda" if self.gpu else "cpu"))
        return run_stages(job, data.feeds(), group, report)
