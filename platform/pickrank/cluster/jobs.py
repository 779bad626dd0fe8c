"""Runs a pickrank command as a Ray job."""

import logging
import os
import platform
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import ray
from ray.job_submission import JobSubmissionClient

from pickrank.credentials import redact
from pickrank.errors import InputError, PickrankError, first_line

_POLL_SECONDS = 1
_SILENCE_SECONDS = 60


class Jobs:
    """A client for the jobs of the Ray cluster whose dashboard is at `address`."""

    def __init__(self, address: str) -> None:
        if not address.startswith(("http://", "https://")):
            raise InputError("--address is the URL of Ray's dashboard, such as http://HEAD:8265")
        self._address = address
        logging.getLogger("ray").setLevel(logging.ERROR)
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
        # Ray's client would prefer these variables to the address that it is given.
        overrides = dict.fromkeys(("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"), address)
        with self._ray_errors(), mock.patch.dict(os.environ, overrides):
            self._client = JobSubmissionClient(address)

    def check_versions(self) -> None:
        """Raises InputError unless the cluster has our Ray version and our minor Python version."""
        with self._ray_errors():
            response = self._client._do_request("GET", "/api/v0/cluster_metadata")
            response.raise_for_status()
        theirs = response.json()["data"]
        for name, here, there, parts in [
            ("Ray", ray.__version__, theirs["rayVersion"], 3),
            ("Python", platform.python_version(), theirs["pythonVersion"], 2),
        ]:
            if here.split(".")[:parts] != there.split(".")[:parts]:
                raise InputError(
                    f"the cluster has {name} {there}, and this machine {here}; install the "
                    "cluster's here, or build its image from this checkout"
                )

    def submit(self, arguments: Sequence[str], runtime: dict[str, Any]) -> str:
        """Starts `pickrank` with those arguments as a job, and returns the job's id."""
        entrypoint = shlex.join(["python", "-m", "pickrank", *arguments])
        with self._ray_errors():
            return str(self._client.submit_job(entrypoint=entrypoint, runtime_env=runtime))

    def follow(self, job_id: str) -> int:
        """Copies the job's log to standard error until the job ends. Returns its exit status."""
        shown = 0  # Characters of the log that have been copied.
        heard_at = time.monotonic()
        while True:
            try:
                with self._ray_errors():
                    job = self._client.get_job_info(job_id)
                    text = self._client.get_job_logs(job_id)
            except PickrankError as error:
                if time.monotonic() - heard_at > _SILENCE_SECONDS:
                    still = f"job {job_id} may still run, so ask `ray job status {job_id}`"
                    raise PickrankError(f"{still} ({error})") from error
            else:
                print(redact(text[shown:]), end="", file=sys.stderr, flush=True)
                shown = max(shown, len(text))
                heard_at = time.monotonic()
                if job.status.is_terminal():
                    break
            time.sleep(_POLL_SECONDS)
        if job.status == "SUCCEEDED":
            return 0
        if job.driver_exit_code not in (1, 2, 3):
            raise PickrankError(f"job {job_id} ended as {job.status}: {first_line(job.message)}")
        return int(job.driver_exit_code)

    def log(self, job_id: str) -> str:
        with self._ray_errors():
            return str(self._client.get_job_logs(job_id))

    @contextmanager
    def _ray_errors(self) -> Iterator[None]:
        """Turns a failure of Ray or of the network into a one-line PickrankError."""
        try:
            yield
        except (OSError, RuntimeError, ray.exceptions.RayError) as error:
            raise PickrankError(f"Ray at {self._address} failed: {first_line(error)}") from error
