"""Helpers for starting servers cleanly, and for leaving no process or setting behind."""

import os
import random
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import psutil

from pickrank.errors import InputError

_GRACE_SECONDS = 5
# Above those of Ray's workers, and below Serve's replicas' and those that systems hand out.
_UNCLAIMED_PORTS = range(20_000, 30_000)
_INTERRUPTS = signal.SIGINT, signal.SIGTERM


def listening_socket(host: str, port: int) -> socket.socket:
    """Returns a socket for a server. For port 0, the system chooses a free one."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host}:{port} ({error}); try another --port") from None


def check_port_is_free(host: str, port: int) -> int:
    """Returns the port if a server can listen on it, or a free one for port 0.

    The server binds it seconds later. So a free one is not the system's choice, which the system
    could meanwhile give to any new connection, and Ray makes hundreds as it starts.
    """
    for candidate in () if port else random.SystemRandom().sample(_UNCLAIMED_PORTS, 20):
        with suppress(InputError), listening_socket(host, candidate):
            return candidate
    with listening_socket(host, port) as probe:
        return int(probe.getsockname()[1])


def http_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Restores the SIGINT and SIGTERM handlers after the block, as a library may replace them."""
    handlers = {number: signal.getsignal(number) for number in _INTERRUPTS}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler or signal.SIG_DFL)


@contextmanager
def deferring_interrupts() -> Iterator[None]:
    """Holds Ctrl-C and SIGTERM back until the block ends.

    A block can then start a process and note it for cleanup, with no interrupt in between.
    """
    held: list[int] = []
    try:
        with keeping_signal_handlers():
            if threading.current_thread() is threading.main_thread():
                for interrupt in _INTERRUPTS:
                    signal.signal(interrupt, lambda number, _: held.append(number))
            yield
    finally:
        for number in held:
            signal.raise_signal(number)


@contextmanager
def environment_with(settings: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables for the block, and restores them afterwards.

    A variable that the program itself changes in the meantime stays changed.
    """
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if os.environ.get(name) != settings[name]:
                continue
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def ending_processes(
    shut_down: Callable[[], None] = lambda: None,
) -> Iterator[list[psutil.Process]]:
    """Yields a list for the processes that the block starts, and ends them when the block ends.

    It first calls `shut_down`, and then ends whichever of those processes and their descendants
    remain. The program's other children are not pickrank's to end.
    """
    roots: list[psutil.Process] = []
    try:
        yield roots
    finally:
        # Listed first: once its parent is gone, a process is no longer a descendant.
        started = set(roots)
        for root in roots:
            with suppress(psutil.NoSuchProcess):
                started.update(root.children(recursive=True))
        try:
            shut_down()
        finally:
            for end in (psutil.Process.terminate, psutil.Process.kill):
                for process in started:
                    with suppress(psutil.NoSuchProcess):
                        end(process)
                _, still_alive = psutil.wait_procs(started, _GRACE_SECONDS)
                started = set(still_alive)
