"""One optimiser step over all workers."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from pickrank.training.precision import keep_freed_memory
from pickrank.training.process_group import Group

Model = TypeVar("Model", bound=nn.Module)


class Stepper(Generic[Model]):
    """AdamW on a model, with a moving average of its weights.

    Weights and gradients each lie in one flat tensor, so that the all-reduce, the optimiser and
    the average are one call each.
    """

    def __init__(
        self, model: Model, group: Group, learning_rate: float, weight_decay: float, ema: float
    ) -> None:
        keep_freed_memory()
        self.averaged = deepcopy(model).requires_grad_(False).eval()
        self.averaged_weights = _flatten(self.averaged)
        self.steps = 0
        self._group = group
        self._ema = ema
        self.weights = _flatten(model)
        # The last two slots carry the loss and its count of terms through the same all-reduce.
        self._message = self.weights.new_zeros(len(self.weights) + 2)
        self.weights.grad = self._message[:-2]
        for parameter, gradient in _views(model, self.weights.grad):
            parameter.grad = gradient
        self._optimizer = torch.optim.AdamW(
            [self.weights], learning_rate, weight_decay=weight_decay, fused=True
        )

    def state(self) -> dict[str, Any]:
        optimizer = self._optimizer.state_dict()
        weights = {"weights": self.weights.detach(), "averaged": self.averaged_weights}
        return weights | {"optimizer": optimizer, "steps": self.steps}

    def restore(self, state: dict[str, Any]) -> None:
        self.weights.copy_(state["weights"])
        self.averaged_weights.copy_(state["averaged"])
        self._optimizer.load_state_dict(state["optimizer"])
        self.steps = state["steps"]

    def step(self, passes: Iterable[Tensor]) -> Tensor:
        """`passes` yields this worker's loss terms, a part at a time. Returns the global mean.

        Gradients are summed, then divided by the count of terms over all workers. A mean of the
        workers' own means would weigh a worker with short lists too much.
        """
        message = self._message.zero_()
        for terms in passes:
            torch.autograd.backward(total := terms.sum())
            message[-2] += total.detach()
            message[-1] += len(terms)
        self._group.sum_(message)
        message[:-1] /= message[-1].clamp_min(1)
        self._optimizer.step()
        self.steps += 1
        # A short memory at first, or a short run's average would be mostly its starting weights.
        self.averaged_weights.lerp_(self.weights, max(1 - self._ema, 9 / (10 + self.steps)))
        return message[-2].clone()


def _flatten(model: nn.Module) -> Tensor:
    """Makes the model's parameters views of one tensor, and returns it."""
    flat = nn.utils.parameters_to_vector(model.parameters()).detach()
    for parameter, view in _views(model, flat):
        parameter.data = view
    return flat


def _views(model: nn.Module, flat: Tensor) -> list[tuple[nn.Parameter, Tensor]]:
    parameters = list(model.parameters())
    parts = flat.split_with_sizes([parameter.numel() for parameter in parameters])
    return [(p, part.view_as(p)) for p, part in zip(parameters, parts, strict=True)]
