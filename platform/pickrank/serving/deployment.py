"""The Ray Serve application: rankers that take the requests, encoders, and one coordinator."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import ray
import torch
from fastapi import FastAPI
from ray import serve
from ray.serve.config import BackpressureConfig
from ray.serve.handle import DeploymentHandle
from threadpoolctl import threadpool_limits

from pickrank.cluster.connect import serve_host
from pickrank.encoders.bert import Bert
from pickrank.encoders.lean import LeanModel
from pickrank.encoders.pins import EncoderPin, ModelPin
from pickrank.encoders.pretrained import (
    Pretrained,
    Rows,
    ScorePairs,
    Task,
    expected_seconds,
    loading,
)
from pickrank.encoders.tuned import MissingWeightsError
from pickrank.errors import InputError, PickrankError, first_line
from pickrank.feedback.store import FeedbackStore
from pickrank.serving.arguments import AppArguments
from pickrank.serving.coordinator import Coordinator
from pickrank.serving.routes import build_api
from pickrank.serving.service import Service, favour_latency
from pickrank.settings import Limits
from pickrank.system.access import Access, key_digest
from pickrank.system.pacing import LIGHT_SECONDS
from pickrank.system.progress import log

SQLITE_ON_NODES = (
    "replicas on several nodes cannot share an SQLite feedback store; "
    "set PICKRANK_FEEDBACK_URL to a PostgreSQL database"
)
_BATCH = 16
_COORDINATOR_SECONDS, _ENCODER_SECONDS = 60, 600
_SHORT_QUERY = "how do I reset the password of my account?"


@serve.deployment(name="coordinator", max_ongoing_requests=64, ray_actor_options={"num_cpus": 0})
class CoordinatorDeployment:
    """The `Coordinator`, as a deployment of one replica."""

    def __init__(self, models: list[str], has_challenger: bool, has_feedback: bool) -> None:
        _log_with_serve()
        self._coordinator = Coordinator(models, has_challenger, has_feedback)

    async def call(self, method: str, *arguments: Any) -> Any:
        return await asyncio.to_thread(getattr(self._coordinator, method), *arguments)

    async def node(self) -> str:
        return str(ray.get_runtime_context().get_node_id())


@serve.deployment(name="encoder", max_ongoing_requests=2 * _BATCH)
class EncoderDeployment:
    """Runs the pretrained models, on the inputs of several requests at once."""

    async def __init__(self, coordinator: DeploymentHandle[Any], threads: int) -> None:  # type: ignore[misc]
        torch.set_num_threads(threads)
        self._models = Pretrained("cuda" if ray.get_gpu_ids() else "cpu")
        for task in await coordinator.call.remote("tasks"):
            inputs = [("ready", "ready") if isinstance(task, ScorePairs) else "ready"]
            await asyncio.to_thread(self._run_together, task, [inputs])

    async def load(self, pin: ModelPin) -> Exception | None:
        """Loads a model beside the batches, so that a new version does not hold up the old one."""
        try:
            await asyncio.to_thread(self._models.load, pin)
        except Exception as error:
            return PickrankError(first_line(error))
        return None

    @serve.batch(max_batch_size=_BATCH, batch_wait_timeout_s=0)
    async def run(self, jobs: list[tuple[Task, list[Any]]]) -> list[Rows | Exception]:
        tasks, inputs = zip(*jobs, strict=True)
        requests_of: dict[Task, list[int]] = defaultdict(list)
        for request, task in enumerate(tasks):
            requests_of[task].append(request)
            if task.pin.tuned and task.pin.tuned.content:
                await self.load(task.pin)
        results: dict[int, Rows | Exception] = {}
        for task, requests in requests_of.items():
            rows = await asyncio.to_thread(self._run_together, task, [inputs[r] for r in requests])
            results |= zip(requests, rows, strict=True)
        return [results[request] for request in range(len(tasks))]

    def _run_together(self, task: Task, requests: list[list[Any]]) -> list[Rows | Exception]:
        """Returns each request's rows, or the error that this request alone causes."""
        try:
            rows = self._models.run(task, [value for inputs in requests for value in inputs])
        except Exception as error:
            if len(requests) > 1:
                return [self._run_together(task, [inputs])[0] for inputs in requests]
            is_ours = isinstance(error, PickrankError)
            return [error if is_ours else PickrankError(f"the encoder failed: {first_line(error)}")]
        return list(np.split(rows, np.cumsum([len(inputs) for inputs in requests])[:-1]))


@serve.deployment(
    name="ranker",
    backpressure_config=BackpressureConfig(status_code=503, retry_after_s=1),
    graceful_shutdown_wait_loop_s=0.5,
)
@serve.ingress()
class RankerDeployment:
    """Takes the HTTP requests, and ranks them with a `Service`."""

    async def __init__(  # type: ignore[misc]
        self,
        arguments: AppArguments,
        coordinator: DeploymentHandle[Any],
        encoder: DeploymentHandle[Any],
        digest: bytes | None,
    ) -> None:
        """`digest` is the key's hash where the application was built. Else the node's key holds."""
        _log_with_serve()
        # Serve may start after the application is built, so only a replica is sure of its host.
        host = await asyncio.to_thread(serve_host) or ""
        self._access = Access(host, arguments.no_auth, digest or key_digest())
        # A replica is given one CPU. More replicas, not more threads, use the others.
        torch.set_num_threads(1)
        threadpool_limits(1, "blas")
        if arguments.feedback and FeedbackStore().is_sqlite:
            here = ray.get_runtime_context().get_node_id()
            if await coordinator.node.remote() != here:
                raise InputError(SQLITE_ON_NODES)
        remote = cast(Coordinator, _RemoteCoordinator(coordinator))
        pretrained = _RemoteModels(encoder, has_gpu=arguments.encoder_gpus > 0)
        self._service = await asyncio.to_thread(Service.of, arguments, remote, pretrained)
        favour_latency()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_api(self._service, self._access)

    async def __del__(self) -> None:
        """Serve calls this once the replica has drained."""
        if service := getattr(self, "_service", None):
            await asyncio.to_thread(service.close)


