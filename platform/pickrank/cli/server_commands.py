"""The commands that run a server, or tend what it recorded."""

import time
from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from pickrank.cli import flags, printing
from pickrank.schema.results import PruneResult
from pickrank.system.progress import log

_NoAuth = Annotated[
    bool, Option("--no-auth", help="Allow a --host beyond loopback without a key, for anyone.")
]


def demo(as_json: flags.AsJson = False) -> None:
    """Run the whole path on handwritten digits: train, promote, serve, rank, stop."""
    from pickrank.workflows.demo import run_demo

    printing.show(run_demo(), printing.demo, as_json)


def serve(
    model: Annotated[
        list[str],
        Argument(metavar="MODEL...", help="NAME, NAME@alias, NAME/VERSION or a bundle folder."),
    ],
    host: flags.Host = "127.0.0.1",
    port: flags.Port = 8000,
    no_auth: _NoAuth = False,
    in_process: Annotated[
        bool, Option("--in-process", help="Serve from this one process, without Ray.")
    ] = False,
    min_replicas: Annotated[int, Option(min=1, help="The fewest ranker replicas.")] = 1,
    max_replicas: Annotated[int | None, Option(min=1, help="The most. Default: one a CPU.")] = None,
    downscale_seconds: Annotated[
        float | None,
        Option(help="How long load must stay low before a replica goes. Default: 120."),
    ] = None,
    gpu: Annotated[bool, Option("--gpu", help="Give each encoder replica a GPU.")] = False,
    feedback: Annotated[
        bool,
        Option(
            "--feedback", help="Record impressions and picks, count them live, and take live items."
        ),
    ] = False,
    challenger_share: Annotated[
        float, Option(min=0, max=1, help="The share of traffic for the alias `challenger`.")
    ] = 0,
) -> None:
    """Serve one model or several, and follow their aliases, until Ctrl-C."""
    from pickrank.serving.server import serving
    from pickrank.serving.service import favour_latency

    server = serving(
        model,
        host,
        port,
        in_process,
        no_auth=no_auth,
        min_replicas=min_replicas,
        max_replicas=max_replicas,
        downscale_seconds=downscale_seconds,
        encoder_gpus=int(gpu),
        feedback=feedback,
        challenger_share=challenger_share,
    )
    with server as url:
        favour_latency()
        log.info(f"Ready at {url}: open it in a browser, or POST /v1/rank. Ctrl-C stops it.")
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(1)
        log.info("Stopping, once the requests under way are answered")


def prune(
    days: Annotated[float, Option(min=0, help="Keep the impressions of this many days.")],
    name: flags.AnyName = None,
    as_json: flags.AsJson = False,
) -> None:
    """Remove old impressions and picks from the feedback store."""
    from pickrank.feedback.store import FeedbackStore

    removed = FeedbackStore().prune(time.time() - days * 86_400, name)
    printing.show(PruneResult(removed=removed), printing.pruned, as_json)


def forget(
    group: Annotated[str, Argument(metavar="GROUP", help="The user, as requests name them.")],
    as_json: flags.AsJson = False,
) -> None:
    """Remove one user's id and texts from the feedback, the versions and the logs."""
    from pickrank.workflows.forget import forget as forget_group

    printing.show(forget_group(group), printing.forgotten, as_json)


def ui(host: flags.Host = "127.0.0.1", port: flags.Port = 5000, no_auth: _NoAuth = False) -> None:
    """Open the MLflow UI on the embedded store, until Ctrl-C."""
    from pickrank.registry.ui import run_ui

    with suppress(KeyboardInterrupt):
        run_ui(host, port, no_auth)
