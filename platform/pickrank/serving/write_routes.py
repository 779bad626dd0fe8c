"""The routes that change the feedback store: picks, and the catalogue's items."""

import asyncio
import time
from typing import Annotated, Any, Self

from fastapi import APIRouter
from pydantic import BaseModel, BeforeValidator, Field, ValidationInfo, model_validator

from pickrank.errors import InputError, quote
from pickrank.feedback.events import Occasion
from pickrank.feedback.live_items import change_items
from pickrank.ingest.column_names import normalize_name
from pickrank.model.item_changes import IS_REMOVED, ItemChanges, as_changes
from pickrank.schema.fields import Ids, Text, Timestamp, is_sequence, within_limit
from pickrank.schema.parsing import Context
from pickrank.schema.records import NamedItem
from pickrank.schema.requests import ForModel
from pickrank.serving.hot_swap import LiveModels
from pickrank.serving.json_route import JsonRoute
from pickrank.serving.served import NotServedError
from pickrank.serving.service import Service

ITEM_ROUTE = "/v1/items/{item_id:path}"
_CLOCK_SLACK_SECONDS = 300


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str


class Feedback(ForModel):
    """The ids that were picked from an earlier reply, or that a `group` picked elsewhere."""

    request_id: Text | None = None
    chosen: Annotated[Ids, BeforeValidator(within_limit)]
    replace: bool = Field(
        False,
        description="Whether `chosen` is the whole answer. It then replaces earlier picks, and may "
        "be empty or name a candidate past `top_n`.",
    )
    value: float | None = Field(
        None, ge=0, le=1e15, description="What these picks are worth together, such as their price."
    )
    group: Text | None = Field(None, description="The user, if there is no `request_id`.")
    timestamp: Timestamp | None = Field(
        None, description="When a pick was made elsewhere. With it, a repeat counts once."
    )

    @model_validator(mode="after")
    def _has_an_origin(self) -> Self:
        if self.request_id is None and not (self.group and self.chosen and all(self.chosen)):
            raise ValueError("needs a `request_id`, or else a `group` and some `chosen`")
        if self.request_id is None and self.replace:
            raise ValueError("`replace` needs a `request_id`")
        return self


def _with_loose_features(items: Any, info: ValidationInfo) -> Any:
    """Takes an item's other fields as its features, as a catalogue's columns are."""
    if not is_sequence(items):
        return items
    (info.context or Context()).limits.check("items", len(items), "items")

    def gathered(item: Any) -> Any:
        if not isinstance(item, dict) or not isinstance(item.get("features") or {}, dict):
            return item
        item = {normalize_name(str(name)): part for name, part in item.items()}
        if "text" not in item and (
            title := next((n for n in ("title", "name") if n in item), None)
        ):
            item = {"text" if name == title else name: part for name, part in item.items()}
        loose = {name: part for name, part in item.items() if name not in NamedItem.model_fields}
        return item | {"features": loose | (item.get("features") or {})} if loose else item

    return list(map(gathered, items))


class Items(ForModel):
    """Items to add to the catalogue, or to change."""

    items: Annotated[
        list[NamedItem], Field(min_length=1, fail_fast=True), BeforeValidator(_with_loose_features)
    ]


def write_routes(service: Service) -> APIRouter:
    router = APIRouter(
        route_class=JsonRoute, responses={n: {"model": Problem} for n in (404, 422, 503)}
    )

    async def commit(models: LiveModels, changes: ItemChanges) -> dict[str, Any]:
        name = models.main.identity.name
        await asyncio.to_thread(change_items, service.store(), name, changes, service.limits)
        await asyncio.to_thread(models.refresh)
        return {"model": name, "items": len(changes), "catalogue": len(models.main.catalogue or ())}

    @router.post("/v1/feedback", response_model=Feedback)
    async def feedback(request: Feedback) -> dict[str, Any]:
        """Records what was picked. Safe to repeat, given a `request_id` or a `timestamp`."""
        if request.request_id is not None:
            await service.pick(request.request_id, request.chosen, request.replace, request.value)
            return request.model_dump(exclude_unset=True)
        at = request.timestamp.timestamp() if request.timestamp else time.time()
        if at > time.time() + _CLOCK_SLACK_SECONDS:
            raise InputError("timestamp: is in the future; give its offset, or leave it out")
        items = [(id_, None) for id_ in request.chosen]
        occasion = Occasion(request.group or "", at, items, request.value)
        await service.pick_elsewhere(service.served.named(request.model), occasion)
        return request.model_dump(exclude_unset=True)

    @router.put("/v1/items")
    async def put_items(request: Items) -> dict[str, Any]:
        """Adds or changes items. One with only an id and features keeps all else that it has."""
        models, _ = service.served.named(request.model), service.store()
        await asyncio.to_thread(models.refresh)  # Another replica may just have changed it.
        return await commit(models, await service.heavy.run(as_changes, models.main, request.items))

    @router.delete(ITEM_ROUTE)
    async def delete_item(item_id: str, model: str | None = None) -> dict[str, Any]:
        """Takes an item out of the results of the whole catalogue. Safe to repeat."""
        models, _ = service.served.named(model), service.store()
        await asyncio.to_thread(models.refresh)
        if not (catalogue := models.main.catalogue) or item_id not in catalogue.row_of:
            raise NotServedError(f"the catalogue has no item {quote(item_id)}")
        (item,) = as_changes(models.main, [NamedItem(id=item_id)]).values()
        return await commit(models, {item_id: item | {IS_REMOVED: True}})

    return router
