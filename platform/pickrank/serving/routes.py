"""The HTTP API around a `Service`. It is plain FastAPI, so it also runs without Ray."""

import asyncio
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from pickrank.errors import InputError, PickrankError
from pickrank.feedback.store import UnknownRequestError
from pickrank.model.input_uncertainty import input_coherence, input_uncertainty
from pickrank.schema.replies import CoherenceReply, RankReply, UncertaintyReply
from pickrank.schema.requests import CoherenceRequest, RankRequest, UncertaintyRequest
from pickrank.serving.guard import (
    COHERE_ROUTES,
    OPEN_ROUTES,
    TEI_ROUTE,
    Guard,
    has_key,
    refusal,
    route_of,
)
from pickrank.serving.json_route import JsonRoute
from pickrank.serving.page_routes import page_routes
from pickrank.serving.rerank import rerank_routes
from pickrank.serving.served import NotServedError
from pickrank.serving.service import Service
from pickrank.serving.write_routes import Problem, write_routes
from pickrank.settings import VERSION
from pickrank.system.access import Access

_HIDDEN_PROBLEM = "a version is not being served as it should be; the log says why"


def build_api(service: Service, access: Access) -> FastAPI:
    api = FastAPI(title="pickrank", version=VERSION, docs_url=None, redoc_url=None)
    api.router.route_class, api.state.service = JsonRoute, service
    models, limits = service.models, service.limits
    refusals: dict[int | str, Any] = {n: {"model": Problem} for n in (404, 422)}

    @api.post("/v1/rank", responses=refusals)
    async def rank(request: RankRequest) -> RankReply:
        """Orders the candidates, and says how sure the order is."""
        return await service.rank(request)

    @api.post("/v1/uncertainty", response_model=UncertaintyReply, responses=refusals)
    async def uncertainty(request: UncertaintyRequest) -> bytes:
        """Each input's spread and novelty, and its Monte-Carlo samples on request."""
        # A small request can have a large reply.
        model = service.main(request.model)
        return await service.heavy.run(lambda: to_json(input_uncertainty(model, request, limits)))

    @api.post("/v1/coherence", responses=refusals)
    async def coherence(request: CoherenceRequest) -> CoherenceReply:
        """The Gramian volume of 2 to 8 inputs, over their samples."""
        return await service.heavy.run(
            input_coherence, service.main(request.model), request, limits
        )

    @api.get("/health")
    @api.get("/healthz")
    async def healthz() -> dict[str, str]:
        """The server is alive."""
        return {"status": "ok"}

    @api.get("/readyz")
    async def readyz(request: Request) -> dict[str, Any]:
        """A model is loaded and warm. `problems` says why an alias is not being followed."""
        problems = service.served.problems
        if not (access.is_local or has_key(request.scope, access)):
            problems = [_HIDDEN_PROBLEM] * len(problems)
        return {
            "status": "ready",
            "model": models.main.identity,
            "challenger": models.challenger and models.challenger.identity,
            "models": [each.main.identity for each in service.served.loaded],
            "feedback": service.recorder is not None,
            "problems": problems,
        }

    @api.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Prometheus text, summed over the replicas."""
        return Response(await asyncio.to_thread(models.metrics), media_type=CONTENT_TYPE_LATEST)

    page, writes = page_routes(service, access), write_routes(service)
    routes = {
        *COHERE_ROUTES,
        TEI_ROUTE,
        "/info",
        *(getattr(route, "path", "") for route in (*api.routes, *page.routes, *writes.routes)),
    }
    api.include_router(rerank_routes(service))
    api.include_router(writes)
    api.include_router(page)

    api.add_middleware(RequestBodyLimitMiddleware, max_body_size=limits.body_bytes)
    api.add_middleware(Guard, models=models, routes=routes, access=access)
    for kind in (PickrankError, HTTPException):
        api.add_exception_handler(kind, _refuse)
    if access.digest:
        _declare_key(api)
    return api


def _declare_key(api: FastAPI) -> None:
    """Says in `/openapi.json` which routes need the key, so that a generated client sends it."""
    generate = api.openapi

    def with_key() -> dict[str, Any]:
        schema = generate()
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"key": []}]
        for path in schema["paths"].keys() & OPEN_ROUTES:
            # The key is optional here: `/readyz` says more with it.
            schema["paths"][path]["get"]["security"] = [{"key": []}, {}]
        return schema

    api.openapi = with_key  # type: ignore[method-assign]


async def _refuse(request: Request, error: Exception) -> Response:
    route = route_of(request.scope)
    if isinstance(error, HTTPException):
        response = refusal(route, error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, UnknownRequestError | NotServedError):
        return refusal(route, 404, str(error))
    return refusal(route, 422 if isinstance(error, InputError) else 503, str(error))
