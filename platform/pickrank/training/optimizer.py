"""One optimiser step over all workers."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from itertools import groupby
from typing import Generic, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from pickrank.stored.checkpoint import State
from pickrank.training.objectives.objective import Network
from pickrank.training.process_group import ProcessGroup


class FlatAdamW(Generic[Network]):
    """AdamW over all workers, with a moving average of the network's weights.

    Weights and gradients each lie in one flat tensor, so that the all-reduce, the optimiser and
    the average are one call each.
    """

    def __init__(
        self,
        network: Network,
        learning_rate: Callable[[str], float],
        weight_decay: float,
        ema: float,
        group: ProcessGroup,
    ) -> None:
        """`learning_rate` gives each parameter's rate by its name."""
        self.averaged = deepcopy(network).requires_grad_(False).eval()
        self.averaged_weights = _flatten(self.averaged)
        self.steps = 0
        self._group = group
        self._ema, self._weight_decay = ema, weight_decay
        self.weights = _flatten(network)
        # The last two slots carry the loss and its count of terms through the same all-reduce.
        self._message = self.weights.new_zeros(len(self.weights) + 2)
        gradients = self._message[:-2]
        for parameter, gradient in _views(network, gradients):
            parameter.grad = gradient

        # Neighbouring parameters with one rate are one slice of the flat tensor.
        self._slices: list[_Slice] = []
        start = 0
        for rate, named in groupby(network.named_parameters(), lambda p: learning_rate(p[0])):
            end = start + sum(parameter.numel() for _, parameter in named)
            weights = self.weights[start:end]
            moments = {name: torch.zeros_like(weights) for name in ("exp_avg", "exp_avg_sq")}
            state = moments | {"step": weights.new_zeros(())}
            self._slices.append(_Slice(weights, gradients[start:end], rate, state))
            start = end

    def state(self) -> State:
        # Laid out as by `torch.optim.AdamW`, as in the checkpoints that users hold.
        optimizer = {"state": {number: each.state for number, each in enumerate(self._slices)}}
        weights = {"weights": self.weights.detach(), "averaged": self.averaged_weights}
        return weights | {"optimizer": optimizer, "steps": self.steps}

    def restore(self, state: State) -> None:
        self.weights.copy_(state["weights"])
        self.averaged_weights.copy_(state["averaged"])
        for number, saved in state["optimizer"]["state"].items():
            for name, values in self._slices[number].state.items():
                values.copy_(saved[name])
        self.steps = state["steps"]

    def step(
        self, losses: Iterable[Tensor], pace: float = 1, max_norm: float | None = None
    ) -> Tensor:
        """Takes a step on this worker's micro-batches of loss terms. Returns the global mean.

        Gradients are summed, then divided by the count of terms over all workers. A mean of the
        workers' own means would weigh a worker with short lists too much. `pace` multiplies the
        learning rates, and a gradient that is longer than `max_norm` is shortened to that.
        """
        message = self._message.zero_()
        for terms in losses:
            total = terms.sum()
            torch.autograd.backward(total)
            message[-2] += total.detach()
            message[-1] += len(terms)
        self._group.sum_(message)
        message[:-1] /= message[-1].clamp_min(1)
        if max_norm:
            gradients = message[:-2]
            gradients /= (gradients.dot(gradients).sqrt() / max_norm).clamp_min(1)
        for each in self._slices:
            each.step(pace, self._weight_decay)
        self.steps += 1
        # A short memory at first, or a short run's average would be mostly its starting weights.
        newest_share = max(1 - self._ema, 9 / (10 + self.steps))
        self.averaged_weights.lerp_(self.weights, newest_share)
        return message[-2].clone()


class _Slice(NamedTuple):
    """Parameters with one learning rate, and AdamW's moments and count of steps for them."""

    weights: Tensor
    gradients: Tensor
    rate: float
    state: dict[str, Tensor]

    def step(self, pace: float, weight_decay: float) -> None:
        # The class `AdamW` would import torch's compiler, which takes seconds.
        adamw(
            params=[self.weights],
            grads=[self.gradients],
            exp_avgs=[self.state["exp_avg"]],
            exp_avg_sqs=[self.state["exp_avg_sq"]],
            max_exp_avg_sqs=[],
            state_steps=[self.state["step"]],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=pace * self.rate,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )


def _flatten(network: nn.Module) -> Tensor:
    """Makes the network's parameters views of one tensor, and returns it."""
    flat = nn.utils.parameters_to_vector(network.parameters()).detach()
    for parameter, view in _views(network, flat):
        parameter.data = view
    return flat


def _views(network: nn.Module, flat: Tensor) -> list[tuple[nn.Parameter, Tensor]]:
    parameters = list(network.parameters())
    parts = flat.split_with_sizes([parameter.numel() for parameter in parameters])
    return [(p, part.view_as(p)) for p, part in zip(parameters, parts, strict=True)]
