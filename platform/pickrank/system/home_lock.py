"""A lock on the home, which trainings share and `forget` wants for itself.

A training holds its lists in memory, and would store a user again who was forgotten meanwhile.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from pickrank.settings import home


def training_in_home() -> AbstractContextManager[bool]:
    """Waits for any `forget` to end, and then marks the home as in use."""
    return _locked(fcntl.LOCK_SH)


def alone_in_home() -> AbstractContextManager[bool]:
    """Yields whether no training is under way. If none is, none starts during the block."""
    return _locked(fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def _locked(how: int) -> Iterator[bool]:
    with ExitStack() as stack:
        is_free = True
        try:
            stack.callback(os.close, folder := os.open(home(), os.O_RDONLY))
            fcntl.flock(folder, how)
        except BlockingIOError:
            is_free = False
        except OSError:  # There is no home yet, or its file system cannot lock a folder.
            pass
        yield is_free
