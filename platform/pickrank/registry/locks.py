"""The lock under which a model's aliases move. MLflow has no compare-and-set of its own."""

import math
import os
import random
import socket
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from filelock import FileLock, Timeout
from mlflow import MlflowClient
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException

from pickrank.registry import tracking
from pickrank.settings import home
from pickrank.system.progress import log

# A holder makes a few quick calls. One that has not let go by now has died.
_STALE_SECONDS = 60
# A shorter wait is not worth a word.
_QUIET_SECONDS = 1


def alias_lock(client: MlflowClient, model: str) -> AbstractContextManager[object]:
    """Returns a lock that, on entry, waits until no other command is moving the model's aliases."""
    if tracking.is_embedded() and not os.environ.get("MLFLOW_REGISTRY_URI"):
        return _file_lock()
    return _RegistryLock(client, model, "pickrank is moving an alias").held()


@contextmanager
def _file_lock() -> Iterator[None]:
    """Holds the embedded store's lock, which is a file.

    The system frees it when its holder dies, so it is never stale.
    """
    lock = FileLock(home() / "aliases.lock")
    try:
        lock.acquire(timeout=_QUIET_SECONDS)
    except Timeout:
        log.warning(f"Waiting for another command that is moving an alias in {home()}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


class _RegistryLock:
    """A lock on an MLflow server, held by creating an empty registered model.

    Only one client can create a given name, so there is only one holder. The model's creation time,
    by the server's clock, tells one holder's lock from the next one's.
    """

    def __init__(self, client: MlflowClient, model: str, purpose: str) -> None:
        self._client = client
        self._model = model
        self._name = f"{model} ({purpose})"

    @contextmanager
    def held(self) -> Iterator[int]:
        """Holds the lock, and yields the server's time at which it was taken, in milliseconds."""
        created = self._acquire()
        try:
            yield created
        finally:
            with suppress(MlflowException):
                self._remove(created)

    def _acquire(self) -> int:
        """Waits for the lock, takes it, and returns its creation time."""
        awaited = None  # The creation time of the lock that is in the way.
        check_at = math.inf  # When to check whether that lock is stale.
        while not (own := self._create()):
            if other := self._find():
                if other.creation_timestamp != awaited:
                    awaited = other.creation_timestamp
                    check_at = time.monotonic() + _QUIET_SECONDS
                elif time.monotonic() > check_at:
                    seconds_left = self._break_if_stale(other)
                    check_at = time.monotonic() + seconds_left
            time.sleep(random.uniform(0.05, 0.2))
        return int(own.creation_timestamp)

    def _break_if_stale(self, other: RegisteredModel) -> float:
        """Removes another holder's lock if it is stale, and otherwise logs who is being waited for.

        Returns the seconds until the lock is stale, which are 0 or less if it already was.
        """
        created = other.creation_timestamp
        holder = other.description or "another command"
        # Without a second lock, a slower waiter could remove the lock that a faster one has
        # taken in place of the stale one. Taking it also tells the time by the server's clock.
        second = _RegistryLock(self._client, self._model, f"pickrank is checking lock {created}")
        with second.held() as now:
            seconds_left: float = _STALE_SECONDS - (now - created) / 1000
            if seconds_left > 0:
                log.warning(
                    f"Waiting for {holder}, which is moving an alias of {self._model}. "
                    f"If it was killed, its lock ends in {math.ceil(seconds_left)} s"
                )
            elif self._remove(created):
                log.warning(f"Removed the lock on {self._model} that {holder} left behind")
        return seconds_left

    def _create(self) -> RegisteredModel | None:
        """Tries once to take the lock. Returns None if another holder was in the way."""
        holder = f"process {os.getpid()} on {socket.gethostname()}"
        # MLflow looks up the model that is in the way, and by then that may be gone.
        with tracking.ignoring("RESOURCE_ALREADY_EXISTS", "RESOURCE_DOES_NOT_EXIST"):
            return self._client.create_registered_model(self._name, description=holder)
        return None

    def _find(self) -> RegisteredModel | None:
        with tracking.unless_it_is_missing():
            return self._client.get_registered_model(self._name)
        return None

    def _remove(self, created: int) -> bool:
        """Removes the lock taken at that time, and never a later one. Returns whether it did."""
        found = self._find()
        if found and found.creation_timestamp == created:
            with tracking.unless_it_is_missing():
                self._client.delete_registered_model(self._name)
                return True
        return False
