"""Running the Serve application for the length of a command."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import ray
from ray import serve

from pickrank.cluster.capacity import check_capacity, is_one_machine
from pickrank.cluster.connect import BUSY_MACHINE, is_embedded, ray_session
from pickrank.errors import InputError, PickrankError
from pickrank.feedback.store import FeedbackStore
from pickrank.serving.arguments import AppArguments
from pickrank.serving.coordinator import Coordinator
from pickrank.serving.deployment import SQLITE_ON_NODES, build_app
from pickrank.serving.haproxy import fast_proxy
from pickrank.system.devices import device_for
from pickrank.system.processes import check_port_is_free, http_url
from pickrank.system.progress import log

APP_NAME = "pickrank"


@contextmanager
def serving_on_ray(arguments: AppArguments, host: str, port: int) -> Iterator[str]:
    """Starts Ray unless there is a cluster, deploys the application, and gives its URL."""
    # Found here first, so that a wrong name is a quick error and not a failed deployment.
    device_for(arguments.encoder_gpus > 0 and is_embedded() and not ray.is_initialized())
    with closing(Coordinator(arguments.models, arguments.challenger_share > 0)) as coordinator:
        defaults: dict[str, Any] = {"min_encoders": int(bool(coordinator.tasks()))}
        versions = ", ".join(map(str, coordinator.main_versions()))
    del coordinator
    if is_embedded() or not port:
        port = check_port_is_free(host, port)

    with fast_proxy() if is_embedded() else nullcontext(), ray_session():
        if arguments.feedback and FeedbackStore().is_sqlite and not is_one_machine():
            raise InputError(SQLITE_ON_NODES)
        if is_embedded():
            # Nothing else runs on a private Ray, so the replica bounds alone limit it.
            defaults |= {"cpus": 0, "max_replicas": int(ray.cluster_resources()["CPU"])}
        # Its host and port would be ignored, and its application replaced and then removed.
        if serve.status().proxies:
            raise InputError(
                "Ray Serve already runs on this cluster; add pickrank to its config, as in "
                "serve/config.yaml, or unset RAY_ADDRESS"
            )
        arguments = arguments.model_copy(update=defaults | arguments.model_dump(exclude_unset=True))
        if arguments.encoder_gpus:
            check_capacity(1, gpu=True, what="encoder")
        if arguments.cpus:
            replicas = arguments.min_replicas + arguments.min_encoders
            check_capacity(replicas, gpu=False, what="replica")
        log.info(f"Starting Ray Serve with {versions}")
        try:
            _start(arguments, host, port)
            yield http_url(host, port)
        finally:
            # This waits for the requests that are under way.
            serve.delete(APP_NAME)
            if not is_embedded():
                serve.shutdown()


def _is_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING


def _start(arguments: AppArguments, host: str, port: int) -> None:
    # Serve replaces its logger's handlers as it starts, and would then print its own remarks.
    logging.getLogger("ray.serve").addFilter(_is_warning)
    try:
        serve.start(http_options={"host": host, "port": port})
        serve.run(build_app(arguments), name=APP_NAME)
    except TimeoutError as error:
        raise PickrankError(f"Ray Serve did not start in time; {BUSY_MACHINE}") from error
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1]
        raise PickrankError(f"the server did not start: {cause}") from error
