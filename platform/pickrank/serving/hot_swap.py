"""The versions that one replica holds. A new one is loaded and warmed beside the old."""

import hashlib
import random
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count, takewhile

from pickrank.encoders.embedder import Embedder
from pickrank.errors import PickrankError, first_line
from pickrank.feedback.store import FeedbackStore, StoreDownError
from pickrank.model.answering import answer
from pickrank.model.model import Model
from pickrank.registry.names import CHALLENGER
from pickrank.schema.parsing import parse
from pickrank.schema.replies import ModelIdentity
from pickrank.schema.requests import DEFAULT_SAMPLES, RankRequest
from pickrank.serving.alias_follower import MAIN, RETRY_SECONDS, WantedVersions
from pickrank.serving.coordinator import Coordinator, ReplicaReport
from pickrank.serving.example import warm_up_request
from pickrank.serving.freshness import Fresh
from pickrank.serving.prometheus import Observation
from pickrank.settings import Limits
from pickrank.stored.bundle import StoredFiles, read_bundle
from pickrank.system.progress import log

SYNC_SECONDS = 1
_MAX_UNSENT = 100_000


class LiveModels:
    """The main version and the challenger, which a thread keeps as the coordinator wants them."""

    def __init__(
        self,
        reference: str,
        coordinator: Coordinator,
        embedder: Embedder,
        limits: Limits,
        challenger_share: float = 0,
        store: FeedbackStore | None = None,
    ) -> None:
        """With a `store`, the versions take in its live items and picks."""
        self._reference, self._store = reference, store
        self.limits = limits
        self._coordinator = coordinator
        self._embedder = embedder
        self._challenger_share = challenger_share
        self._id = uuid.uuid4().hex
        self._held: dict[str, Fresh] = {}
        # For each slot: the version that did not load, when, and why.
        self._failures: dict[str, tuple[ModelIdentity, float, str]] = {}
        self._observations: deque[Observation] = deque(maxlen=_MAX_UNSENT)
        # Those of a report that got no reply, and how many observations came before them.
        self._unconfirmed: list[Observation] = []
        self._offset = 0
        self._reporting = threading.Lock()
        self._is_closed = threading.Event()

        self._wanted = self.report()
        self._follow(self._wanted)
        if MAIN not in self._held:
            if not self._wanted.last_good:
                raise PickrankError(self._failures[MAIN][2])
            self._held[MAIN] = self._load(self._wanted.last_good)
        self.report()
        threading.Thread(target=self._sync, daemon=True).start()
        if store:  # A thread of its own, so that a store which hangs holds up no promotion.
            threading.Thread(target=self._keep_fresh, daemon=True).start()

    @property
    def main(self) -> Model:
        return self._held[MAIN].serving

    @property
    def challenger(self) -> Model | None:
        return held.serving if (held := self._held.get(CHALLENGER)) else None

    @property
    def trial(self) -> tuple[str, str, float] | None:
        """The champion's version, the challenger's, and its share."""
        main, other = self.main.identity, self.challenger
        if not other or other.identity == main:
            return None
        return main.version, other.identity.version, self._challenger_share

    def refresh(self) -> None:
        for held in self._held.copy().values():
            held.refresh()

    @property
    def problems(self) -> list[str]:
        own = [why for _, _, why in list(self._failures.values())]
        return [*self._wanted.problems.values(), *own]

    def for_group(self, group: str | None) -> Model:
        """Chooses a request's version: the same one for a whole group, or else one at random."""
        if not (challenger := self.challenger):
            return self.main
        # A hash of its own: the splits' would send only training groups to the challenger.
        digest = group and hashlib.sha256(f"challenger {group}".encode()).digest()
        ticket = int.from_bytes(digest) / 2**256 if digest else random.random()
        return challenger if ticket < self._challenger_share else self.main

    def observe(self, metric: str, labels: tuple[str, ...] = (), value: float = 1) -> None:
        self._observations.append(Observation(metric, labels, value))

    def report(self) -> WantedVersions:
        """Tells the coordinator what happened here. If that fails, the next report repeats it."""
        with self._reporting:
            room = min(len(self._observations), _MAX_UNSENT - len(self._unconfirmed))
            observations = self._unconfirmed + [self._observations.popleft() for _ in range(room)]
            self._unconfirmed = observations
            held = {slot: each.loaded.identity for slot, each in self._held.copy().items()}
            problems = {slot: why for slot, (_, _, why) in self._failures.copy().items()}
            report = ReplicaReport(
                self._id, self._reference, held, problems, observations, self._offset
            )
            wanted = self._coordinator.exchange(report)
            self._unconfirmed, self._offset = [], self._offset + len(observations)
            return wanted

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
                self._wanted = self.report()
                self._follow(self._wanted)
            except Exception as error:  # The coordinator is restarting. Serving goes on.
                log.warning(f"Cannot reach the coordinator: {first_line(error)}")

    def _keep_fresh(self) -> None:
        is_down = False
        while not self._is_closed.wait(SYNC_SECONDS):
            try:
                self.refresh()
                is_down = False
            except Exception as error:  # Serving goes on with the items and counts that it has.
                if not is_down:
                    log.warning(f"Live items and counts wait: {first_line(error)}")
                is_down = True

    def _follow(self, wanted: WantedVersions) -> None:
        if CHALLENGER not in wanted.by_slot:
            self._held.pop(CHALLENGER, None)
        # A failure is forgotten once its version is no longer wanted.
        self._failures = {
            slot: failure
            for slot, failure in self._failures.items()
            if failure[0] == wanted.by_slot.get(slot)
        }
        for slot, version in wanted.by_slot.items():
            failure = self._failures.get(slot)
            is_resting = failure and time.monotonic() - failure[1] < RETRY_SECONDS
            is_held = slot in self._held and self._held[slot].loaded.identity == version
            if is_resting or is_held:
                continue
            try:
                self._held[slot] = self._load(version)
            except Exception as error:  # Whatever went wrong, the old version goes on serving.
                why = f"{version} did not load: {first_line(error)}"
                self._failures[slot] = version, time.monotonic(), why
                log.error(why)
            else:
                self._failures.pop(slot, None)
                log.info(f"Serving {version}" + (" as the challenger" if slot != MAIN else ""))

    def _load(self, version: ModelIdentity) -> Fresh:
        """Loads a version and runs every step once, so that its first request is not slow."""

        def read(name: str) -> Iterable[bytes]:
            piece = partial(self._coordinator.piece, self._reference, version, name)
            return takewhile(bool, map(piece, count()))

        stored = read_bundle(StoredFiles(read), str(version))
        model = replace(stored, identity=version, embedder=self._embedder)
        request = warm_up_request(model) | {"samples": min(DEFAULT_SAMPLES, self.limits.samples)}
        answer(model, parse(RankRequest, request), self.limits)
        model.warm_retrieval()
        fresh = Fresh(model, self._store)
        # At once, or a promotion would bring removed items back for a moment.
        with suppress(StoreDownError, OSError):
            fresh.refresh()
        return fresh
