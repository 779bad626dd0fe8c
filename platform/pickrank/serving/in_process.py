"""The whole server in one process, without Ray: one replica, its coordinator and its encoder."""

import logging
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import uvicorn
from fastapi import FastAPI

from pickrank.credentials import redact_record
from pickrank.encoders.pretrained import Pretrained
from pickrank.errors import PickrankError
from pickrank.serving.arguments import AppArguments
from pickrank.serving.coordinator import Coordinator
from pickrank.serving.routes import build_api
from pickrank.serving.service import Service
from pickrank.system.access import Access
from pickrank.system.devices import device_for
from pickrank.system.processes import http_url, listening_socket
from pickrank.system.threads import limited_threads

# As long as Ray Serve's, so that a client's idle connection is not closed under it sooner.
_KEEP_ALIVE_SECONDS = 90


@contextmanager
def application(arguments: AppArguments, host: str = "127.0.0.1") -> Iterator[FastAPI]:
    access = Access.from_environment(host, arguments.no_auth)
    pretrained = Pretrained(device_for(arguments.encoder_gpus > 0).type)
    coordinator = Coordinator(arguments.models, arguments.challenger_share > 0, arguments.feedback)
    with closing(coordinator), closing(Service.of(arguments, coordinator, pretrained)) as service:
        yield build_api(service, access)


@contextmanager
def serving_in_process(arguments: AppArguments, host: str, port: int) -> Iterator[str]:
    """Serves from a thread, and gives the URL. At the end, it finishes the requests under way."""
    with (
        listening_socket(host, port) as socket,
        limited_threads(1),
        application(arguments, host) as api,
    ):
        config = uvicorn.Config(
            api,
            log_level="error",
            access_log=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            ws="none",
        )
        logging.getLogger("uvicorn.error").addFilter(redact_record)
        server = uvicorn.Server(config)
        (thread := threading.Thread(target=server.run, args=([socket],), daemon=True)).start()
        try:
            while not server.started:
                thread.join(0.01)
                if not thread.is_alive():
                    raise PickrankError("the server did not start")
            yield http_url(host, socket.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join()
