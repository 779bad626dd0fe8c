"""The HTTP API around a `Ranker`. It is plain FastAPI, so it also runs without Ray."""

from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

import pickrank
from pickrank.data.records import describe
from pickrank.errors import InputError
from pickrank.messages import (
    CoherenceReply,
    CoherenceRequest,
    RankReply,
    RankRequest,
    UncertaintyReply,
    UncertaintyRequest,
)
from pickrank.ranker import Ranker
from pickrank.settings import Limits


class Problem(BaseModel):
    detail: str


def build_api(ranker: Ranker) -> FastAPI:
    api = FastAPI(title="pickrank", version=pickrank.__version__, redoc_url=None)
    api.add_middleware(
        RequestBodyLimitMiddleware, max_body_size=Limits.from_environment().body_bytes
    )
    api.exception_handler(InputError)(_refuse_input)
    api.exception_handler(RequestValidationError)(_refuse_body)

    def post(path: str) -> Callable[..., Any]:
        return api.post(path, responses={422: {"model": Problem}})

    @post("/v1/rank")
    def rank(request: RankRequest) -> RankReply:
        """Orders the candidates, and says how sure the order is."""
        return ranker._answer(request)

    @post("/v1/uncertainty")
    def uncertainty(request: UncertaintyRequest) -> UncertaintyReply:
        """Each input's spread and novelty, and its Monte-Carlo samples on request."""
        return ranker._uncertainty(request)

    @post("/v1/coherence")
    def coherence(request: CoherenceRequest) -> CoherenceReply:
        """The Gramian volume of 2 to 8 inputs, over their samples."""
        return ranker._coherence(request)

    @api.get("/healthz")
    async def healthz() -> dict[str, str]:
        """The server is alive."""
        return {"status": "ok"}

    @api.get("/readyz")
    async def readyz() -> dict[str, Any]:
        """A model is loaded and warm."""
        return {"status": "ready", "model": {"name": ranker.name, "version": ranker.version}}

    return api


def _refuse_input(_: Request, error: InputError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 422)


def _refuse_body(_: Request, error: RequestValidationError) -> JSONResponse:
    """One line. FastAPI's own reply echoes the input, and fails on a NaN in it."""
    problem = error.errors()[0]
    if problem["type"] == "json_invalid":
        detail = f"the body is not JSON: {problem['ctx']['error']}"
    elif len(problem["loc"]) == 1 and problem["type"] != "value_error":
        detail = "send a JSON object, with the header Content-Type: application/json"
    else:
        detail = describe(problem["loc"][1:], problem["msg"])
    return JSONResponse({"detail": detail}, 422)
