"""Ending what pickrank started, whenever it is interrupted."""

import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from pickrank.system.processes import (
    check_port_is_free,
    deferring_interrupts,
    ending_processes,
    listening_socket,
)


def test_ctrl_c_while_a_process_starts_still_ends_it():
    children = []

    def start():
        with ending_processes() as started, deferring_interrupts():
            children.append(subprocess.Popen(["sleep", "30"]))
            signal.raise_signal(signal.SIGINT)
            started.append(psutil.Process(children[0].pid))

    # A background job starts with SIGINT ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            start()
    finally:
        signal.signal(signal.SIGINT, handler)
    assert children[0].poll() is not None


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's range of ports")
def test_a_free_port_is_none_that_the_system_would_give_to_a_connection():
    low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    if low < 30_000:
        pytest.skip("this machine hands out nearly all ports")
    port = check_port_is_free("127.0.0.1", 0)
    assert not low <= port <= high
    listening_socket("127.0.0.1", port).close()
