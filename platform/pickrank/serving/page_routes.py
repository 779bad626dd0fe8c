"""The page at `/`, the reference at `/docs`, and the few routes that only they call."""

import asyncio
from contextlib import suppress
from functools import lru_cache
from importlib.resources import files
from itertools import islice
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, BeforeValidator, Field

from pickrank.encoders.pins import EncoderPin
from pickrank.errors import InputError
from pickrank.feedback.live_quality import live_series
from pickrank.feedback.review_queue import review_queue
from pickrank.feedback.trials import newest_trial
from pickrank.model.model import Model
from pickrank.schema.fields import Ids, Text, within_limit
from pickrank.schema.replies import RankReply
from pickrank.schema.requests import ForModel, RankRequest
from pickrank.serving.example import example_request
from pickrank.serving.guard import PAGE_FILES, route_of
from pickrank.serving.json_route import JsonRoute
from pickrank.serving.service import Service
from pickrank.signals.field_values import Fields
from pickrank.system.access import Access
from pickrank.system.pacing import paced

_KINDS = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_MOST_FOUND = 8
_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"


class _Ids(ForModel):
    ids: Annotated[Ids, BeforeValidator(within_limit)]


class _Ranking(BaseModel):
    request_id: Text


class _Label(_Ranking):
    chosen: Annotated[Ids, BeforeValidator(within_limit)]


class _Search(ForModel):
    text: Annotated[str, Field(max_length=200)]


def page_routes(service: Service, access: Access) -> APIRouter:
    router = APIRouter(route_class=JsonRoute, include_in_schema=False)

    async def file(request: Request) -> Response:
        name = PAGE_FILES[route_of(request.scope)]
        content, kind = (files(__package__) / "page" / name).read_bytes(), name.split(".")[-1]
        return Response(
            content, media_type=_KINDS[kind], headers={"Content-Security-Policy": _POLICY}
        )

    for path in PAGE_FILES:
        router.add_api_route(path, file, methods=["GET", "HEAD"])

    @router.get("/example")
    async def example(model: str | None = None) -> dict[str, Any]:
        return await service.heavy.run(example_request, service.main(model))

    @router.get("/page/about")
    async def about(name: Annotated[str | None, Query(alias="model")] = None) -> dict[str, Any]:
        """What the model takes, so that the page offers nothing else. The page asks it often."""
        model = service.main(name)
        manifest, fields = model.manifest, model.manifest.signal(Fields) or Fields()
        return {
            "model": model.identity,
            "retrieves": model.retrieves,
            "feedback": service.recorder is not None,
            "reads_text": bool(manifest.encoder),
            "reads_images": await asyncio.to_thread(_reads_images, manifest.encoder),
            "reads_history": model.reads_history,
            "needs_query": not manifest.takes_no_query,
            "reads_query": _reads_query(model),
            "candidate_features": [
                {"name": feature.name, "kind": feature.kind} for feature in fields.of_candidate
            ],
            "query_features": [feature.name for feature in fields.of_query],
            "catalogue_items": len(model.catalogue or ()),
        }

    @router.post("/page/items")
    async def items(request: _Ids) -> dict[str, Any]:
        """The text and the features of each of those ids that the catalogue has."""
        if not (catalogue := service.main(request.model).catalogue):
            return {}
        rows = {id_: catalogue.row_of[id_] for id_ in request.ids if id_ in catalogue.row_of}
        found = catalogue.contents[np.array(list(rows.values()), np.int64)]
        return {
            id_: {"text": (text or "")[:500], "features": features}
            for id_, text, features in zip(rows, found.texts, found.features.rows(), strict=True)
        }

    @router.get("/page/models")
    async def models() -> list[str]:
        return service.served.names

    @router.post("/page/search")
    async def search(request: _Search) -> list[dict[str, str]]:
        return await service.heavy.run(_found, service.main(request.model), request.text)

    @router.get("/page/live")
    async def live(model: str | None = None) -> dict[str, Any]:
        store, name = service.store(), service.main(model).identity.name

        def figures() -> dict[str, Any]:
            trial = None
            with suppress(InputError):  # No challenger has served.
                trial = newest_trial(store, name)
            return live_series(store, name) | {"trial": trial}

        return await asyncio.to_thread(figures)

    @router.get("/page/queue")
    async def queue(model: str | None = None) -> list[dict[str, Any]]:
        if not (access.is_local or access.digest):
            raise HTTPException(403, "the queue holds users' queries, so it needs PICKRANK_API_KEY")
        return await asyncio.to_thread(
            review_queue, service.store(), service.main(model).identity.name
        )

    @router.post("/page/label")
    async def label(request: _Label) -> None:
        await service.pick(request.request_id, request.chosen, replace=True, is_review=True)

    @router.post("/page/rank")
    async def rank(request: RankRequest) -> RankReply:
        """Records only the results that are returned, since a pick says nothing of the others."""
        return await service.rank(request, trace="results")

    @router.post("/page/preview")
    async def preview(request: RankRequest) -> RankReply:
        """Ranks without recording, since nobody asked for the page's example."""
        return await service.rank(request, trace="preview")

    @router.post("/page/record")
    async def record(request: _Ranking) -> _Ranking:
        """Records a preview that is about to get a pick."""
        return _Ranking(request_id=await service.record_preview(request.request_id))

    @router.post("/page/undo")
    async def undo(request: _Ranking) -> None:
        """Takes a pick back. Empty feedback would say that nothing was right."""
        await service.pick(request.request_id, None)

    return router


def _found(model: Model, text: str) -> list[dict[str, str]]:
    """Returns the first items whose id or text has every word."""
    if not (catalogue := model.catalogue):
        return []
    words = text.casefold().split()
    items = paced(zip(catalogue.ids[: len(catalogue)], catalogue.contents.texts, strict=False))
    found = (
        item
        for item in items
        if all(map(f"{item[0]} {item[1] or ''}".casefold().__contains__, words))
    )
    return [{"id": id_, "text": (own or "")[:200]} for id_, own in islice(found, _MOST_FOUND)]


def _reads_query(model: Model) -> bool:
    """Whether training's queries had texts, images or vectors."""
    if not model.manifest.takes_no_query or (model.retrieves and model.manifest.encoder):
        return True
    if not model.manifest.encoder:
        return model.manifest.base.kind == "cosine"
    # Lists without a query all have the same vector for it.
    examples = model.novelty["query"].examples
    return bool((examples[:100] != examples[:1]).any())


@lru_cache(maxsize=8)
def _reads_images(pin: EncoderPin | None) -> bool:
    return bool(pin and pin.reads_images())
