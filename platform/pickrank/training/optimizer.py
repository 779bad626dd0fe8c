"""One optimiser step over all workers."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from itertools import groupby
from typing import Generic

import torch
from torch import Tensor, nn

from pickrank.recipe import Recipe
from pickrank.training.objectives.objective import Network, State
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
        recipe: Recipe,
        group: ProcessGroup,
    ) -> None:
        """`learning_rate` gives each parameter's rate by its name."""
        self.averaged = deepcopy(network).requires_grad_(False).eval()
        self.averaged_weights = _flatten(self.averaged)
        self.steps = 0
        self._group = group
        self._ema = recipe.ema
        self.weights = _flatten(network)
        # The last two slots carry the loss and its count of terms through the same all-reduce.
        self._message = self.weights.new_zeros(len(self.weights) + 2)
        gradients = self._message[:-2]
        for parameter, gradient in _views(network, gradients):
            parameter.grad = gradient

        # Neighbouring parameters with one rate are one slice of the flat tensor.
        groups, start = [], 0
        for rate, named in groupby(network.named_parameters(), lambda p: learning_rate(p[0])):
            end = start + sum(parameter.numel() for _, parameter in named)
            weights = self.weights[start:end]
            weights.grad = gradients[start:end]
            groups.append({"params": [weights], "lr": rate})
            start = end
        self._optimizer = torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)

    def state(self) -> State:
        optimizer = self._optimizer.state_dict()
        weights = {"weights": self.weights.detach(), "averaged": self.averaged_weights}
        return weights | {"optimizer": optimizer, "steps": self.steps}

    def restore(self, state: State) -> None:
        self.weights.copy_(state["weights"])
        self.averaged_weights.copy_(state["averaged"])
        self._optimizer.load_state_dict(state["optimizer"])
        self.steps = state["steps"]

    def step(self, losses: Iterable[Tensor]) -> Tensor:
        """Takes a step on this worker's micro-batches of loss terms. Returns the global mean.

        Gradients are summed, then divided by the count of terms over all workers. A mean of the
        workers' own means would weigh a worker with short lists too much.
        """
        message = self._message.zero_()
        for terms in losses:
            total = terms.sum()
            torch.autograd.backward(total)
            message[-2] += total.detach()
            message[-1] += len(terms)
        self._group.sum_(message)
        message[:-1] /= message[-1].clamp_min(1)
        self._optimizer.step()
        self.steps += 1
        # A short memory at first, or a short run's average would be mostly its starting weights.
        newest_share = max(1 - self._ema, 9 / (10 + self.steps))
        self.averaged_weights.lerp_(self.weights, newest_share)
        return message[-2].clone()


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
