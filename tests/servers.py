"""Real servers on loopback, each for the length of a block."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from pickrank.serving.arguments import AppArguments
from pickrank.serving.in_process import application
from pickrank.serving.server import serving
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
def api_client(model, host="127.0.0.1", **options):
    """The server's application, with no socket."""
    models = list(map(str, model if isinstance(model, list) else [model]))
    with application(AppArguments(model=models, **options), host) as app, TestClient(app) as client:
        yield client


def api_server(model, **options):
    return serving(
        list(map(str, model if isinstance(model, list) else [model])),
        "127.0.0.1",
        0,
        in_process=True,
        **options,
    )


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
    """A server with feedback, in a process of its own."""
    flags = ["--in-process", "--feedback", "--port", port := free_port()]
    return Daemon([sys.executable, "-m", "pickrank", "serve", model, *flags], port)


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


def use_new_database(server, monkeypatch):
    import psycopg

    url = f"postgresql://test@127.0.0.1:{server.port}"
    name = f"db{uuid.uuid4().hex}"
    with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    monkeypatch.setenv("PICKRANK_FEEDBACK_URL", f"{url}/{name}")


def request_counts(client, route="/v1/rank"):
    """A route's requests by status, as `/metrics` has them."""
    counts = Counter()
    for family in text_string_to_metric_families(client.get("/metrics").text):
        for name, labels, value, *_ in family.samples:
            if name == "pickrank_requests_total" and labels["route"] == route:
                counts[int(labels["status"])] += value
    return counts
