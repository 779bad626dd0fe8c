"""`pickrank` as a process of its own, and the memory that it takes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

GIB = 2**30
PICKRANK = "-m", "pickrank"


@dataclass
class Cost:
    seconds: float = 0
    # Of the command's own process and of those that it waited for, and of the first alone.
    cpu_seconds: float = 0
    own_cpu_seconds: float = 0
    # The most at any moment, in GiB: of the command's own process, and with all that it started.
    own_memory: float = 0
    total_memory: float = 0


def memory(processes: list[psutil.Process]) -> float:
    """In GiB. Where the system can tell, a page that several share counts once."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            usage = process.memory_full_info()
            total += getattr(usage, "pss", usage.rss)
    return total / GIB


@contextmanager
def running(*arguments: object, program: Sequence[str] = PICKRANK) -> Iterator[psutil.Popen]:
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, *program, *map(str, arguments)]
        process = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        try:
            yield process
        finally:
            if process.poll() is None:
                process.terminate()
                process.wait()
            elif process.returncode:
                log.seek(0)
                raise SystemExit(f"pickrank {arguments[0]} failed:\n{log.read()[-3000:]}")


def cost_of(*arguments: object, program: Sequence[str] = PICKRANK) -> Cost:
    cost, start, before = Cost(), time.perf_counter(), os.times()
    with running(*arguments, program=program) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                own, others = memory([process]), memory(process.children(recursive=True))
                cost.own_cpu_seconds = sum(process.cpu_times()[:2])
                cost.own_memory = max(cost.own_memory, own)
                cost.total_memory = max(cost.total_memory, own + others)
            # Reading the memory of many large processes is slow.
            time.sleep(1 if cost.total_memory > 2 else 0.25)
    cost.seconds, after = time.perf_counter() - start, os.times()
    cost.cpu_seconds = sum(after[2:4]) - sum(before[2:4])
    return cost
