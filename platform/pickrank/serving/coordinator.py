"""The one process of a server that follows the registry and sums the replicas' metrics."""

import threading
import time
from collections import deque
from collections.abc import Sequence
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
from pickrank.stored.bundle import manifest_of
from pickrank.system.shared_files import PIECE_BYTES

POLL_SECONDS = 2
# The live figures take about this share of the store's time at most.
_LIVE_SHARE = 0.02
# A replica that has been silent for this long is gone.
_SILENT_SECONDS = 5
_MOST_PREVIEWS, _LARGEST_PREVIEW_BYTES = 256, 2**18


class ReplicaReport(NamedTuple):
    """What a replica tells the coordinator every second. `held` and `problems` are by slot."""

    replica: str
    # The model, as the server was given it.
    reference: str
    held: dict[str, ModelIdentity]
    problems: dict[str, str]
    observations: list[Observation]
    # How many observations the replica had before these. It sends them again if it gets no reply.
    offset: int


class Coordinator:
    """Tells the replicas which versions to hold, and adds up what they observe."""

    def __init__(
        self, models: Sequence[str], has_challenger: bool = False, has_feedback: bool = False
    ) -> None:
        """Fails only if it can find none of the models."""
        self._models, self._has_challenger = models, has_challenger
        self._followers: dict[str, Follower] = {}
        self._unfound: dict[str, PickrankError] = {}
        self._find_the_rest()
        if not self._followers:
            raise self._unfound[models[0]]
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
        if not (follower := self._followers.get(report.reference)):
            raise PickrankError(str(self._unfound.get(report.reference)))
        if MAIN in report.held:
            follower.confirm(report.held[MAIN])
        return follower.wanted()

    def piece(self, reference: str, version: ModelIdentity, name: str, number: int) -> bytes:
        """Returns a piece of one of a version's files. The one after the last is empty."""
        content = self._followers[reference].files(version)[name]
        return bytes(content[number * PIECE_BYTES : (number + 1) * PIECE_BYTES])

    def main_versions(self) -> list[ModelIdentity]:
        return [each.wanted().by_slot[MAIN] for each in self._followers.values()]

    def hold_preview(self, impression: Impression) -> None:
        """Keeps the page's example in memory, since its pick may come to any replica."""
        if impression.size <= _LARGEST_PREVIEW_BYTES:
            self._previews.append(impression)

    def preview(self, request_id: str) -> Impression | None:
        return next((held for held in self._previews.copy() if held.request_id == request_id), None)

    def tasks(self) -> list[Task]:
        """Returns what the main versions need of pretrained models, to warm an encoder up with."""
        tasks: list[Task] = []
        for follower in self._followers.values():
            wanted = follower.wanted()
            manifest = manifest_of(follower.files(wanted.last_good or wanted.by_slot[MAIN]))
            if manifest.encoder:
                tasks += [Encode(manifest.encoder, role) for role in ROLES]
            if manifest.base.cross_encoder:
                tasks.append(ScorePairs(manifest.base.cross_encoder))
        return list(dict.fromkeys(tasks))

    def metrics(self) -> bytes:
        with self._lock:
            reports = [report for _, report in self._reports.values()]
            problems = {
                p for each in self._followers.values() for p in each.wanted().problems.values()
            }
            problems.update(self._unfound)
            held = []
            for report in reports:
                problems.update(report.problems.values())
                held += [(each.name, each.version) for each in set(report.held.values())]
            return self._metrics.text(held, len(problems))

    def close(self) -> None:
        self._is_closed.set()

    def _follow(self) -> None:
        while not self._is_closed.wait(POLL_SECONDS):
            for follower in self._followers.values():
                follower.poll()
            self._find_the_rest()

    def _find_the_rest(self) -> None:
        for model in (each for each in self._models if each not in self._followers):
            try:
                # Replaced and not changed, as other threads read them.
                self._followers = self._followers | {model: Follower(model, self._has_challenger)}
                self._unfound = {name: e for name, e in self._unfound.items() if name != model}
            except PickrankError as error:
                self._unfound = self._unfound | {model: error}

    def _watch_promises(self) -> None:
        """Keeps the live figures fresh. While the store is down, the last ones stay."""
        store, pause = FeedbackStore(), float(POLL_SECONDS)
        while not self._is_closed.wait(pause):
            start = time.monotonic()
            with suppress(PickrankError, OSError):
                by_model = {
                    each.name: live_quality(store, each.name) for each in self.main_versions()
                }
                with self._lock:
                    self._metrics.set_live(by_model)
            pause = min(max((time.monotonic() - start) / _LIVE_SHARE, POLL_SECONDS), 300)
