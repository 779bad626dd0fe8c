"""Running the Serve application for the length of a command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray
from ray import serve

from pickrank.cluster.connect import is_embedded, ray_session
from pickrank.errors import PickrankError
from pickrank.processes import check_port_is_free, http_url
from pickrank.progress import log
from pickrank.ranker import Ranker, is_bundle_folder
from pickrank.serving.deployment import AppArguments, build_app

APP_NAME = "pickrank"


@contextmanager
def serving(model: str, host: str, port: int) -> Iterator[str]:
    """Serves the model, and gives its URL. Port 0 takes any free port."""
    # Loaded here first, so that a wrong name is a quick error and not a failed deployment.
    ranker = Ranker.load(model)
    pinned = str(Path(model).resolve()) if is_bundle_folder(model) else str(ranker)
    if is_embedded():
        port = check_port_is_free(host, port)
    with ray_session():
        log.info(f"Starting Ray Serve with {ranker}")
        arguments = AppArguments(model=pinned)
        if is_embedded():
            arguments.max_replicas = int(ray.cluster_resources()["CPU"])
        serve.start(http_options={"host": host, "port": port})
        try:
            serve.run(build_app(arguments), name=APP_NAME)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise PickrankError(f"the server did not start: {cause}") from error
        try:
            yield http_url(host, port)
        finally:
            serve.delete(APP_NAME)
