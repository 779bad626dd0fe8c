"""Ending what pickrank started, whenever it is interrupted."""

import signal
import subprocess

import psutil
import pytest

from pickrank.system.processes import deferring_interrupts, ending_processes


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
