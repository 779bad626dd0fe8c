"""How many threads the arithmetic gets.

torch and NumPy start one for each core of the machine, and those spin while they wait for each
other. In a container with a quota, or beside other work, that is many times slower than one thread.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

_CGROUP = Path("/sys/fs/cgroup")
# The files with the quota and its period, in cgroups 2 and 1.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
_CANDIDATES_PER_THREAD, _MOST_THREADS = 500_000, 8


def cpu_quota(cgroup: Path = _CGROUP) -> float:
    """Returns how many CPUs the container may keep busy, or infinity."""
    for names in _QUOTA_FILES:
        # No limit is written as "max", or as -1.
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / n).read_text() for n in names).split())
            return quota / period if quota > 0 else math.inf
    return math.inf


def threads_to_train(candidates: int) -> int:
    """Returns how many threads pay for so much data. Little data has small batches."""
    return min(1 + candidates // _CANDIDATES_PER_THREAD, _MOST_THREADS)


@contextmanager
def limited_threads(most: float = math.inf) -> Iterator[None]:
    """Gives the block no more threads than that, than the quota, or than the program had."""
    before = torch.get_num_threads()
    count = max(1, int(min(most, cpu_quota(), before)))
    if count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, "blas"):
            yield
    finally:
        torch.set_num_threads(before)
