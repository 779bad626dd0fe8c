"""`Machines`: where a run's heavy work is done, as `--workers`, `--gpu` and `--in-process` say."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

from pickrank.data.mapping import mapping_on
from pickrank.system.storage import Location
from pickrank.training.stages import InProcessRunner, Runner


@dataclass(frozen=True)
class Machines:
    """Ray starts when it is first needed, and stays up until `stack` closes.

    Its modules are imported late too, so that a fault in the data is reported without them.
    """

    workers: int
    gpu: bool
    in_process: bool
    stack: ExitStack

    def start(self) -> None:
        """Makes sure that the workers are there."""
        if not self.in_process:
            from pickrank.cluster.capacity import check_capacity
            from pickrank.cluster.connect import ray_session

            self.stack.enter_context(ray_session())
            check_capacity(self.workers, self.gpu)

    def take_maps(self) -> None:
        """Has the workers run `map_shards` from now on, unless this process would do as well."""
        is_cluster = bool(os.environ.get("RAY_ADDRESS"))
        if not self.in_process and (self.workers > 1 or self.gpu or is_cluster):
            from pickrank.cluster.ray_map import RayMap

            self.stack.enter_context(mapping_on(RayMap(self.workers, self.gpu, cache(self.start))))

    def runner(self, storage: Location, most_threads: int | None = None) -> Runner:
        if self.in_process:
            return InProcessRunner(self.gpu)
        from pickrank.cluster.capacity import cpus_per_worker
        from pickrank.cluster.ray_train import RayRunner

        threads = cpus_per_worker(self.workers)
        return RayRunner(self.workers, self.gpu, storage, min(threads, most_threads or threads))
