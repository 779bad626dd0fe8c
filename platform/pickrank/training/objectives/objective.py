"""`Objective`: the interface of a stage of training."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from pickrank.stored.checkpoint import State
from pickrank.training.loader import Examples, Prepare

Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True)
class Schedule:
    """How long and how fast a stage trains."""

    epochs: int
    patience: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.05
    # Whether the starting weights are kept if no epoch beats them.
    may_keep_start: bool = True
    # The share of all steps in which the rate rises, before it falls to 0. None keeps it constant.
    warm_up_share: float | None = None
    max_gradient_norm: float | None = None
    # Whether an epoch takes minutes. Its time is then estimated first, its batches are shared
    # evenly among the workers, and it has checkpoints along the way.
    is_slow: bool = False

    def pace(self, step: int, steps_per_epoch: int) -> float:
        """Returns the factor on the learning rates in that step, which counts from 0."""
        if self.warm_up_share is None:
            return 1
        done = min((step + 0.5) / (self.epochs * steps_per_epoch), 1)
        return min(done / self.warm_up_share, (1 - done) / (1 - self.warm_up_share))


class MetricValues:
    """Collects each metric's values. A worker that saw no list still has every name."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._parts = {name: [torch.empty(0)] for name in names}

    def add(self, values: Mapping[str, Tensor]) -> None:
        for name, part in values.items():
            self._parts[name].append(part)

    def take(self) -> dict[str, Tensor]:
        """Returns the values so far, on the CPU, and forgets them."""
        joined = {}
        for name, parts in self._parts.items():
            joined[name] = torch.cat([part.cpu() for part in parts])
            del parts[1:]
        return joined


class Objective(ABC, Generic[Network, Examples]):
    """A stage of training: which network it trains, on what, and how that is judged.

    The trainer knows nothing else of a stage. Each objective makes its own examples from the
    lists, so it may read texts as well as vectors.
    """

    # Its name in the log, in MLflow and in checkpoints.
    stage: str
    # The parts of the lists that it trains on, and that it is judged on.
    parts = "train", "validation"
    network: Network
    schedule: Schedule
    # Makes its examples. It may run in another process, so it must be picklable.
    prepare: Prepare[Examples]
    # The names of what `validate` gives, and the one of them that early stopping watches.
    validation_metrics: tuple[str, ...]
    watched: str
    more_is_better: bool
    # What it has noted while training, which is averaged and logged after each epoch.
    statistics: MetricValues

    @abstractmethod
    def losses(self, examples: Examples, rows: Tensor, step: int) -> Iterator[Tensor]:
        """Gives the loss terms of those lists, a micro-batch at a time."""

    @abstractmethod
    def validate(self, network: Network, examples: Examples) -> Iterator[Mapping[str, Tensor]]:
        """Gives the metrics' values, a micro-batch at a time. They are averaged over workers."""

    def learning_rate(self, parameter: str) -> float:
        """Returns the rate of the parameter with that name. Each rate is an optimiser group."""
        return self.schedule.learning_rate

    def state(self) -> State:
        """Returns what a checkpoint must hold beside the network and the optimiser."""
        return {}

    def restore(self, state: State) -> None:
        """Takes back what `state` returned."""
