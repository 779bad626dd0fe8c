"""Running the Serve application for the length of a command."""

import ipaddress
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray import serve

from pickrank.cluster.capacity import check_capacity, is_one_machine
from pickrank.cluster.connect import is_embedded, ray_session
from pickrank.errors import InputError, PickrankError
from pickrank.feedback.store import FeedbackStore, StoreDownError
from pickrank.model.bundle import is_bundle_folder, manifest_of
from pickrank.schema.parsing import parse
from pickrank.serving.alias_follower import MAIN, Follower
from pickrank.serving.deployment import SQLITE_ON_NODES, AppArguments, build_app
from pickrank.system.processes import check_port_is_free, http_url
from pickrank.system.progress import log
from pickrank.system.storage import Location

APP_NAME = "pickrank"


@contextmanager
def serving(model: str, host: str, port: int, **options: Any) -> Iterator[str]:
    """Serves the model, and gives its URL. Port 0 takes any free port.

    `options` are `AppArguments`. One that is None takes its default.
    """
    if is_bundle_folder(model):
        model = str(Location.of(model).absolute())
    given = {name: value for name, value in options.items() if value is not None}
    arguments = parse(AppArguments, given | {"model": model})
    if "max_replicas" in given and arguments.max_replicas < arguments.min_replicas:
        raise InputError("--max-replicas is below --min-replicas")
    # Found here first, so that a wrong name is a quick error and not a failed deployment.
    follower = Follower(model, arguments.challenger_share > 0)
    version = follower.wanted().by_slot[MAIN]
    manifest = manifest_of(follower.files(version))
    del follower
    defaults: dict[str, Any] = {
        "min_encoders": int(bool(manifest.encoder or manifest.base.cross_encoder))
    }
    store = _checked_store() if arguments.feedback else None
    if is_embedded() or not port:
        port = check_port_is_free(host, port)
    if not os.environ.get("PICKRANK_API_KEY") and not _is_loopback(host):
        log.warning(f"Anyone who can reach {host} can use this server; set PICKRANK_API_KEY")

    with ray_session():
        if store and store.is_sqlite and not is_one_machine():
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
        arguments = arguments.model_copy(update=defaults | given)
        if arguments.encoder_gpus:
            check_capacity(1, gpu=True, what="encoder")
        if arguments.cpus:
            replicas = arguments.min_replicas + arguments.min_encoders
            check_capacity(replicas, gpu=False, what="replica")
        log.info(f"Starting Ray Serve with {version}")
        serve.start(http_options={"host": host, "port": port})
        try:
            _run(arguments)
            yield http_url(host, port)
        finally:
            # This waits for the requests that are under way.
            serve.delete(APP_NAME)
            if not is_embedded():
                serve.shutdown()


def _run(arguments: AppArguments) -> None:
    try:
        serve.run(build_app(arguments), name=APP_NAME)
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1]
        raise PickrankError(f"the server did not start: {cause}") from error


def _checked_store() -> FeedbackStore:
    store = FeedbackStore()
    try:
        with store.transaction():
            pass
    except StoreDownError as error:
        log.warning(f"Ranking will go on, and feedback will get a 503 until this is fixed: {error}")
    return store


def _is_loopback(host: str) -> bool:
    try:
        addresses = {str(info[4][0]) for info in socket.getaddrinfo(host, None)}
    except OSError:
        return False
    return all(ipaddress.ip_address(address).is_loopback for address in addresses)
