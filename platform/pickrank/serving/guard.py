"""The checks in front of every route, who may call and the limits, and the error replies."""

import asyncio
import time
from collections.abc import Collection
from contextvars import ContextVar

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pickrank.schema.replies import new_request_id
from pickrank.serving.hot_swap import LiveModels
from pickrank.serving.lanes import OVERLOADED
from pickrank.system.access import Access

COHERE_V1_ROUTE, COHERE_V2_ROUTE = COHERE_ROUTES = "/v1/rerank", "/v2/rerank"
TEI_ROUTE = "/rerank"
NO_TEXTS = "texts is empty"
# nginx's status for a request whose client left before the reply. Ray's proxy uses it too.
ABANDONED = 499
# All work on a larger body is heavy.
LARGE_BODY_BYTES = 2**19
# These hold nothing of the model. The pages ask for the key, and then for all else.
PAGE_FILES = {"/": "index.html", "/docs": "docs.html"} | {
    f"/{name}": name
    for name in (
        "page.css",
        "page.js",
        "request.js",
        "fields.js",
        "picks.js",
        "client.js",
        "docs.js",
        "console.js",
        "search.js",
        "live.js",
        "review.js",
    )
}
_FOREIGN_HOST = (
    "a server without a key answers only to localhost; set PICKRANK_API_KEY, or add --no-auth"
)
OPEN_ROUTES = ("/health", "/healthz", "/readyz", *PAGE_FILES)
_WITH_BODY = "POST", "PUT", "DELETE"
# The model and the version that the running request is for, once that is known.
served_by: ContextVar[tuple[str, str]] = ContextVar("served_by", default=("", ""))


def refusal(path: str, status: int, message: str) -> JSONResponse:
    """Builds an error reply in the shape that the route's clients expect: Cohere, TEI or ours."""
    body = {"detail": message.encode(errors="replace").decode()}
    if path in COHERE_ROUTES:
        body |= {"id": new_request_id(), "message": body["detail"]}  # Jina's clients read `detail`.
    elif path == TEI_ROUTE:
        if message == NO_TEXTS:
            kind = "Empty"
        elif message == OVERLOADED:
            kind = "Overloaded"
        elif status >= 503:
            kind = "Unhealthy"
        else:
            kind = "Validation"
        body = {"error": body["detail"], "error_type": kind}
    headers_by_status = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
    return JSONResponse(body, status, headers_by_status.get(status))


def route_of(scope: Scope) -> str:
    """Returns the request's path, without the prefix under which the application is mounted."""
    prefix = scope.get("root_path", "").rstrip("/")
    return str(scope["path"].removeprefix(prefix) or "/")


def has_key(scope: Scope, access: Access) -> bool:
    scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and access.is_key(key.encode("latin-1").strip())


class Guard:
    """ASGI middleware that checks the caller, the declared size of the body, and the load.

    It refuses a request before a byte of the body is read. It also counts and times every request.
    """

    def __init__(
        self, app: ASGIApp, models: LiveModels, routes: Collection[str], access: Access
    ) -> None:
        self._app = app
        self._access = access
        self._models = models
        self._routes = routes
        self._body_bytes = models.limits.body_bytes
        self._free_places = models.limits.requests
        # Each of these may hold a whole body in memory.
        self._free_large_places = max(models.limits.requests // 4, 1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        route = route_of(scope)
        start, _ = time.perf_counter(), served_by.set(("", ""))
        status: int | None = None  # Set by the reply or the client's leaving, whichever is first.

        async def noting_disconnect() -> Message:
            nonlocal status
            message = await receive()
            if message["type"] == "http.disconnect":
                status = status or ABANDONED
            return message

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = status or message.get("status")
            await send(message)

        # A response is an ASGI application too, so a refusal can stand in for the real one.
        respond = self._refusal(route, scope) or self._app
        takes_place = respond is self._app and scope["method"] in _WITH_BODY
        is_large = takes_place and _declared_length(scope) > LARGE_BODY_BYTES
        self._free_places -= takes_place
        self._free_large_places -= is_large
        try:
            await respond(scope, noting_disconnect, noting_status)
        except asyncio.CancelledError:  # Ray Serve cancels a request when its client leaves.
            status = status or ABANDONED
            raise
        finally:
            self._free_places += takes_place
            self._free_large_places += is_large
            # Paths are a stranger's to choose, and each new label would stay in memory.
            label = "/v1/items" if route.startswith("/v1/items/") else route
            label, model = label if label in self._routes else "other", served_by.get()
            self._models.observe("requests", (label, str(status or 500), *model))
            self._models.observe("request_seconds", (label, *model), time.perf_counter() - start)

    def _refusal(self, route: str, scope: Scope) -> JSONResponse | None:
        """Returns the error reply for a request that may not pass, or None if it may."""
        headers, (own_address, _) = Headers(scope=scope), scope.get("server") or (None, None)
        if not self._access.answers_to(headers.get("host", ""), own_address):
            return refusal(route, 403, _FOREIGN_HOST)
        if self._access.digest and route not in OPEN_ROUTES and not has_key(scope, self._access):
            is_sent = headers.get("authorization", "").lower().startswith("bearer ")
            cause = "the API key is wrong" if is_sent else "send the API key"
            return refusal(route, 401, f"{cause}; the header is Authorization: Bearer KEY")
        if (length := _declared_length(scope)) > self._body_bytes:
            limit = f"{self._body_bytes:,} bytes; send less, or raise PICKRANK_MAX_BODY_BYTES"
            return refusal(route, 413, f"the body exceeds the limit of {limit}")
        is_full = not self._free_places or (
            length > LARGE_BODY_BYTES and not self._free_large_places
        )
        if scope["method"] in _WITH_BODY and is_full:
            return refusal(route, 503, OVERLOADED)
        return None


def _declared_length(scope: Scope) -> float:
    length = Headers(scope=scope).get("content-length", "")
    return float(length) if length.isdecimal() else 0
