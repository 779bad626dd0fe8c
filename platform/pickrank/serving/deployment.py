"""The Ray Serve application: one autoscaling deployment that holds a `Ranker`."""

import torch
from fastapi import FastAPI
from pydantic import BaseModel, Field
from ray import serve

from pickrank.ranker import Ranker
from pickrank.serving.routes import build_api


class AppArguments(BaseModel):
    model: str = Field(description="A bundle folder, NAME, NAME@alias or NAME/VERSION.")
    min_replicas: int = Field(1, ge=1)
    max_replicas: int = Field(4, ge=1)


@serve.deployment(name="ranker", max_ongoing_requests=8, ray_actor_options={"num_cpus": 1})
@serve.ingress()
class RankerDeployment:
    def __init__(self, model: str) -> None:
        # A replica is given one CPU. More replicas, not more threads, use the others.
        torch.set_num_threads(1)
        self._ranker = Ranker.load(model)
        self._ranker._warm_up()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_api(self._ranker)


def build_app(arguments: AppArguments) -> serve.Application:
    autoscaling = {
        "min_replicas": arguments.min_replicas,
        "max_replicas": max(arguments.min_replicas, arguments.max_replicas),
        "target_ongoing_requests": 2,
        "upscale_delay_s": 5,
        "downscale_delay_s": 120,
    }
    deployment = RankerDeployment.options(autoscaling_config=autoscaling)  # type: ignore[attr-defined]
    app: serve.Application = deployment.bind(arguments.model)
    return app
