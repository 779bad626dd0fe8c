"""The step of Newton's method that the small regressions share."""

from collections.abc import Callable

from torch import Tensor


def damped_step(loss: Callable[[Tensor], float], weights: Tensor, step: Tensor) -> Tensor:
    """Returns the (k,) weights less the step, which is halved until the loss does not rise."""
    before = loss(weights)
    while loss(weights - step) > before and step.abs().max() > 1e-9:
        step = step / 2
    return weights - step
