"""The training loop: epochs of steps, and early stopping on the validation lists."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Protocol

import torch
from scipy.special import stdtrit
from torch import Tensor

from pickrank.errors import TrainingError
from pickrank.evaluation.ranking_metrics import NDCG
from pickrank.training.loader import Block, Feeds
from pickrank.training.optimizer import Model, Stepper
from pickrank.training.process_group import Group

# The one-sided level at which a validation gain over the starting weights is more than noise.
_GAIN_LEVEL = 0.9
# A smaller gain is kept, but does not buy more epochs.
_MIN_PROGRESS = 5e-4


class Epoch(NamedTuple):
    """Epoch 0 is the starting weights."""

    stage: str
    number: int
    metrics: dict[str, float]

    def __str__(self) -> str:
        shown = [name for name in ("loss", "eval_loss", f"eval_{NDCG}") if name in self.metrics]
        figures = "  ".join(f"{name} {self.metrics[name]:.4f}" for name in shown)
        return f"{self.stage} epoch {self.number}: {figures}"


# Tensors, numbers and strings in nested dicts: what `torch.load` reads without running code.
State = dict[str, Any]


class Objective(Protocol[Model]):
    """What a stage trains, and how it is judged."""

    stage: str
    model: Model
    # The validation metric that early stopping watches, and +1 if more is better, else −1.
    watched: str
    direction: int

    def passes(self, block: Block, rows: Tensor, step: int) -> Iterator[Tensor]:
        """The loss terms of those lists, a part at a time."""

    def validate(self, model: Model, block: Block) -> Mapping[str, Tensor]:
        """Each metric's values, which are averaged over all workers."""

    def take_statistics(self) -> Mapping[str, Tensor]:
        """The same for what training has seen since the last call."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


@dataclass(frozen=True)
class Schedule:
    epochs: int
    patience: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    ema: float
    seed: int
    # Whether a gain over the starting weights must be significant, or need only be above 0.
    needs_significance: bool = True


@dataclass
class _Progress:
    """Early stopping's memory. Gains are over the starting weights.

    The best epoch is the best of those whose gain is significant.
    """

    epoch: int = 0
    best_gain: float = 0.0
    best_epoch: int = 0
    last_rise: float = -math.inf
    last_rise_epoch: int = 0

    def is_over(self, schedule: Schedule) -> bool:
        stalled = self.epoch - self.last_rise_epoch >= schedule.patience
        return stalled or self.epoch >= schedule.epochs

    def note(self, gain: float, noise: float) -> None:
        if gain > max(self.best_gain, noise):
            self.best_gain, self.best_epoch = gain, self.epoch
        # Recovering from an early dip below the start is a rise too.
        if gain > self.last_rise + _MIN_PROGRESS:
            self.last_rise, self.last_rise_epoch = gain, self.epoch


def fit(
    objective: Objective[Model],
    feeds: Feeds,
    schedule: Schedule,
    group: Group,
    after_epoch: Callable[[Epoch, State], None],
    resumed: State | None = None,
) -> int:
    """Leaves the best epoch's averaged weights in the model, and returns that epoch.

    If every gain on the validation lists may be noise, that is epoch 0: the starting weights.
    `resumed` is a state that `after_epoch` was given. It needs no generator's state, because
    shuffles and dropout are functions of the seed, the epoch and the step.
    """
    stepper = Stepper(
        objective.model.to(group.device).train(),
        group,
        schedule.learning_rate,
        schedule.weight_decay,
        schedule.ema,
    )
    best_weights = stepper.averaged_weights.clone()
    progress = _Progress()

    def report(metrics: dict[str, float]) -> None:
        state = {"stepper": stepper.state(), "objective": objective.state()}
        state |= {"progress": asdict(progress), "best": {"weights": best_weights}}
        after_epoch(Epoch(objective.stage, progress.epoch, metrics), state)

    start, metrics = _validate(objective, stepper, feeds, group)
    if resumed:
        stepper.restore(resumed["stepper"])
        objective.restore(resumed["objective"])
        progress = _Progress(**resumed["progress"])
        if progress.best_epoch:
            best_weights = resumed["best"]["weights"]
    else:
        report(metrics)
    while not progress.is_over(schedule):
        progress.epoch += 1
        loss = train_epoch(objective, stepper, feeds, schedule, progress.epoch)
        seen = _means(objective.take_statistics(), group)
        quality, metrics = _validate(objective, stepper, feeds, group)
        gain, noise = _mean_and_noise(quality - start, group)
        progress.note(gain, noise if schedule.needs_significance else 0)
        if progress.best_epoch == progress.epoch:
            best_weights = stepper.averaged_weights.clone()
        report({"loss": loss} | seen | metrics)

    stepper.weights.copy_(best_weights)
    return progress.best_epoch


@torch.no_grad()
def _validate(
    objective: Objective[Model], stepper: Stepper[Model], feeds: Feeds, group: Group
) -> tuple[Tensor, dict[str, float]]:
    """This worker's values of the watched metric, where more is better, and all workers' means."""
    columns = defaultdict(list)
    for block in feeds.validation.blocks():
        for name, values in objective.validate(stepper.averaged, block).items():
            columns[name].append(values)
    joined = {name: torch.cat(parts) for name, parts in columns.items()}
    metrics = {f"eval_{name}": mean for name, mean in _means(joined, group).items()}
    return objective.direction * joined[objective.watched].double(), metrics


def train_epoch(
    objective: Objective[Model],
    stepper: Stepper[Model],
    feeds: Feeds,
    schedule: Schedule,
    epoch: int,
) -> float:
    """Returns the mean loss. The host waits for the device once a block, not once a step."""
    total, first_step = 0.0, stepper.steps
    for block in feeds.train.blocks(epoch):
        batches = block.batches(schedule.batch_size, schedule.seed, epoch)
        losses = [stepper.step(objective.passes(block, rows, stepper.steps)) for rows in batches]
        total += float(torch.stack(losses).sum())
        if not (math.isfinite(total) and stepper.averaged_weights.isfinite().all()):
            raise TrainingError(
                f"the {objective.stage} loss or its gradient stopped being finite in epoch "
                f"{epoch}, at learning rate {schedule.learning_rate:g}; lower that in the recipe"
            )
    return total / (stepper.steps - first_step)


def _means(values: Mapping[str, Tensor], group: Group) -> dict[str, float]:
    """Every worker passes the same names. A metric with no values is left out."""
    if not values:
        return {}
    totals = [[float(column.sum()), len(column)] for column in values.values()]
    summed = group.sum_(torch.tensor(totals, dtype=torch.float64, device=group.device)).tolist()
    return {name: total / n for name, (total, n) in zip(values, summed, strict=True) if n}


def _mean_and_noise(gains: Tensor, group: Group) -> tuple[float, float]:
    """The mean of paired gains over all workers, and how large chance alone could make it."""
    moments = [len(gains), float(gains.sum()), float(gains.square().sum())]
    summed = group.sum_(torch.tensor(moments, dtype=torch.float64, device=group.device))
    count, total, squares = summed.tolist()
    if count < 2:
        return 0.0, math.inf
    variance = max(squares - total**2 / count, 0) / (count - 1)
    return total / count, float(stdtrit(count - 1, _GAIN_LEVEL)) * math.sqrt(variance / count)
