"""Joins the Ray cluster at `RAY_ADDRESS`, or starts a private one that contacts nobody."""

import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray
from ray._private import ray_constants, services

from pickrank.cluster.job_variables import job_variables
from pickrank.cluster.ray_logs import logging_to_file
from pickrank.errors import InputError, PickrankError, first_line
from pickrank.settings import PACKAGE_FOLDER, home
from pickrank.system.processes import (
    deferring_interrupts,
    ending_processes,
    environment_with,
    keeping_signal_handlers,
)
from pickrank.system.progress import log

BUSY_MACHINE = "if the machine is busy or short of memory, try again later, or with --in-process"
# Ray gives a process 5 to 60 seconds to start or to answer, and a busy machine needs more. On one
# machine there is no network that could fail, so waiting longer costs nothing.
_PATIENCE = {
    "RAY_raylet_start_wait_time_s": "300",
    "RAY_worker_register_timeout_seconds": "600",
    "RAY_agent_register_timeout_ms": "600000",
    "RAY_health_check_failure_threshold": "60",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "120",
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "120",
    "RAY_SERVE_HAPROXY_STARTUP_TIMEOUT_S": "300",
}
# A cluster's token is fixed for the process: Ray caches the first one that it reads.
_TOKEN = secrets.token_hex(32)


def is_embedded() -> bool:
    """Tells whether pickrank starts a private Ray, because no cluster is named."""
    return not os.environ.get("RAY_ADDRESS")


@contextmanager
def ray_session() -> Iterator[None]:
    """Connects to Ray for the block. A connection that the caller made is used as it is."""
    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        path = stack.enter_context(logging_to_file())
        try:
            with keeping_signal_handlers():
                _connect(stack, path)
        except PickrankError:
            raise
        except Exception as error:  # Ray's timeout at the start has no class of its own.
            where = "start Ray" if is_embedded() else "reach the Ray cluster at RAY_ADDRESS"
            cure = f"{BUSY_MACHINE}. See" if is_embedded() else "see"
            raise PickrankError(f"cannot {where}: {first_line(error)}; {cure} {path}") from error
        with path.open("a") as file:
            print(f"Workers log to {session_folder() / 'logs'}", file=file)
        try:
            yield
        except ray.exceptions.RayError as error:
            lost = f"Ray lost a process ({first_line(error)})"
            raise PickrankError(f"{lost}; {BUSY_MACHINE}. See {path}") from error


def _connect(stack: ExitStack, log_path: Path) -> None:
    """Starts a private Ray or joins the cluster, and puts the cleanup on `stack`."""
    if is_embedded():
        log.info(f"Starting Ray (log: {log_path})")
        _start_private(stack)
    elif "@" in os.environ["RAY_ADDRESS"]:
        # Ray takes no password there, and its C++ code would print it past every filter.
        raise InputError("RAY_ADDRESS may hold no user or password; Ray takes RAY_AUTH_TOKEN")
    else:
        stack.callback(ray.shutdown)
        # A job already has its settings, and Ray refuses to be given them twice.
        is_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
        runtime = None if is_job else runtime_env()
        if runtime:
            runtime["env_vars"]["PICKRANK_HOME"] = str(home())
        ray.init(configure_logging=False, log_to_driver=True, runtime_env=runtime)


def runtime_env(named: Iterable[str] = ()) -> dict[str, Any]:
    """Returns a Ray runtime environment that carries this package and its settings.

    With it, the cluster's nodes need only pickrank's dependencies. `named` are further variables.
    """
    package, settings = str(PACKAGE_FOLDER), job_variables(named)
    return {"py_modules": [package], "excludes": ["__pycache__"], "env_vars": settings}


def _start_private(stack: ExitStack) -> None:
    """Starts a Ray on this machine for this process alone. Closing `stack` ends all of it."""
    patience = {name: os.environ.get(name, value) for name, value in _PATIENCE.items()}
    private_settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _TOKEN,
        # At Ray's own niceness of 15, any other work on the machine starves its workers.
        "RAY_worker_niceness": "0",
        # `ray.init` sets this itself, and `ray.shutdown` leaves it set.
        "PYTHONBREAKPOINT": "ray.util.rpdb._driver_set_trace",
    }
    stack.enter_context(environment_with(patience | private_settings))
    # In case the caller imported Ray before pickrank could set the variable.
    stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))

    # The dashboard process asks three cloud metadata addresses where it runs, even with usage
    # statistics off, unless this file is in its HOME. Ray has no switch for that.
    dashboard_home = stack.enter_context(tempfile.TemporaryDirectory(prefix="pickrank-"))
    Path(dashboard_home, "ray_bootstrap_config.yaml").write_text("{}")

    started = stack.enter_context(ending_processes(ray.shutdown))
    start_ray_process = services.start_ray_process

    def start_and_note(command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == ray_constants.PROCESS_TYPE_DASHBOARD:
            options["env_updates"] = (options.get("env_updates") or {}) | {"HOME": dashboard_home}
        with deferring_interrupts():
            info = start_ray_process(command, process_type, **options)
            started.append(psutil.Process(info.process.pid))
        return info

    # Every process of a node is started by this function, or descends from one that was.
    with mock.patch.object(services, "start_ray_process", start_and_note):
        # "local" never joins a cluster that happens to be running.
        ray.init("local", include_dashboard=False, configure_logging=False, log_to_driver=True)


def serve_host() -> str | None:
    """Returns the host on which Ray Serve listens, if it runs. Ray has no public way to ask."""
    from ray.serve.context import _get_global_client

    if ray.is_initialized() and (client := _get_global_client(False)):
        return client.http_config.host or ""
    return None


def session_folder() -> Path:
    node = ray._private.worker.global_worker.node
    return Path(node.get_session_dir_path()) if node else Path("the cluster")
