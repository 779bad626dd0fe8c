"""The one process of a server that follows the registry and sums the replicas' metrics."""

import threading
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from pickrank.encoders.pretrained import Encode, ScorePairs, Task
from pickrank.errors import PickrankError
from pickrank.feedback.impression import Impression
from pickrank.feedback.live_quality import live_quality
from pickrank.feedback.store import FeedbackStore
from pickrank.schema.records import ROLES
from pickrank.schema.replies import ModelIdentity
from pickrank.serving.alias_follower import MAIN, Follower, WantedVersions
from pickrank.serving.prometheus import Observation, PrometheusMetrics
from pickrank.stored.bundle import BundleFiles, manifest_of

POLL_SECONDS = 2
# The live figures take about this share of the store's time at most.
_LIVE_SHARE = 0.02
# A replica that has been silent for this long is gone.
_SILENT_SECONDS = 5
_MOST_PREVIEWS, _LARGEST_PREVIEW_BYTES = 256, 2**18


class ReplicaReport(NamedTuple):
    """What a replica tells the coordinator every second. `held` and `problems` are by slot."""

    replica: str
    held: dict[str, ModelIdentity]
    problems: dict[str, str]
    observations: list[Observation]
    # How many observations the replica had before these. It sends them again if it gets no reply.
    offset: int


class Coordinator:
    """Tells the replicas which versions to hold, and adds up what they observe."""

    def __init__(
        self, model: str, has_challenger: bool = False, has_feedback: bool = False
    ) -> None:
        self._follower = Follower(model, has_challenger)
        self._metrics = PrometheusMetrics()
        self._reports: dict[str, tuple[float, ReplicaReport]] = {}
        # For each replica, how many of its observations have been counted.
        self._counted: dict[str, int] = {}
        self._previews: deque[Impression] = deque(maxlen=_MOST_PREVIEWS)
        self._lock = threading.Lock()
        self._is_closed = threading.Event()
        threading.Thread(target=self._follow, daemon=True).start()
        if has_feedback:
            threading.Thread(target=self._watch_promises, daemon=True).start()

    def exchange(self, report: ReplicaReport) -> WantedVersions:
        """Takes a replica's report, and returns what it should hold."""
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
        return self._follower.wanted()

    def files(self, version: ModelIdentity) -> BundleFiles:
        return self._follower.files(version)

    def hold_preview(self, impression: Impression) -> None:
        """Keeps the page's example in memory, since its pick may come to any replica."""
        if impression.size <= _LARGEST_PREVIEW_BYTES:
            self._previews.append(impression)

    def preview(self, request_id: str) -> Impression | None:
        return next((held for held in self._previews.copy() if held.request_id == request_id), None)

    def tasks(self) -> list[Task]:
        """Returns what the main version needs of pretrained models, to warm an encoder up with."""
        wanted = self._follower.wanted()
        files = self.files(wanted.last_good or wanted.by_slot[MAIN])
        manifest = manifest_of(files)
        tasks: list[Task] = []
        if manifest.encoder:
            tasks += [Encode(manifest.encoder, role) for role in ROLES]
        if manifest.base.cross_encoder:
            tasks.append(ScorePairs(manifest.base.cross_encoder))
        return tasks

    def metrics(self) -> bytes:
        with self._lock:
            reports = [report for _, report in self._reports.values()]
            problems = {*self._follower.wanted().problems.values()}
            held = []
            for report in reports:
                problems.update(report.problems.values())
                held += [(each.name, each.version) for each in set(report.held.values())]
            return self._metrics.text(held, len(problems))

    def close(self) -> None:
        self._is_closed.set()

    def _follow(self) -> None:
        while not self._is_closed.wait(POLL_SECONDS):
            self._follower.poll()

    def _watch_promises(self) -> None:
        """Keeps the live figures fresh. While the store is down, the last ones stay."""
        store, pause = FeedbackStore(), float(POLL_SECONDS)
        while not self._is_closed.wait(pause):
            start, name = time.monotonic(), self._follower.wanted().by_slot[MAIN].name
            with suppress(PickrankError, OSError):
                by_version = live_quality(store, name)
                with self._lock:
                    self._metrics.set_live(name, by_version)
            pause = min(max((time.monotonic() - start) / _LIVE_SHARE, POLL_SECONDS), 300)
