"""The actor between the training workers and the driver.

It has a module to itself, so that its process starts without importing torch.
"""

from typing import Any

import ray


@ray.remote(num_cpus=0)
class Mailbox:
    """An actor that carries epochs to the driver, and the newest checkpoint to restarted workers.

    It takes the place of `ray.train.report`, which would hold the workers up until the controller's
    next poll in every epoch, and would need storage that every node can write to.
    """

    def __init__(self) -> None:
        self._epochs: list[tuple[Any, ...]] = []
        self._checkpoint: bytes | None = None
        self._failure: Exception | None = None

    def post(self, epoch: tuple[Any, ...], checkpoint: bytes | None) -> None:
        """Adds an epoch's report, and keeps its checkpoint, if it has one, as the newest."""
        self._epochs.append(epoch)
        self._checkpoint = checkpoint or self._checkpoint

    def take(self) -> tuple[list[tuple[Any, ...]], bytes | None]:
        """Hands over the epochs posted since the last call and, if any, the newest checkpoint."""
        epochs = self._epochs
        self._epochs = []
        checkpoint = self._checkpoint if epochs else None
        return epochs, checkpoint

    def checkpoint(self) -> bytes | None:
        return self._checkpoint

    def failure(self, error: Exception | None = None) -> Exception | None:
        """Returns the first error that a worker reported. Passing `error` reports one."""
        self._failure = self._failure or error
        return self._failure
