"""Logs on Ray: its own go to a file, and pickrank's come from its processes to the driver."""

import json
import logging
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

from pickrank.credentials import redact_record
from pickrank.settings import log_file
from pickrank.system.progress import log

_FORWARDED = re.compile(r"pickrank record ([0-9a-f]{32}): (\{.*\})")
_FORWARDED_FIELDS = ("levelno", "levelname", "stage", "share_done")


@cache
def log_to_driver() -> None:
    """In one of Ray's processes, sends pickrank's log to the driver's, as Ray forwards output."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_AsOneLine())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)


class _AsOneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {name: value for name, value in vars(record).items() if name in _FORWARDED_FIELDS}
        fields["msg"] = record.getMessage()
        return f"pickrank record {uuid.uuid4().hex}: {json.dumps(fields)}"


@contextmanager
def logging_to_file() -> Iterator[Path]:
    """Sends Ray's messages to a new log file instead of the terminal, and yields its path."""
    path = log_file("ray")
    handler = logging.FileHandler(path)
    handler.addFilter(redact_record)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    # Nodes that share a machine share their log folder, and each of them forwards every line.
    seen: set[str] = set()

    def write(message: dict[str, Any], ignore_prefix: bool) -> None:
        for ours in filter(None, map(_FORWARDED.fullmatch, message["lines"])):
            fields = json.loads(ours[2]) | {"name": log.name, "is_forwarded": True}
            if ours[1] not in seen and log.isEnabledFor(fields["levelno"]):
                seen.add(ours[1])
                log.handle(logging.makeLogRecord(fields))
        fields = {"name": "ray", "levelname": "WARNING", "msg": "\n".join(message["lines"])}
        handler.handle(logging.makeLogRecord(fields))

    with ExitStack() as stack:
        stack.callback(handler.close)
        for name in ("ray", "ray.data", "ray.serve", "ray.train"):
            logger = logging.getLogger(name)
            stack.enter_context(mock.patch.multiple(logger, handlers=[handler], propagate=False))
        # Ray prints a lost worker or node to standard output, which is for results.
        stack.enter_context(mock.patch("ray._private.worker.print_to_stdstream", write))
        yield path
