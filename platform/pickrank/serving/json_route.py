"""The path of a POST or PUT request: from its body to an endpoint and back, within its deadline.

FastAPI's own path parses on the event loop, where a large body would hold up every request.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, get_type_hints

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from pickrank.errors import InputError, first_line
from pickrank.schema.parsing import Context, parse
from pickrank.schema.requests import ForModel
from pickrank.serving.guard import ABANDONED, LARGE_BODY_BYTES
from pickrank.serving.service import Service, has_large_body
from pickrank.system.pacing import pause_point

# A request that is answered sooner is not worth a task that watches its connection.
_WATCH_AFTER_SECONDS = 0.05
_NOT_AN_OBJECT = "send a JSON object, with the header Content-Type: application/json"


class JsonRoute(APIRoute):
    """A route whose endpoint takes one argument, `request`, and returns what becomes JSON.

    The application's `state.service` does the work that grows with the body.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        if {"POST", "PUT"}.isdisjoint(self.methods or ()):
            return super().get_route_handler()
        schema = get_type_hints(self.endpoint)["request"]

        async def handle(request: Request) -> Response:
            service: Service = request.app.state.service
            try:
                async with asyncio.timeout(service.limits.request_ms / 1000) as deadline:
                    body = [chunk async for chunk in request.stream()]
                    async with _expiring_on_disconnect(request, deadline):
                        reply = await self._reply(service, schema, request, body)
            except ClientDisconnect:
                return Response(status_code=ABANDONED)
            except TimeoutError:
                if not deadline.expired():
                    raise
                limit = f"{service.limits.request_ms:,} ms"
                cure = "send less, or raise PICKRANK_MAX_REQUEST_MS"
                raise HTTPException(504, f"the request took over {limit}; {cure}") from None
            return Response(reply, media_type="application/json")

        return handle

    async def _reply(
        self, service: Service, schema: type[BaseModel], request: Request, body: list[bytes]
    ) -> bytes:
        # A form in a stranger's page cannot send this type without the browser asking first.
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if not (
            any(body) and kind.startswith("application/") and kind.endswith(("/json", "+json"))
        ):
            raise InputError(_NOT_AN_OBJECT)
        has_large_body.set(sum(map(len, body)) > LARGE_BODY_BYTES)
        parsed = await service.by_size(_parsed, schema, body, Context(service.limits))
        if isinstance(parsed, ForModel) and (name := request.query_params.get("model")):
            if parsed.model not in (None, name):
                raise InputError("the address and the body name different models")
            parsed.model = name
        reply = await self.endpoint(parsed)
        return reply if isinstance(reply, bytes) else await service.by_size(to_json, reply)


@asynccontextmanager
async def _expiring_on_disconnect(
    request: Request, deadline: asyncio.Timeout
) -> AsyncIterator[None]:
    """Moves the deadline to now if the client leaves, which ends the work that is done for it."""
    watching: list[asyncio.Task[None]] = []

    async def watch() -> None:
        if (await request.receive())["type"] == "http.disconnect" and not deadline.expired():
            deadline.reschedule(0)

    loop = asyncio.get_running_loop()
    timer = loop.call_later(
        _WATCH_AFTER_SECONDS, lambda: watching.append(loop.create_task(watch()))
    )
    try:
        yield
    finally:
        timer.cancel()
        for task in watching:
            task.cancel()


def _parsed(schema: type[BaseModel], chunks: list[bytes], context: Context) -> BaseModel:
    body = b"".join(chunks)
    # The parser is C code, which lets other threads run only when it calls a Python function.
    hooks: dict[str, Any] = {"object_hook": _pausing(dict), "parse_float": _pausing(float)}
    hooks["parse_int"] = _pausing(int)
    try:
        text = body.decode(json.detect_encoding(body), "surrogatepass")
        pause_point()
        value = json.loads(text, **hooks if len(body) > 2 * LARGE_BODY_BYTES else {})
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not JSON: {first_line(error)}") from None
    if not isinstance(value, dict):
        raise InputError(_NOT_AN_OBJECT)
    return parse(schema, value, context=context)


def _pausing(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def hook(value: Any) -> Any:
        pause_point()
        return convert(value)

    return hook
