"""Running a server for the length of a command, on Ray Serve or in this process."""

from contextlib import AbstractContextManager
from typing import Any

from pickrank.errors import InputError
from pickrank.schema.parsing import parse
from pickrank.serving.arguments import AppArguments
from pickrank.stored.bundle import is_bundle_folder
from pickrank.system.access import Access
from pickrank.system.progress import log
from pickrank.system.storage import Location

_ONLY_ON_RAY = "min_replicas", "max_replicas", "downscale_seconds"


def serving(
    model: str | list[str], host: str, port: int, in_process: bool = False, **options: Any
) -> AbstractContextManager[str]:
    """Serves the model for a block, and gives its URL. Port 0 takes any free port.

    `options` are `AppArguments`. One that is None takes its default.
    """
    models = [model] if isinstance(model, str) else model
    model = [str(Location.of(m).absolute()) if is_bundle_folder(m) else m for m in models]
    given = {name: value for name, value in options.items() if value is not None}
    arguments = parse(AppArguments, given | {"model": model})
    if "max_replicas" in given and arguments.max_replicas < arguments.min_replicas:
        raise InputError("--max-replicas is below --min-replicas")
    for name in _ONLY_ON_RAY if in_process else ():
        if given.get(name, 1) != 1:
            flag = f"--{name.replace('_', '-')}"
            raise InputError(f"{flag} needs Ray Serve; leave out either that or --in-process")
    Access.from_environment(host, arguments.no_auth)  # Refuses before anything is started.
    if arguments.feedback:
        _check_store()

    # Each imports what the other does without.
    if in_process:
        from pickrank.serving.in_process import serving_in_process

        return serving_in_process(arguments, host, port)
    from pickrank.serving.on_ray import serving_on_ray

    return serving_on_ray(arguments, host, port)


def _check_store() -> None:
    from pickrank.feedback.store import FeedbackStore, StoreDownError

    try:
        with FeedbackStore().transaction():
            pass
    except StoreDownError as error:
        log.warning(f"Ranking will go on, and feedback will get a 503 until this is fixed: {error}")
