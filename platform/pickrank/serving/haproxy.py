"""The settings under which a private Ray puts HAProxy in front of the replicas.

Ray's own proxy is a Python process, which spends more time on a request than ranking it takes.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from pickrank.system.processes import check_port_is_free, environment_with

# Ray's defaults for these are one folder in /tmp, which every server and every user would share.
_FILES = {
    "CONFIG_FILE_LOC": "haproxy.cfg",
    "SOCKET_PATH": "admin.sock",
    "SERVER_STATE_BASE": "",
    "SERVER_STATE_FILE": "state",
    "EXPORTER_SOCKET_PATH": "exporter.sock",
    "METRICS_SOCKET_PATH": "metrics.sock",
    # Nothing listens there. By default, each request is reported to the machine's syslog.
    "LOG_TARGET": "log.sock",
}


@contextmanager
def fast_proxy() -> Iterator[None]:
    """Sets the variables that a Ray started in the block reads. A user's own values win."""
    # Ray adds its node's long id to each path, and a socket's path may have only about 100 bytes.
    short_root = "/tmp" if os.access("/tmp", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="pickrank-", dir=short_root) as folder:
        of_haproxy = {name: f"{folder}/{file}" for name, file in _FILES.items()} | {
            # When a replica dies, HAProxy hangs up on the clients whose requests it had, unless it
            # may send those again. Every route is safe to repeat. It can repeat only a request
            # that it has read whole. Ray has no setting for that option, so it follows as a line.
            "RETRY_ON": "conn-failure empty-response\n    option http-buffer-request",
            # Only once, in case it was the request that ended the replica.
            "RETRIES": "1",
            "TUNE_BUFSIZE": str(2**17),
            "METRICS_ENABLED": "0",
            "METRICS_PORT": str(check_port_is_free("127.0.0.1", 0)),
            "STATS_PORT": str(check_port_is_free("127.0.0.1", 0)),
        }
        settings = {f"RAY_SERVE_HAPROXY_{name}": value for name, value in of_haproxy.items()} | {
            "RAY_SERVE_ENABLE_HA_PROXY": "1",
            "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
            # The default of 30 is for a cloud's load balancer, and would delay every Ctrl-C.
            "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "2",
        }
        is_wanted = sys.platform == "linux" and os.environ.get("RAY_SERVE_ENABLE_HA_PROXY") != "0"
        ours = {name: value for name, value in settings.items() if name not in os.environ}
        with environment_with(ours if is_wanted else {}):
            yield
