"""The page at `/`, the reference at `/docs`, and the few routes that only they call."""

import asyncio
from functools import lru_cache
from importlib.resources import files
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, BeforeValidator

from pickrank.encoders.pins import EncoderPin
from pickrank.model.model import Model
from pickrank.schema.fields import Ids, Text, within_limit
from pickrank.schema.replies import RankReply
from pickrank.schema.requests import RankRequest
from pickrank.serving.example import example_request
from pickrank.serving.guard import PAGE_FILES, route_of
from pickrank.serving.json_route import JsonRoute
from pickrank.serving.service import Service
from pickrank.signals.field_values import Fields
from pickrank.signals.history import History

_KINDS = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"


class _Ids(BaseModel):
    ids: Annotated[Ids, BeforeValidator(within_limit)]


class _Ranking(BaseModel):
    request_id: Text


def page_routes(service: Service) -> APIRouter:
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
    async def example() -> dict[str, Any]:
        return await service.heavy.run(example_request, service.models.main)

    @router.get("/page/about")
    async def about() -> dict[str, Any]:
        """What the model takes, so that the page offers nothing else. The page asks it often."""
        model = service.models.main
        manifest, fields = model.manifest, model.manifest.signal(Fields) or Fields()
        return {
            "model": model.identity,
            "feedback": service.recorder is not None,
            "reads_text": bool(manifest.encoder),
            "reads_images": await asyncio.to_thread(_reads_images, manifest.encoder),
            "reads_history": bool(manifest.signal(History)),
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
        if not (catalogue := service.models.main.catalogue):
            return {}
        rows = {id_: catalogue.row_of[id_] for id_ in request.ids if id_ in catalogue.row_of}
        found = catalogue.contents[np.array(list(rows.values()), np.int64)]
        return {
            id_: {"text": (text or "")[:500], "features": features}
            for id_, text, features in zip(rows, found.texts, found.features.rows(), strict=True)
        }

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


def _reads_query(model: Model) -> bool:
    """Whether training's queries had texts, images or vectors."""
    if not model.manifest.takes_no_query:
        return True
    if not model.manifest.encoder:
        return model.manifest.base.kind == "cosine"
    # Lists without a query all have the same vector for it.
    examples = model.novelty["query"].examples
    return bool((examples[:100] != examples[:1]).any())


@lru_cache(maxsize=8)
def _reads_images(pin: EncoderPin | None) -> bool:
    return bool(pin and pin.reads_images())
