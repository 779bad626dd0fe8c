"""Checks that a Ray cluster has enough CPUs and GPUs, or that its autoscaler will add them."""

import json
import time

import ray
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.experimental.internal_kv import _internal_kv_get

from pickrank.cluster.connect import is_embedded
from pickrank.errors import InputError
from pickrank.system.progress import log

# An autoscaler looks at the demand every 5 seconds.
_REACTION_SECONDS = 25
# A launch that takes longer is stuck.
_LAUNCH_SECONDS = 1200


def check_capacity(workers: int, gpu: bool, what: str = "worker") -> None:
    """Makes sure that the cluster has a CPU for each worker, and with `gpu` a GPU too.

    It waits while nodes are on their way, and raises InputError if there are too few and none is
    coming. `what` is the message's word for a worker.
    """
    kinds = ("GPU", "CPU") if gpu else ("CPU",)
    if _lacking(workers, kinds) and not is_embedded():
        _wait_for_growth(workers, kinds)
    if kind := _lacking(workers, kinds):
        count = int(ray.cluster_resources().get(kind, 0))
        less = "leave out --gpu" if kind == "GPU" and not count else "ask for fewer"
        there = f"the cluster has {count} and starts no more; {less}, or let it grow further"
        if is_embedded():
            there = f"this machine has {count}; {less}, or set RAY_ADDRESS to a cluster"
        if workers > 1:
            who = f"{workers} {what}s need one {kind} each"
        else:
            who = f"the {what} needs a {kind}"
        raise InputError(f"{who}, and {there}")


def is_one_machine() -> bool:
    return sum(node["Alive"] for node in ray.nodes()) == 1


def cpus_per_worker(workers: int) -> int:
    """Returns each worker's CPUs: one on a cluster, or an equal share, up to 8, of a private Ray.

    A private Ray is there for one job, which may as well use all of it.
    """
    if not is_embedded():
        return 1
    cpus = int(ray.cluster_resources()["CPU"])
    return min(cpus // workers, 8)


def _lacking(workers: int, kinds: tuple[str, ...]) -> str | None:
    """Returns the first kind of resource of which there are fewer than workers, if any."""
    there = ray.cluster_resources()
    return next((kind for kind in kinds if there.get(kind, 0) < workers), None)


def _wait_for_growth(workers: int, kinds: tuple[str, ...]) -> None:
    """Asks the autoscaler for the workers' resources, and waits while it is adding nodes.

    A driver cannot read the autoscaler's limits. It can only ask, and see what happens.
    """
    log.info("Asking the cluster for more nodes")
    demand = ray.util.placement_group([dict.fromkeys(kinds, 1.0)] * workers)
    try:
        start = time.monotonic()
        deadline = start + _REACTION_SECONDS
        while _lacking(workers, kinds) and time.monotonic() < deadline:
            time.sleep(1)
            if _is_growing():
                deadline = min(time.monotonic() + _REACTION_SECONDS, start + _LAUNCH_SECONDS)
    finally:
        ray.util.remove_placement_group(demand)


def _is_growing() -> bool:
    """Tells whether the autoscaler is launching nodes, or waiting for some to start."""
    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    # Ray's first autoscaler, which `ray start` still defaults to, reports in another place.
    older_status = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}")
    older_report = older_status.get("autoscaler_report")
    for name in ("pending_launches", "pending_nodes"):
        if getattr(status, name):
            return True
        if older_report and older_report[name]:
            return True
    return False
