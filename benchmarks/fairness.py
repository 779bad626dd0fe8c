"""How long a light request takes beside each kind of heavy one, for `serving.py`."""

import base64
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

import numpy as np
from pydantic_core import to_json

from traffic import HOST, Server

_SECONDS = 6


def heavy_requests(dim: int) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each one's name, route and body. All are at or near a default limit."""
    random = np.random.default_rng()

    def texts(count: int, words: int) -> list[str]:
        return [" ".join(map(str, row)) for row in random.integers(10**6, size=(count, words))]

    vectors = random.standard_normal((2_000, dim)).astype("<f4")
    packed = [{"embedding": base64.b64encode(vector).decode()} for vector in vectors]
    features = {f"feature {n}": n for n in range(500)}
    lists = {
        "300 long texts": {"candidates": texts(300, 300)},
        "2,000 texts in 30 MB": {"candidates": texts(2_000, 2_200)},
        "one text of 30 MB": {"candidates": ["word " * 6_000_000, "other"]},
        "2,000 JSON vectors": {"candidates": vectors.tolist()},
        "2,000 vectors and 4,096 samples": {"candidates": packed, "samples": 4_096},
        "250,000 exact draws": {"candidates": packed[:61], "samples": 4_096, "exact": True},
        "a million features": {"candidates": [each | {"features": features} for each in packed]},
    }
    for name, request in lists.items():
        yield name, "/v1/rank", request | {"query": "hello"}
    sampled = {"inputs": ["hello"], "samples": 4_096, "return_samples": True}
    yield "1.5 million returned numbers", "/v1/uncertainty", sampled


def latencies_beside(server: Server, light: Iterator[bytes], route: str, heavy: Any) -> list[float]:
    """One client sends light requests, while another repeats the heavy one and then leaves."""
    body, ends = to_json(heavy), time.monotonic() + _SECONDS
    head = f"POST {route} HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\n"
    head += f"Connection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    message, statuses = head.encode() + body, set()

    def send_heavy() -> None:
        while (left := ends - time.monotonic()) > 0:
            with suppress(TimeoutError), socket.create_connection((HOST, server.port), left) as own:
                own.sendall(message)
                statuses.add(own.recv(12))
                while own.recv(2**20):
                    pass

    (thread := threading.Thread(target=send_heavy)).start()
    traffic = server.send(takewhile(lambda _: time.monotonic() < ends, light), clients=1)
    thread.join()
    if statuses - {b"HTTP/1.1 200"}:
        raise SystemExit(f"a heavy request was refused: {statuses}")
    return traffic.latencies
