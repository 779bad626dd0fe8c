"""Real servers on loopback, each for the length of a block."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import uvicorn
from fastapi.testclient import TestClient

from pickrank.encoders.embedder import Embedder
from pickrank.settings import Limits
from pickrank.system.processes import check_port_is_free


def free_port():
    return check_port_is_free("127.0.0.1", 0)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} seconds"
        time.sleep(0.05)
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def api(model, feedback=False, challenger_share=0):
    """One replica's application, without Ray."""
    from pickrank.feedback.recorder import Recorder
    from pickrank.feedback.store import FeedbackStore
    from pickrank.serving.coordinator import Coordinator
    from pickrank.serving.hot_swap import LiveModels
    from pickrank.serving.routes import build_api
    from pickrank.serving.service import Service

    with closing(Coordinator(str(model), challenger_share > 0, feedback)) as coordinator:
        models = LiveModels(coordinator, Embedder(), Limits.from_environment(), challenger_share)
        with closing(Service(models, Recorder(FeedbackStore()) if feedback else None)) as service:
            yield build_api(service)


@contextmanager
def api_client(model, **options):
    with api(model, **options) as app, TestClient(app) as client:
        yield client


@contextmanager
def api_server(model, **options):
    with api(model, **options) as app:
        server = uvicorn.Server(uvicorn.Config(app, port=free_port(), log_level="error"))
        (thread := threading.Thread(target=server.run)).start()
        try:
            eventually(lambda: server.started)
            yield f"http://127.0.0.1:{server.config.port}"
        finally:
            server.should_exit = True
            thread.join()


def kill_tree(pid):
    with suppress(psutil.NoSuchProcess):
        for process in [root := psutil.Process(pid), *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class Daemon:
    """A program that listens on a port, and can be killed and started again."""

    def __init__(self, command, port, **options):
        self._command, self.port, self._options = [*map(str, command)], port, options
        self.process = None

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self._command, **quiet | self._options)
        eventually(lambda: self.process.poll() is not None or listens(self.port), 180)
        assert self.process.returncode is None, self._command

    def kill(self):
        if self.process.poll() is None:
            kill_tree(self.process.pid)
            self.process.wait()
        eventually(lambda: not listens(self.port))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


def api_process(model):
    """One replica's application with feedback, in a process of its own."""
    script = (
        "import sys, servers, uvicorn\n"
        "with servers.api(sys.argv[1], feedback=True) as app:\n"
        "    uvicorn.run(app, port=int(sys.argv[2]))"
    )
    command = [sys.executable, "-c", script, model, port := free_port()]
    return Daemon(command, port, cwd=Path(__file__).parent)


def mlflow_server(folder):
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--workers=1",
        "--port",
        port := free_port(),
    ]
    command += [f"--backend-store-uri=sqlite:///{folder}/mlflow.db"]
    command += [f"--artifacts-destination={folder}/artifacts"]
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    return Daemon(command, port, env=os.environ | settings | {"MLFLOW_MODEL_CATALOG_URI": ""})


@contextmanager
def s3_server(bucket):
    """Gives the variables that point pyarrow at it."""
    import boto3

    port = free_port()
    with Daemon([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port):
        url = f"http://127.0.0.1:{port}"
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        boto3.client("s3", "us-east-1", endpoint_url=url, **keys).create_bucket(Bucket=bucket)
        yield {name.upper(): value for name, value in keys.items()} | {
            "AWS_ENDPOINT_URL": url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


def postgres_programs():
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    return next((Path(path).resolve().parent for path in found if path), None)


@contextmanager
def postgres_server():
    programs, port = postgres_programs(), free_port()
    # PostgreSQL refuses to run as root.
    user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, "nobody")
        options = ["-D", folder, "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([programs / "initdb", *options], check=True, capture_output=True, **user)
        command = [programs / "postgres", "-D", folder, "-k", folder, "-h", "127.0.0.1", "-p", port]
        with Daemon(command, port, **user) as server:
            ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            eventually(lambda: subprocess.run(ready).returncode == 0)
            yield server
