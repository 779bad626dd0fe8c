"""The one process of a server that follows the registry and sums the replicas' metrics."""

import threading
import time
from typing import NamedTuple

from pickrank.encoders.pretrained import Encode, ScorePairs, Task
from pickrank.model.bundle import MANIFEST, Manifest
from pickrank.serving.follower import MAIN, Directive, Follower, Release
from pickrank.serving.prometheus import Metrics, Observation

POLL_SECONDS = 2
# A replica that has been silent for this long is gone.
_SILENT_SECONDS = 5


class ReplicaReport(NamedTuple):
    replica: str
    held: dict[str, Release]
    problems: dict[str, str]
    observations: list[Observation]
    # How many observations the replica had before these. It sends them again if it gets no reply.
    offset: int


class Coordinator:
    def __init__(self, model: str, has_challenger: bool = False) -> None:
        self._follower = Follower(model, has_challenger)
        self._metrics = Metrics()
        self._reports: dict[str, tuple[float, ReplicaReport]] = {}
        # For each replica, how many of its observations have been counted.
        self._counted: dict[str, int] = {}
        self._lock = threading.Lock()
        self._is_closed = threading.Event()
        threading.Thread(target=self._follow, daemon=True).start()

    def exchange(self, report: ReplicaReport) -> Directive:
        with self._lock:
            counted = max(self._counted.get(report.replica, 0), report.offset)
            new = report.observations[counted - report.offset :]
            self._metrics.observe(new)
            self._counted[report.replica] = counted + len(new)
            now = time.monotonic()
            alive = {k: v for k, v in self._reports.items() if now - v[0] < _SILENT_SECONDS}
            self._reports = alive | {report.replica: (now, report._replace(observations=[]))}
        if MAIN in report.held:
            self._follower.confirm(report.held[MAIN])
        return self._follower.directive()

    def files(self, release: Release) -> dict[str, bytes]:
        return self._follower.files(release)

    def tasks(self) -> list[Task]:
        """What the main version needs of pretrained models, for a new encoder to warm up with."""
        directive = self._follower.directive()
        files = self.files(directive.last_good or directive.wanted[MAIN])
        manifest = Manifest.model_validate_json(files[MANIFEST])
        encoder, base = manifest.encoder, manifest.base.cross_encoder
        return [
            task for task in (encoder and Encode(encoder, ""), base and ScorePairs(base)) if task
        ]

    def metrics(self) -> bytes:
        with self._lock:
            reports = [report for _, report in self._reports.values()]
            problems = {*self._follower.directive().problems.values()}
            problems.update(problem for report in reports for problem in report.problems.values())
            held = [(r.name, r.version) for report in reports for r in set(report.held.values())]
            return self._metrics.text(held, len(problems))

    def close(self) -> None:
        self._is_closed.set()

    def _follow(self) -> None:
        while not self._is_closed.wait(POLL_SECONDS):
            self._follower.poll()
