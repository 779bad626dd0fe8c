"""A real Ray cluster of several nodes, each on a loopback address of its own."""

import os
import secrets
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from servers import Daemon, eventually, free_port, kill_tree, listens

PROGRAMS = Path(sys.executable).parent


def is_training_worker(process):
    try:
        return process.name().startswith("ray::RayTrainW") and process.status() != "zombie"
    except psutil.NoSuchProcess:  # The tests kill workers, so one may end while we look.
        return False


class Cluster:
    def __init__(self, folder, is_fake):
        self._folder = folder
        # Fake machines look for the head here, and find their own address without a route.
        self._host, self._port = ("127.0.0.1", 6379) if is_fake else ("127.0.0.2", free_port())
        self._dashboard_port = free_port()
        self.address = f"{self._host}:{self._port}"
        self.url = f"http://127.0.0.1:{self._dashboard_port}"
        self.nodes = []
        # What a client needs too.
        self.settings = {
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if is_fake else "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        # The nodes lack pickrank, so that a job works only if it is shipped.
        (folder / "site").mkdir()
        (folder / "site/pickrank.py").write_text(
            "raise ImportError('pickrank is not installed here')"
        )
        # In its HOME, this file keeps the dashboard from asking cloud metadata addresses.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self._environment = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith(("MLFLOW_TRACKING", "AWS_", "PICKRANK_"))
        } | {
            **self.settings,
            "HOME": str(folder),
            "PYTHONPATH": str(folder / "site"),
            "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
        }

    def start_head(self, *flags, **settings):
        flags = [
            "--head",
            f"--port={self._port}",
            f"--dashboard-port={self._dashboard_port}",
            *flags,
        ]
        command = self._command(self._host, "--num-cpus=0", *flags)
        self._head = Daemon(
            command, self._dashboard_port, env=self._environment | settings, cwd=self._folder
        )
        self._head.start()

    def add_node(self):
        number = len(self.nodes) + 3
        command = self._command(f"127.0.0.{number}", "--num-cpus=1", f"--address={self.address}")
        with (log := self._folder / f"node-{number}.log").open("w") as output:
            options = {"env": self._environment, "cwd": self._folder, "stderr": output}
            self.nodes.append(subprocess.Popen(command, stdout=output, **options))
        eventually(lambda: "Ray runtime started" in log.read_text(), 120)

    def training_workers(self):
        """Each live training worker, by its node."""
        return {
            node: process
            for node in self.nodes
            if node.poll() is None
            for process in psutil.Process(node.pid).children(recursive=True)
            if is_training_worker(process)
        }

    def mapping_workers(self):
        """The processes that are running a part of `map_shards`, which Ray puts in their titles."""
        found = []
        for node in self.nodes:
            with suppress(psutil.Error):
                children = psutil.Process(node.pid).children(recursive=True)
                found += [each for each in children if "MapBatches" in "".join(each.cmdline())]
        return found

    def kill_node(self, node):
        kill_tree(node.pid)
        node.wait()

    def close(self):
        for node in self.nodes:
            if node.poll() is None:
                self.kill_node(node)
        self._head.kill()
        eventually(lambda: not listens(self._dashboard_port))

    def _command(self, address, *flags):
        own_ports = [
            "--min-worker-port=0",
            "--max-worker-port=0",
            "--dashboard-agent-listen-port=0",
        ]
        place = [f"--node-ip-address={address}", "--object-store-memory=400000000"]
        return [PROGRAMS / "ray", "start", "--block", *place, *own_ports, *flags]


@contextmanager
def ray_cluster(folder, nodes, *flags, **settings):
    cluster = Cluster(folder, is_fake="RAY_FAKE_CLUSTER" in settings)
    cluster.start_head(*flags, **settings)
    try:
        for _ in range(nodes):
            cluster.add_node()
        yield cluster
    finally:
        cluster.close()