class _Blocking:
    """Lets a thread wait for another deployment, whose handle belongs to the event loop."""

    def __init__(self, handle: DeploymentHandle[Any]) -> None:
        # Through Ray's object store, because gRPC would limit the size of a bundle or an image.
        self._handle = handle.options(_by_reference=True)
        self._loop = asyncio.get_running_loop()

    def _call(self, method: str, seconds: float, *arguments: Any) -> Any:
        async def call() -> Any:
            return await asyncio.wait_for(getattr(self._handle, method).remote(*arguments), seconds)

        try:
            return asyncio.run_coroutine_threadsafe(call(), self._loop).result()
        except (TimeoutError, ray.exceptions.RayError, serve.exceptions.RayServeException) as error:
            name = self._handle.deployment_name
            raise PickrankError(f"the {name} is not available: {first_line(error)}") from error


class _RemoteCoordinator(_Blocking):
    """Stands in for the `Coordinator` in a ranker's process."""

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: self._call("call", _COORDINATOR_SECONDS, method, *arguments)


class _RemoteModels(_Blocking, Pretrained):
    """Encodes a short text in the ranker's own process, and all else on the encoder deployment."""

    def __init__(self, handle: DeploymentHandle[Any], has_gpu: bool) -> None:
        _Blocking.__init__(self, handle)
        Pretrained.__init__(self, "cuda" if has_gpu else "cpu")

    def _read(self, pin: ModelPin) -> LeanModel | None:
        _unless_error(self._call("load", _ENCODER_SECONDS, pin))
        try:
            with loading(pin):
                config = pin.json_file("config.json") or {}
                if isinstance(pin, EncoderPin) and Bert.can_run(config):
                    seconds = expected_seconds(Bert.operations_per_token(config), [_SHORT_QUERY])
                    return LeanModel.of(pin) if seconds <= LIGHT_SECONDS else None
        except PickrankError as error:  # Only the encoders' nodes may have the files.
            log.warning(f"Short texts go to the encoder replicas too: {error}")
        return None

    def _run_slowly(self, task: Task, model: Any, inputs: Sequence[Any]) -> Rows:
        # Tuned weights are megabytes, so they go only to a replica that turns out to lack them.
        tuned = task.pin.tuned and replace(task.pin.tuned, content=b"")
        named = replace(task, pin=task.pin.with_weights(tuned))  # type: ignore[arg-type]
        outcome = self._call("run", _ENCODER_SECONDS, (named, inputs))
        if isinstance(outcome, MissingWeightsError):
            outcome = self._call("run", _ENCODER_SECONDS, (task, inputs))
        rows: Rows = _unless_error(outcome)
        return rows


def _unless_error(value: Any) -> Any:
    if isinstance(value, Exception):
        raise value
    return value


def _log_with_serve() -> None:
    log.parent = logging.getLogger("ray.serve")


def build_app(arguments: AppArguments) -> serve.Application:
    """Returns the application. Serve configs import this function by name: do not move it."""
    if (host := serve_host()) is not None:
        Access.from_environment(host, arguments.no_auth)  # Sooner than a replica would refuse.

    def scaling(least: int, most: int, cpus: float, gpus: float = 0) -> dict[str, Any]:
        autoscaling = {
            "min_replicas": least,
            "max_replicas": max(least, most),
            "target_ongoing_requests": 4,
            "look_back_period_s": 6,
            "metrics_interval_s": 2,
            "upscale_delay_s": 4,
            "downscale_delay_s": arguments.downscale_seconds,
        }
        resources = {"num_cpus": cpus, "num_gpus": gpus}
        return {"autoscaling_config": autoscaling, "ray_actor_options": resources} | quiet

    # An access log costs a tenth of a small request, and /metrics has its numbers.
    quiet: dict[str, Any] = {"logging_config": {"enable_access_log": False}}
    coordinator_class, encoder_class, ranker_class = cast(
        list[serve.Deployment], [CoordinatorDeployment, EncoderDeployment, RankerDeployment]
    )
    coordinator = coordinator_class.options(**quiet).bind(
        arguments.models, arguments.challenger_share > 0, arguments.feedback
    )
    encoders = scaling(
        arguments.min_encoders, arguments.max_encoders, arguments.cpus, arguments.encoder_gpus
    )
    encoder = encoder_class.options(**encoders).bind(coordinator, max(1, int(arguments.cpus)))
    rankers = scaling(arguments.min_replicas, arguments.max_replicas, arguments.cpus)
    # Far above the replica's own limit, so that it is the one to refuse, and counts that.
    most = 8 * Limits.from_environment().requests
    rankers |= {"max_ongoing_requests": most, "max_queued_requests": most}
    return ranker_class.options(**rankers).bind(arguments, coordinator, encoder, key_digest())
