"""Which versions a server should hold. One process asks MLflow, and the replicas ask that one."""

import hashlib
import json
import threading
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field

from pickrank.errors import InputError, PickrankError, first_line
from pickrank.registry.names import CHALLENGER, ModelReference
from pickrank.schema.replies import ModelIdentity
from pickrank.settings import default_storage
from pickrank.stored.bundle import BundleFiles, StoredFiles, is_bundle_folder, read_bundle
from pickrank.system.progress import log
from pickrank.system.shared_files import pieces
from pickrank.system.storage import Location, check_format_version

MAIN = "main"
# How long a version that failed is left alone.
RETRY_SECONDS = 30
_IDENTITY_FILE = "release.json"
# Of the archive of the last good version. It is the archive's comment, and none means 1.
FORMAT_VERSION = 1


@dataclass(frozen=True)
class WantedVersions:
    """What every replica should hold."""

    # For the main slot and the challenger's: what to serve.
    by_slot: dict[str, ModelIdentity]
    # The newest main version that a replica has loaded, for when the wanted one does not load.
    last_good: ModelIdentity | None
    # For each slot, why its alias is not being followed.
    problems: dict[str, str] = field(default_factory=dict)


class Follower:
    """Follows a model's aliases in the registry, and holds the files of their versions."""

    def __init__(self, model: str, has_challenger: bool = False) -> None:
        """Fails unless it can find a version, in the registry or else in its own storage."""
        self._lock = threading.Lock()
        self._files: dict[ModelIdentity, BundleFiles] = {}
        self._wanted: dict[str, ModelIdentity] = {}
        self._last_good: ModelIdentity | None = None
        self._problems: dict[str, str] = {}
        self._failed_at: dict[ModelIdentity, tuple[float, str]] = {}
        self._references: dict[str, ModelReference] = {}
        self._kept: Location | None = None
        if is_bundle_folder(model):
            if has_challenger:
                raise InputError("a challenger is an alias, so serve a registered model")
            files = StoredFiles.of(Location.of(model))
            self._wanted[MAIN] = identity = read_bundle(files, model).identity
            self._files[identity] = dict(files)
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
        """Asks the registry where each alias is now."""
        for slot in self._references:
            try:
                self._check(slot)
                self._problems.pop(slot, None)
            except Exception as error:  # Whatever went wrong, the old version goes on serving.
                if self._problems.get(slot) != (problem := first_line(error)):
                    log.error(f"Serving goes on with the last good version: {problem}")
                self._problems[slot] = problem

    def wanted(self) -> WantedVersions:
        with self._lock:
            return WantedVersions(dict(self._wanted), self._last_good, dict(self._problems))

    def files(self, version: ModelIdentity) -> BundleFiles:
        return self._files[version]

    def confirm(self, version: ModelIdentity) -> None:
        """Notes that a replica has loaded this version, and keeps it for a start without MLflow."""
        with self._lock:
            if version != self._wanted[MAIN] or version == self._last_good:
                return
            self._last_good, files = version, self._files[version]
        if self._kept:
            try:
                with self._kept.create() as file, zipfile.ZipFile(file, "w") as archive:
                    for name, content in files.items():
                        archive.writestr(name, content)
                    identity = [version.name, version.version, version.created]
                    archive.writestr(_IDENTITY_FILE, json.dumps(identity))
                    archive.comment = str(FORMAT_VERSION).encode()
            except (OSError, PickrankError) as error:
                log.warning(
                    f"Cannot keep {version} for a start without MLflow: {first_line(error)}"
                )

    def _check(self, slot: str) -> None:
        from pickrank.registry.versions import Registry

        registry, reference = Registry(), self._references[slot]
        version = registry.resolve(reference) if slot == MAIN else registry.find(reference)
        if not version:
            self._wanted.pop(slot, None)
            return
        when, why = self._failed_at.get(version, (-RETRY_SECONDS, ""))
        if time.monotonic() - when < RETRY_SECONDS:
            raise PickrankError(why)
        try:
            files = self._files.get(version) or registry.model_and_files(version)[1]
        except InputError as error:
            self._failed_at = {version: (time.monotonic(), str(error))}
            raise
        with self._lock:
            # A replica may still be fetching the version that was wanted a moment ago.
            needed = {*self._wanted.values(), self._last_good}
            self._files = {each: held for each, held in self._files.items() if each in needed}
            self._files[version] = files
            self._wanted[slot] = version

    def _read_kept(self) -> None:
        assert self._kept is not None
        with suppress(OSError, PickrankError, zipfile.BadZipFile, KeyError, ValueError):
            with self._kept.open() as file, zipfile.ZipFile(file) as archive:
                check_format_version(str(self._kept), int(archive.comment or 1), FORMAT_VERSION)
                stored = StoredFiles(lambda name: pieces(archive.open(name)))
                files = {name: stored[name] for name in archive.namelist()}
            name, number, created = json.loads(bytes(files.pop(_IDENTITY_FILE)))
            self._last_good = ModelIdentity(name=name, version=number, created=created)
            self._files[self._last_good] = files
