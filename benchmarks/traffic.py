"""Servers on loopback, and a client that costs little enough to share their cores."""

import asyncio
import base64
import re
import time
import urllib.request
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import cycle, takewhile
from typing import Any

import numpy as np
import psutil
from pydantic_core import from_json, to_json

from commands import running
from pickrank.system.processes import check_port_is_free

HOST = "127.0.0.1"
CLIENTS = 8


def in_base64(vector: np.ndarray) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


@dataclass
class Traffic:
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    # By the request's number, if they were asked for.
    replies: dict[int, Any] = field(default_factory=dict)

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


@dataclass(frozen=True)
class Server:
    port: int
    process: psutil.Process

    def get(self, route: str) -> Any:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{HOST}:{self.port}{route}", timeout=60) as reply:
            return from_json(reply.read())

    def wait_for(self, version: str | None = None) -> None:
        deadline = time.monotonic() + 300
        while self.process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            with suppress(OSError):
                if version in (self.get("/readyz")["model"]["version"], None):
                    return
            time.sleep(0.1)
        raise SystemExit("the server did not get ready")

    def send(
        self,
        bodies: Iterable[bytes],
        route: str = "/v1/rank",
        keep: bool = False,
        clients: int = CLIENTS,
    ) -> Traffic:
        """Each client sends a request when its last one is answered. A failure stops all."""
        traffic, numbered = Traffic(), enumerate(bodies)
        head = (
            f"POST {route} HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\n".encode()
        )

        async def client() -> None:
            reader, writer = await asyncio.open_connection(HOST, self.port)
            for number, body in numbered:
                start = time.perf_counter()
                writer.write(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body))
                headers = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)content-length: (\d+)", headers)
                reply = await reader.readexactly(int(length[1]) if length else 0)
                if not headers.startswith(b"HTTP/1.1 200"):
                    raise RuntimeError(f"{route} failed: {headers[:40]!r} {reply[:300]!r}")
                traffic.latencies.append(time.perf_counter() - start)
                if b"connection: close" in headers.lower():  # As HAProxy does when it reloads.
                    writer.close()
                    reader, writer = await asyncio.open_connection(HOST, self.port)
                if keep:
                    traffic.replies[number] = from_json(reply)
            writer.close()

        async def all_clients() -> None:
            await asyncio.gather(*(client() for _ in range(clients)))

        start = time.perf_counter()
        asyncio.run(all_clients())
        traffic.seconds = time.perf_counter() - start
        return traffic

    def load(self, bodies: Iterable[bytes], seconds: float) -> Traffic:
        deadline = time.monotonic() + seconds
        return self.send(takewhile(lambda _: time.monotonic() < deadline, bodies))


@contextmanager
def served(model: object, *flags: str) -> Iterator[Server]:
    """On one replica."""
    port = check_port_is_free(HOST, 0)
    with running("serve", model, "--port", port, "--max-replicas=1", *flags) as process:
        (server := Server(port, process)).wait_for()
        yield server


def rates(servers: list[Server], requests: list[dict[str, Any]]) -> list[float]:
    """Each one's median over several turns, so that a busy moment does not fall on one."""
    bodies = [to_json(request) for request in requests]
    turns = [[server.load(cycle(bodies), 2).rate for server in servers] for _ in range(5)]
    return np.median(turns, axis=0).tolist()
