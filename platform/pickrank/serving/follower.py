"""Which versions a server should hold. One process asks MLflow, and the replicas ask that one."""

import hashlib
import io
import json
import threading
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from pickrank.errors import InputError, PickrankError, first_line
from pickrank.model.bundle import Bundle, is_bundle_folder
from pickrank.registry.names import CHALLENGER, ModelReference
from pickrank.settings import default_storage
from pickrank.system.progress import log
from pickrank.system.storage import Location

MAIN = "main"
# How long a version that failed is left alone.
RETRY_SECONDS = 30


class Release(NamedTuple):
    name: str
    version: str
    # A model that was deleted and trained again repeats its version numbers.
    created: float = 0

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"


@dataclass(frozen=True)
class Directive:
    # For the main slot and the challenger's: what to serve.
    wanted: dict[str, Release]
    last_good: Release | None
    problems: dict[str, str] = field(default_factory=dict)


class Follower:
    def __init__(self, model: str, has_challenger: bool = False) -> None:
        """Fails unless it can find a version, in the registry or else in its own storage."""
        self._lock = threading.Lock()
        self._files: dict[Release, dict[str, bytes]] = {}
        self._wanted: dict[str, Release] = {}
        self._last_good: Release | None = None
        self._problems: dict[str, str] = {}
        self._failed_at: dict[Release, tuple[float, str]] = {}
        self._references: dict[str, ModelReference] = {}
        self._kept: Location | None = None
        if is_bundle_folder(model):
            if has_challenger:
                raise InputError("a challenger is an alias, so serve a registered model")
            bundle = Bundle.load(model)
            self._wanted[MAIN] = release = Release(bundle.manifest.name, bundle.digest)
            self._files[release] = bundle.files()
            return

        from pickrank.registry import tracking

        self._references[MAIN] = reference = ModelReference.parse(model)
        if has_challenger:
            self._references[CHALLENGER] = ModelReference(reference.name, alias=CHALLENGER)
        key = hashlib.sha256(f"{tracking.tracking_uri()} {reference}".encode()).hexdigest()[:16]
        self._kept = Location.of(default_storage()) / f"last-good/{reference.name}-{key}.zip"
        self._read_kept()
        try:
            self._check(MAIN)
        except PickrankError:
            if not self._last_good:
                raise
            self._wanted[MAIN] = self._last_good
        self.poll()

    def poll(self) -> None:
        for slot in self._references:
            try:
                self._check(slot)
                self._problems.pop(slot, None)
            except Exception as error:  # Whatever went wrong, the old version goes on serving.
                if self._problems.get(slot) != (problem := first_line(error)):
                    log.error(f"Serving goes on with the last good version: {problem}")
                self._problems[slot] = problem

    def directive(self) -> Directive:
        with self._lock:
            return Directive(dict(self._wanted), self._last_good, dict(self._problems))

    def files(self, release: Release) -> dict[str, bytes]:
        return self._files[release]

    def confirm(self, release: Release) -> None:
        """A replica has loaded and warmed this version."""
        with self._lock:
            if release != self._wanted[MAIN] or release == self._last_good:
                return
            self._last_good, files = release, self._files[release]
        if self._kept:
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
                for name, content in (
                    files | {"release.json": json.dumps(release).encode()}
                ).items():
                    archive.writestr(name, content)
            try:
                self._kept.write_bytes(packed.getvalue())
            except (OSError, PickrankError) as error:
                log.warning(
                    f"Cannot keep {release} for a start without MLflow: {first_line(error)}"
                )

    def _check(self, slot: str) -> None:
        from pickrank.registry.versions import Registry

        registry, reference = Registry(), self._references[slot]
        version = registry.resolve(reference) if slot == MAIN else registry.find(reference)
        if not version:
            self._wanted.pop(slot, None)
            return
        release = Release(version.name, version.version, version.created)
        when, why = self._failed_at.get(release, (-RETRY_SECONDS, ""))
        if time.monotonic() - when < RETRY_SECONDS:
            raise PickrankError(why)
        try:
            files = self._files.get(release) or registry.bundle(version).files()
        except InputError as error:
            self._failed_at = {release: (time.monotonic(), str(error))}
            raise
        with self._lock:
            # A replica may still be fetching the version that was wanted a moment ago.
            needed = {*self._wanted.values(), self._last_good}
            self._files = {r: f for r, f in self._files.items() if r in needed} | {release: files}
            self._wanted[slot] = release

    def _read_kept(self) -> None:
        assert self._kept is not None
        with suppress(OSError, PickrankError, zipfile.BadZipFile, KeyError):
            with zipfile.ZipFile(io.BytesIO(self._kept.read_bytes())) as archive:
                files = {name: archive.read(name) for name in archive.namelist()}
            self._last_good = Release(*json.loads(files.pop("release.json")))
            self._files[self._last_good] = files
