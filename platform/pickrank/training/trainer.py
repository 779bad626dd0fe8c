"""The training loop: epochs of steps, and early stopping on the validation lists."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Generic, NamedTuple

import torch
from scipy.special import stdtrit
from torch import Tensor

from pickrank.errors import TrainingError
from pickrank.evaluation.ranking_metrics import NDCG
from pickrank.recipe import Recipe
from pickrank.training.loader import Examples, ShardLoader
from pickrank.training.objectives.objective import MetricValues, Network, Objective, Schedule, State
from pickrank.training.optimizer import FlatAdamW
from pickrank.training.process_group import ProcessGroup

# The one-sided level at which a validation gain over the starting weights is more than noise.
_GAIN_LEVEL = 0.9
# A smaller gain is kept, but does not buy more epochs.
_MIN_PROGRESS = 5e-4
# For fine-tuning. The metric of its epoch 0 says how long all its epochs will take.
_WARM_UP_SHARE, _MAX_GRADIENT_NORM, _TIMED_STEPS = 0.1, 1.0, 5
EXPECTED_SECONDS = "expected_seconds"
# Among every epoch's metrics: when it ended, in seconds since 1970, and its stage's most epochs.
ENDED_AT, MOST_EPOCHS = "ended_at", "most_epochs"


class Epoch(NamedTuple):
    """The metrics at the end of one epoch of a stage. Epoch 0 is the starting weights."""

    stage: str
    number: int
    metrics: dict[str, float]

    def __str__(self) -> str:
        shown = [name for name in ("loss", "eval_loss", f"eval_{NDCG}") if name in self.metrics]
        figures = "  ".join(f"{name} {self.metrics[name]:.4f}" for name in shown)
        return f"{self.stage} epoch {self.number}: {figures}"


@dataclass
class EarlyStopping:
    """Decides when to stop, and which epoch to keep. Gains are over the starting weights.

    The best epoch is the best of those whose gain is significant. Checkpoints store these fields.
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
        """Takes this epoch's gain, and how large chance alone could have made it."""
        if gain > max(self.best_gain, noise):
            self.best_gain, self.best_epoch = gain, self.epoch
        # Recovering from an early dip below the start is a rise too.
        if gain > self.last_rise + _MIN_PROGRESS:
            self.last_rise, self.last_rise_epoch = gain, self.epoch


