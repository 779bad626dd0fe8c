"""The versions that one replica holds. A new one is loaded and warmed beside the old."""

import hashlib
import random
import threading
import time
import uuid
from collections import deque
from contextlib import suppress

from pickrank.data.embedding import Embedder
from pickrank.errors import PickrankError, first_line
from pickrank.model.bundle import Bundle
from pickrank.model.model import Responder
from pickrank.registry.names import CHALLENGER
from pickrank.serving.coordinator import Coordinator, ReplicaReport
from pickrank.serving.follower import MAIN, RETRY_SECONDS, Directive, Release
from pickrank.serving.prometheus import Observation
from pickrank.system.progress import log

SYNC_SECONDS = 1
_MAX_UNSENT = 100_000


class LiveModels:
    def __init__(
        self, coordinator: Coordinator, embedder: Embedder, challenger_share: float = 0
    ) -> None:
        self._coordinator = coordinator
        self._embedder = embedder
        self._challenger_share = challenger_share
        self._id = uuid.uuid4().hex
        self._held: dict[str, tuple[Release, Responder]] = {}
        # For each slot: the version that did not load, when, and why.
        self._failures: dict[str, tuple[Release, float, str]] = {}
        self._observations: deque[Observation] = deque(maxlen=_MAX_UNSENT)
        # Those of a report that got no reply, and how many observations came before them.
        self._unconfirmed: list[Observation] = []
        self._offset = 0
        self._reporting = threading.Lock()
        self._is_closed = threading.Event()

        self._directive = self.report()
        self._follow(self._directive)
        if MAIN not in self._held:
            if not self._directive.last_good:
                raise PickrankError(self._failures[MAIN][2])
            self._held[MAIN] = self._load(self._directive.last_good)
        self.report()
        threading.Thread(target=self._sync, daemon=True).start()

    @property
    def main(self) -> Responder:
        return self._held[MAIN][1]

    @property
    def challenger(self) -> Responder | None:
        return held[1] if (held := self._held.get(CHALLENGER)) else None

    @property
    def problems(self) -> list[str]:
        own = [why for _, _, why in list(self._failures.values())]
        return [*self._directive.problems.values(), *own]

    def for_group(self, group: str | None) -> Responder:
        """A group always gets the same side, on every replica. A request without one is drawn."""
        if not (challenger := self.challenger):
            return self.main
        # A hash of its own: the splits' would send only training groups to the challenger.
        digest = group and hashlib.sha256(f"challenger {group}".encode()).digest()
        ticket = int.from_bytes(digest) / 2**256 if digest else random.random()
        return challenger if ticket < self._challenger_share else self.main

    def observe(self, metric: str, labels: tuple[str, ...] = (), value: float = 1) -> None:
        self._observations.append(Observation(metric, labels, value))

    def report(self) -> Directive:
        """Tells the coordinator what happened here. If that fails, the next report repeats it."""
        with self._reporting:
            count = min(len(self._observations), _MAX_UNSENT - len(self._unconfirmed))
            observations = self._unconfirmed + [self._observations.popleft() for _ in range(count)]
            self._unconfirmed = observations
            held = {slot: release for slot, (release, _) in self._held.copy().items()}
            problems = {slot: why for slot, (_, _, why) in self._failures.copy().items()}
            report = ReplicaReport(self._id, held, problems, observations, self._offset)
            directive = self._coordinator.exchange(report)
            self._unconfirmed, self._offset = [], self._offset + len(observations)
            return directive

    def metrics(self) -> bytes:
        self.report()
        return self._coordinator.metrics()

    def close(self) -> None:
        """Sends the last observations, unless the coordinator is stopping too."""
        self._is_closed.set()

        def report() -> None:
            with suppress(PickrankError):
                self.report()

        (last := threading.Thread(target=report, daemon=True)).start()
        last.join(SYNC_SECONDS)

    def _sync(self) -> None:
        while not self._is_closed.wait(SYNC_SECONDS):
            try:
                self._directive = self.report()
                self._follow(self._directive)
            except Exception as error:  # The coordinator is restarting. Serving goes on.
                log.warning(f"Cannot reach the coordinator: {first_line(error)}")

    def _follow(self, directive: Directive) -> None:
        if CHALLENGER not in directive.wanted:
            self._held.pop(CHALLENGER, None)
        self._failures = {
            s: f for s, f in self._failures.items() if f[0] == directive.wanted.get(s)
        }
        for slot, release in directive.wanted.items():
            failure = self._failures.get(slot)
            is_resting = failure and time.monotonic() - failure[1] < RETRY_SECONDS
            if is_resting or release in self._held.get(slot, ()):
                continue
            try:
                self._held[slot] = self._load(release)
            except Exception as error:  # Whatever went wrong, the old version goes on serving.
                why = f"{release} did not load: {first_line(error)}"
                self._failures[slot] = release, time.monotonic(), why
                log.error(why)
            else:
                self._failures.pop(slot, None)
                log.info(f"Serving {release} as {slot}")

    def _load(self, release: Release) -> tuple[Release, Responder]:
        bundle = Bundle.read(self._coordinator.files(release).__getitem__, str(release))
        responder = Responder(bundle, release.name, release.version, self._embedder)
        responder.warm_up()
        return release, responder
