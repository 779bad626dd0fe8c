"""The MLflow UI on the embedded store."""

import os
import socket
import subprocess
import sys
import time

import psutil

from pickrank.errors import InputError, PickrankError
from pickrank.registry import tracking
from pickrank.registry.moving import as_location
from pickrank.settings import artifact_root, log_file
from pickrank.system.access import is_loopback
from pickrank.system.processes import (
    check_port_is_free,
    deferring_interrupts,
    ending_processes,
    http_url,
)
from pickrank.system.progress import log


def run_ui(host: str, port: int, no_auth: bool = False) -> None:
    """Runs MLflow's UI in a child process, and blocks until it is interrupted or stops."""
    if not tracking.is_embedded():
        raise InputError("MLFLOW_TRACKING_URI is set: open that server's own UI, or unset it")
    if not (no_auth or is_loopback(host)):
        raise InputError(
            f"the UI has no key, so anyone who can reach {host or 'this machine'} could read and "
            "change every model; use an SSH tunnel, or allow that with --no-auth"
        )
    port = check_port_is_free(host, port)
    tracking.connect()
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1"]
    command += ["--backend-store-uri", tracking.tracking_uri(), "--host", host, "--port", str(port)]
    command += ["--default-artifact-root", as_location(artifact_root()), "--no-serve-artifacts"]
    # Job execution alone would start a dozen processes.
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    path = log_file("ui")
    log.info(f"Starting the MLflow UI (log: {path})")
    with ending_processes() as started, path.open("ab") as output:
        # Not `subprocess.run`: on Ctrl-C it kills the parent first, and orphans the workers.
        with deferring_interrupts():
            server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
            started.append(psutil.Process(server.pid))
        while server.poll() is None and not _is_listening(host, port):
            time.sleep(0.2)
        if server.returncode is None:
            log.info(f"Ready at {http_url(host, port)}. Ctrl-C stops it.")
        if server.wait():
            raise PickrankError(f"the MLflow UI stopped; the cause is in {path}")


def _is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True