class Trainer(Generic[Network, Examples]):
    """Trains one objective's network, on this worker's part of the lists."""

    def __init__(
        self,
        objective: Objective[Network, Examples],
        train: ShardLoader[Examples],
        validation: ShardLoader[Examples],
        recipe: Recipe,
        group: ProcessGroup,
    ) -> None:
        self._objective = objective
        self._train, self._validation = train, validation
        self._seed = recipe.seed
        self._group = group
        network = objective.network.to(group.device).train()
        self._optimizer = FlatAdamW(network, objective.learning_rate, recipe, group)

    def fit(self, after_epoch: Callable[[Epoch, State], None], resumed: State | None = None) -> int:
        """Leaves the best epoch's averaged weights in the network, and returns that epoch.

        If every gain on the validation lists may be noise, that is epoch 0: the starting weights.
        `resumed` is a state that `after_epoch` was given. It needs no generator's state, because
        shuffles and dropout are functions of the seed, the epoch and the step.
        """
        objective, optimizer = self._objective, self._optimizer
        best_weights = optimizer.averaged_weights.clone()
        stopping = EarlyStopping()

        def report(metrics: dict[str, float]) -> None:
            state = {
                "stepper": optimizer.state(),
                "objective": objective.state(),
                "progress": asdict(stopping),
                "best": {"weights": best_weights},
            }
            after_epoch(
                Epoch(
                    objective.stage,
                    stopping.epoch,
                    metrics | {ENDED_AT: time.time(), MOST_EPOCHS: objective.schedule.epochs},
                ),
                state,
            )

        starting_quality, starting_losses, metrics = self._validate()
        if resumed:
            optimizer.restore(resumed["stepper"])
            objective.restore(resumed["objective"])
            stopping = EarlyStopping(**resumed["progress"])
            if stopping.best_epoch:
                best_weights = resumed["best"]["weights"]
        elif objective.schedule.is_fine_tuning:
            report(metrics | {EXPECTED_SECONDS: self._expected_seconds()})
        else:
            report(metrics)

        while not stopping.is_over(objective.schedule):
            stopping.epoch, start = stopping.epoch + 1, time.perf_counter()
            loss = self.train_epoch(stopping.epoch)
            statistics = _means(objective.statistics.take(), self._group)
            quality, losses, metrics = self._validate()
            gain, noise = _mean_and_noise(quality - starting_quality, self._group)
            # The loss varies less than a ranking metric, and so can show a gain on fewer lists.
            loss_gain, loss_noise = _mean_and_noise(starting_losses - losses, self._group)
            is_shown_by_loss = objective.schedule.trusts_loss and loss_gain > 2 * loss_noise
            is_doubtful = objective.schedule.needs_significance and not is_shown_by_loss
            stopping.note(gain, noise if is_doubtful else 0)
            if stopping.best_epoch == stopping.epoch:
                best_weights = optimizer.averaged_weights.clone()
            report({"loss": loss, "seconds": time.perf_counter() - start} | statistics | metrics)

        optimizer.weights.copy_(best_weights)
        return stopping.best_epoch

    def train_epoch(self, epoch: int) -> float:
        """Returns the mean loss. The host waits for the device once a block, not once a step."""
        objective, optimizer, schedule = self._objective, self._optimizer, self._objective.schedule
        total, first_step = 0.0, optimizer.steps
        for own_slice, examples in self._train.epoch(epoch):
            losses = []
            batches = own_slice.even_batches if schedule.is_fine_tuning else own_slice.batches
            for rows in batches(schedule.batch_size, self._seed, epoch):
                terms = objective.losses(examples, rows, optimizer.steps)
                if schedule.is_fine_tuning:
                    losses.append(optimizer.step(terms, self._pace(), _MAX_GRADIENT_NORM))
                else:
                    losses.append(optimizer.step(terms))
            total += float(torch.stack(losses).sum())
            if not (math.isfinite(total) and optimizer.averaged_weights.isfinite().all()):
                raise TrainingError(
                    f"the {objective.stage} loss or its gradient stopped being finite in epoch "
                    f"{epoch}, at learning rate {schedule.learning_rate:g}; lower that in the "
                    "recipe"
                )
        return total / (optimizer.steps - first_step)

    def _pace(self) -> float:
        """Returns the factor on the next step's rates, which rises to 1 and then falls to 0."""
        schedule = self._objective.schedule
        done = (self._optimizer.steps + 0.5) / (
            schedule.epochs * self._train.steps(schedule.batch_size)
        )
        return min(done / _WARM_UP_SHARE, (1 - done) / (1 - _WARM_UP_SHARE))

    def _expected_seconds(self) -> float:
        """Times the passes of a few steps, and changes no weight. The first warms the device up."""
        objective, schedule, seconds = self._objective, self._objective.schedule, []
        own_slice, examples = next(self._train.epoch())
        for rows in own_slice.even_batches(schedule.batch_size, self._seed, 0)[:_TIMED_STEPS]:
            start = time.perf_counter()
            for terms in objective.losses(examples, rows, 0):
                torch.autograd.backward(terms.sum())
            float(self._optimizer.weights[0])  # This waits for a GPU.
            seconds.append(time.perf_counter() - start)
        step = fmean(seconds[1:] or seconds)
        # Validation takes only the forward pass, which is a third of a step.
        steps = (
            self._train.steps(schedule.batch_size) + self._validation.steps(schedule.batch_size) / 3
        )
        return schedule.epochs * steps * step

    @torch.no_grad()
    def _validate(self) -> tuple[Tensor, Tensor, dict[str, float]]:
        """Returns this worker's watched values and its losses, and every metric's global mean.

        The watched values' sign is such that more is better.
        """
        objective = self._objective
        collected = MetricValues(objective.validation_metrics)
        for _, examples in self._validation.epoch():
            for metrics in objective.validate(self._optimizer.averaged, examples):
                collected.add(metrics)
        values = collected.take()
        means = {f"eval_{name}": mean for name, mean in _means(values, self._group).items()}
        watched = values[objective.watched].double()
        return (watched if objective.more_is_better else -watched), values["loss"].double(), means


def _means(values: Mapping[str, Tensor], group: ProcessGroup) -> dict[str, float]:
    """Returns the means over all workers, which give the same names. Empty ones are left out."""
    if not values:
        return {}
    totals = [[float(column.sum()), len(column)] for column in values.values()]
    summed = group.sum_(torch.tensor(totals, dtype=torch.float64, device=group.device)).tolist()
    return {name: total / n for name, (total, n) in zip(values, summed, strict=True) if n}


def _mean_and_noise(gains: Tensor, group: ProcessGroup) -> tuple[float, float]:
    """Returns the mean of all workers' paired gains, and how large chance alone could make it."""
    moments = [len(gains), float(gains.sum()), float(gains.square().sum())]
    summed = group.sum_(torch.tensor(moments, dtype=torch.float64, device=group.device))
    count, total, squares = summed.tolist()
    if count < 2:
        return 0.0, math.inf
    variance = max(squares - total**2 / count, 0) / (count - 1)
    t_quantile = float(stdtrit(count - 1, _GAIN_LEVEL))
    return total / count, t_quantile * math.sqrt(variance / count)
