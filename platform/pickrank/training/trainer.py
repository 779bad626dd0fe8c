"""The training loop: epochs of steps, and early stopping on the validation lists."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from statistics import fmean
from typing import Generic, NamedTuple

import torch
from torch import Tensor

from pickrank.errors import TrainingError
from pickrank.recipe import Recipe
from pickrank.stored.checkpoint import State
from pickrank.training.loader import Examples, ShardLoader, ShardSlice
from pickrank.training.objectives.objective import MetricValues, Network, Objective, Schedule
from pickrank.training.optimizer import FlatAdamW
from pickrank.training.process_group import ProcessGroup

# A smaller gain is kept, but does not buy more epochs.
_MIN_PROGRESS = 5e-4
# A slow stage estimates its time from this many steps.
_TIMED_STEPS = 5
# It looks at the clock only now and then, since that stalls a GPU.
_STEPS_BETWEEN_LOOKS = 10
_SECONDS_BETWEEN_CHECKPOINTS = 60
# A slow stage's metrics: in epoch 0 how long all will take, and within an epoch how much is done.
EXPECTED_SECONDS, SHARE_DONE = "expected_seconds", "share_done"
# Among every epoch's metrics: when it ended, in seconds since 1970, and its stage's most epochs.
ENDED_AT, MOST_EPOCHS = "ended_at", "most_epochs"


class Epoch(NamedTuple):
    """The metrics of one epoch of a stage. Epoch 0 is the starting weights.

    A slow epoch is also reported while it runs, with `SHARE_DONE` in place of any measurement.
    """

    stage: str
    number: int
    metrics: dict[str, float]

    @property
    def is_finished(self) -> bool:
        return SHARE_DONE not in self.metrics


@dataclass
class EarlyStopping:
    """Decides when to stop, and which epoch to keep. Gains are over the starting weights.

    Checkpoints store these fields.
    """

    epoch: int = 0
    best_gain: float = 0.0
    best_epoch: int = 0
    last_rise: float = -math.inf
    last_rise_epoch: int = 0

    def is_over(self, schedule: Schedule) -> bool:
        stalled = self.epoch - self.last_rise_epoch >= schedule.patience
        return stalled or self.epoch >= schedule.epochs

    def note(self, gain: float, schedule: Schedule) -> None:
        if gain > self.best_gain or not (self.best_epoch or schedule.may_keep_start):
            self.best_gain, self.best_epoch = gain, self.epoch
        # Recovering from an early dip below the start is a rise too.
        if gain > self.last_rise + _MIN_PROGRESS:
            self.last_rise, self.last_rise_epoch = gain, self.epoch


@dataclass
class _Underway:
    """How far the running epoch has come. Checkpoints store these fields."""

    steps: int = 0
    loss_sum: float = 0.0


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
        self._optimizer = FlatAdamW(
            network, objective.learning_rate, objective.schedule.weight_decay, recipe.ema, group
        )
        self._underway = _Underway()

    def fit(self, after_epoch: Callable[[Epoch, State], None], resumed: State | None = None) -> int:
        """Leaves the best epoch's averaged weights in the network, and returns that epoch.

        `resumed` is a state that `after_epoch` was given. It needs no generator's state, because
        shuffles and dropout are functions of the seed, the epoch and the step.
        """
        objective, optimizer, schedule = self._objective, self._optimizer, self._objective.schedule
        best_weights = optimizer.averaged_weights.clone()
        stopping = EarlyStopping()

        def report(epoch: int, metrics: dict[str, float]) -> None:
            state = {
                "stepper": optimizer.state(),
                "objective": objective.state(),
                "progress": asdict(stopping),
                "underway": asdict(self._underway),
                "best": {"weights": best_weights},
            }
            metrics = metrics | {ENDED_AT: time.time(), MOST_EPOCHS: schedule.epochs}
            after_epoch(Epoch(objective.stage, epoch, metrics), state)

        starting_quality, metrics = self._validate()
        if resumed:
            optimizer.restore(resumed["stepper"])
            objective.restore(resumed["objective"])
            stopping = EarlyStopping(**resumed["progress"])
            self._underway = _Underway(**resumed["underway"])
            if stopping.best_epoch:
                best_weights = resumed["best"]["weights"]
        elif schedule.is_slow:
            report(0, metrics | {EXPECTED_SECONDS: self._expected_seconds()})
        else:
            report(0, metrics)

        while not stopping.is_over(schedule):
            epoch, start = stopping.epoch + 1, time.perf_counter()
            loss = self.train_epoch(epoch, partial(report, epoch))
            stopping.epoch = epoch
            statistics = _means(objective.statistics.take(), self._group)
            quality, metrics = self._validate()
            stopping.note(quality - starting_quality, schedule)
            if stopping.best_epoch == stopping.epoch:
                best_weights = optimizer.averaged_weights.clone()
            seconds = time.perf_counter() - start
            report(epoch, {"loss": loss, "seconds": seconds} | statistics | metrics)

        optimizer.weights.copy_(best_weights)
        return stopping.best_epoch

    def train_epoch(
        self, epoch: int, report: Callable[[dict[str, float]], None] = lambda _: None
    ) -> float:
        """Takes the steps that the epoch still lacks, and returns its mean loss.

        The host waits for the device after a run of steps, not after each. Between two runs, a slow
        stage calls `report` from time to time.
        """
        schedule, underway = self._objective.schedule, self._underway
        steps, reported_at = self._train.steps(schedule.batch_size), time.monotonic()
        for examples, batches in self._runs_of_batches(epoch):
            losses = [self._step(examples, rows, steps) for rows in batches]
            underway.steps += len(losses)
            underway.loss_sum += float(torch.stack(losses).sum())
            self._check_finite(epoch)
            is_due = time.monotonic() - reported_at > _SECONDS_BETWEEN_CHECKPOINTS
            if schedule.is_slow and underway.steps < steps and self._group.first_says(is_due):
                report({SHARE_DONE: underway.steps / steps})
                reported_at = time.monotonic()
        self._underway = _Underway()
        return underway.loss_sum / underway.steps

    def _runs_of_batches(self, epoch: int) -> Iterator[tuple[Examples, Sequence[Tensor]]]:
        """Gives the batches that are left: a shard's at a time, or in a slow stage a few."""
        to_skip = self._underway.steps
        for own_slice, examples in self._train.epoch(epoch):
            batches = self._batches(own_slice, epoch)
            length = _STEPS_BETWEEN_LOOKS if self._objective.schedule.is_slow else len(batches)
            for start in range(to_skip, len(batches), length):
                yield examples, batches[start : start + length]
            to_skip = max(to_skip - len(batches), 0)

    def _step(self, examples: Examples, rows: Tensor, steps_per_epoch: int) -> Tensor:
        schedule, step = self._objective.schedule, self._optimizer.steps
        terms = self._objective.losses(examples, rows, step)
        pace = schedule.pace(step, steps_per_epoch)
        return self._optimizer.step(terms, pace, schedule.max_gradient_norm)

    def _batches(self, own_slice: ShardSlice, epoch: int) -> Sequence[Tensor]:
        schedule = self._objective.schedule
        batches = own_slice.even_batches if schedule.is_slow else own_slice.batches
        return batches(schedule.batch_size, self._seed, epoch)

    def _check_finite(self, epoch: int) -> None:
        # A sum is finite only if all its terms are, and is far quicker than testing each.
        if not math.isfinite(self._underway.loss_sum + self._optimizer.averaged_weights.sum()):
            stage, rate = self._objective.stage, self._objective.schedule.learning_rate
            raise TrainingError(
                f"the {stage} loss or its gradient stopped being finite in epoch {epoch}, "
                f"at learning rate {rate:g}; lower that in the recipe"
            )

    def _expected_seconds(self) -> float:
        """Times the passes of a few steps, and changes no weight. The first warms the device up."""
        objective, schedule, seconds = self._objective, self._objective.schedule, []
        own_slice, examples = next(self._train.epoch())
        for rows in self._batches(own_slice, 0)[:_TIMED_STEPS]:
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
    def _validate(self) -> tuple[float, dict[str, float]]:
        """Returns the watched metric, signed so that more is better, and every metric's mean."""
        objective = self._objective
        collected = MetricValues(objective.validation_metrics)
        for _, examples in self._validation.epoch():
            for metrics in objective.validate(self._optimizer.averaged, examples):
                collected.add(metrics)
        means = _means(collected.take(), self._group)
        watched = means.get(objective.watched, 0.0) * (1 if objective.more_is_better else -1)
        return watched, {f"eval_{name}": mean for name, mean in means.items()}


def _means(values: Mapping[str, Tensor], group: ProcessGroup) -> dict[str, float]:
    """Returns the means over all workers, which give the same names. Empty ones are left out."""
    if not values:
        return {}
    totals = [[float(column.sum()), len(column)] for column in values.values()]
    summed = group.sum_(torch.tensor(totals, dtype=torch.float64, device=group.device)).tolist()
    return {name: total / n for name, (total, n) in zip(values, summed, strict=True) if n}
