"""The MLflow UI on the embedded store."""

import os
import subprocess
import sys

from pickrank.errors import InputError, PickrankError
from pickrank.processes import check_port_is_free, ending_children
from pickrank.progress import log
from pickrank.registry import store
from pickrank.settings import log_file


def run_ui(host: str, port: int) -> None:
    """Blocks until interrupted."""
    if not store.is_embedded():
        raise InputError("MLFLOW_TRACKING_URI is set: open that server's own UI, or unset it")
    check_port_is_free(host, port)
    store.connect()
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1"]
    command += ["--backend-store-uri", store.tracking_uri(), "--host", host, "--port", str(port)]
    command += ["--default-artifact-root", str(store.artifact_root()), "--no-serve-artifacts"]
    # Job execution alone would start a dozen processes.
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    path = log_file("ui")
    log.info(f"Starting the MLflow UI at http://{host}:{port} (log: {path}). Ctrl-C stops it.")
    with ending_children(), path.open("ab") as output:
        # Not `subprocess.run`: on Ctrl-C it kills the parent first, and orphans the workers.
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        if server.wait():
            raise PickrankError(f"the MLflow UI stopped; the cause is in {path}")
