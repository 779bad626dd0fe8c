"""Cohere's and text-embeddings-inference's rerank routes.

Their clients split a long list and merge the parts by score, and drop what is below a threshold. So
these routes give `relevance`, which does not depend on the other texts, and are in its order.
"""

import json
import math
from collections.abc import Iterable
from itertools import islice
from re import finditer
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException
from pydantic import BeforeValidator, Field, RootModel, ValidationInfo, model_validator

from pickrank.encoders.embedder import as_matrix
from pickrank.encoders.parts import MAX_CHARACTERS, MAX_TOKENS
from pickrank.encoders.pretrained import Excess
from pickrank.errors import InputError, quote
from pickrank.model.model import Model
from pickrank.schema.fields import within_limit
from pickrank.schema.parsing import Context, parse
from pickrank.schema.requests import ForModel, RankRequest, Request
from pickrank.serving.guard import COHERE_V1_ROUTE, COHERE_V2_ROUTE, NO_TEXTS, TEI_ROUTE
from pickrank.serving.json_route import JsonRoute
from pickrank.serving.service import Service
from pickrank.settings import VERSION
from pickrank.system.pacing import paced, pause_point

Texts = Annotated[list[str], Field(fail_fast=True), BeforeValidator(within_limit)]


Reply = dict[str, Any]

_MOST_RANK_FIELDS = 100
_ROUGH = "this version is too old to have a calibrated relevance, so train it again to filter by it"


class _CohereFields(Request):
    """What both of Cohere's formats have."""

    model: str | None = Field(None, description="A server of one model takes any name.")
    query: str
    top_n: int | None = Field(None, ge=1)
    max_tokens_per_doc: int | None = Field(None, ge=1, description="Counted in words.")
    priority: int | None = Field(None, ge=0, le=999, description="Ignored.")


class CohereRequest(_CohereFields):
    """A request in Cohere's format."""

    documents: Texts


class CohereV1Request(_CohereFields):
    """A request in Cohere's older format."""

    documents: Annotated[
        list[str | dict[str, Any]], Field(fail_fast=True), BeforeValidator(within_limit)
    ]
    rank_fields: list[str] | None = Field(
        None,
        max_length=_MOST_RANK_FIELDS,
        description="Which keys of an object are read, in order. Default: `text`.",
    )
    return_documents: bool | None = None

    def texts(self) -> list[str]:
        """Returns what is ranked of each document. An object may lack some of the fields."""
        names, texts = list(dict.fromkeys(self.rank_fields or ["text"])), []
        for index, document in enumerate(paced(self.documents)):
            if isinstance(document, str):
                texts.append(document)
            elif values := [document[name] for name in names if document.get(name) is not None]:
                texts.append("\n".join(map(_as_text, values)))
            else:
                lacked = " or ".join(map(quote, names[:5]))
                raise InputError(f"documents[{index}]: has no {lacked}; name a key in rank_fields")
        return texts


class TeiRequest(ForModel):
    """A request in text-embeddings-inference's format."""

    query: str
    texts: Texts
    raw_scores: bool = False
    return_text: bool = False
    truncate: bool | None = None
    truncation_direction: Literal["right", "left", "Right", "Left"] = "right"


class EitherRequest(RootModel[TeiRequest | CohereV1Request]):
    """What clients send to `/rerank`. With `documents` in place of `texts`, it is Cohere's."""

    @model_validator(mode="before")
    @classmethod
    def _by_its_list(cls, value: Any, info: ValidationInfo) -> Any:
        # Chosen first, so that an error speaks of the client's own format.
        is_coheres = "documents" in value and "texts" not in value
        schema = CohereV1Request if is_coheres else TeiRequest
        return schema.model_validate(value, context=info.context)


def rerank_routes(service: Service) -> APIRouter:
    router, limits = APIRouter(route_class=JsonRoute), service.limits

    async def as_ours(query: str, texts: Iterable[str], top_n: int | None = None) -> RankRequest:
        def parsed() -> RankRequest:
            values = {"query": query, "candidates": list(texts), "top_n": top_n, "samples": 0}
            return parse(RankRequest, values, context=Context(limits))

        return await service.by_size(parsed)

    async def cohere_reply(request: _CohereFields, documents: list[str], version: str) -> Reply:
        if not documents:
            raise HTTPException(400, "documents is empty")
        texts = (_first_words(text, request.max_tokens_per_doc) for text in documents)
        ours = await as_ours(request.query, texts, request.top_n)
        model = service.served.named(request.model, is_lenient=True).for_group(None)
        reply = await service.rank(ours, model, by_relevance=True)
        warnings = request.notes + reply.notes + ([] if model.calibration.relevance else [_ROUGH])
        return {
            "id": reply.request_id,
            "model": reply.model.name,
            "usage": {"total_tokens": await service.by_size(_words_in, ours)},
            "results": [{"index": r.index, "relevance_score": r.relevance} for r in reply.results],
            "meta": {"api_version": {"version": version}, "warnings": warnings},
        }

    @router.post(COHERE_V2_ROUTE)
    async def cohere_rerank(request: CohereRequest) -> Reply:
        """Cohere's format. `relevance_score` is `relevance`, and `id` is the `request_id`."""
        return await cohere_reply(request, request.documents, "2")

    @router.post(COHERE_V1_ROUTE)
    async def cohere_v1_rerank(request: CohereV1Request) -> Reply:
        """Cohere's older format, which Jina's and many other clients speak too."""
        texts = await service.by_size(request.texts)
        reply = await cohere_reply(request, texts, "1")
        for result in reply["results"] if request.return_documents else ():
            given = request.documents[result["index"]]
            # Clients read `text`, so an object without one gets what was ranked.
            own = given if isinstance(given, dict) else {}
            result["document"] = {"text": texts[result["index"]]} | own
        return reply

    @router.post(TEI_ROUTE)
    async def rerank(request: EitherRequest) -> list[Reply] | Reply:
        """text-embeddings-inference's format, or with `documents` Cohere's older one."""
        if isinstance(request.root, CohereV1Request):
            return await cohere_v1_rerank(request.root)
        return await tei_reply(request.root)

    async def tei_reply(request: TeiRequest) -> list[Reply]:
        if not request.texts:
            raise HTTPException(400, NO_TEXTS)
        model = service.served.named(request.model, is_lenient=True).for_group(None)
        ours = await as_ours(request.query, request.texts)
        if request.truncate is False or request.truncation_direction.lower() == "left":
            query, *texts = await service.heavy.run(_kept_ends, model, request)
            ours = await as_ours(query, texts)
        # This format has no place for the request_id that a pick needs.
        reply = await service.rank(ours, model, by_relevance=True, trace="metrics")
        scored = sorted(((r.relevance or 0.0, r.index) for r in reply.results), reverse=True)
        return [
            {"index": index, "score": _logit(score) if request.raw_scores else score}
            | ({"text": request.texts[index]} if request.return_text else {})
            for score, index in scored
        ]

    @router.get("/info")
    async def info(model: str | None = None) -> Reply:
        """What text-embeddings-inference's clients ask before they rerank."""
        identity = service.main(model, is_lenient=True).identity
        return {
            "model_id": identity.name,
            "model_sha": identity.version,
            "model_type": {
                "reranker": {"id2label": {"0": "relevant"}, "label2id": {"relevant": 0}}
            },
            # A longer text is cut and not refused, so this is only how far a client need send it.
            "max_input_length": MAX_TOKENS,
            "max_client_batch_size": limits.candidates,
            "auto_truncate": True,
            "version": VERSION,
        }

    return router


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _words_in(request: RankRequest) -> int:
    """Stands in for the count of tokens, which would take a second pass of the tokenizer."""
    items = request.query, *request.candidates
    return sum(len((item.text or "")[:MAX_CHARACTERS].split()) for item in paced(items))


def _logit(relevance: float) -> float:
    within = min(max(relevance, 1e-300), 1 - 1e-16)
    return math.log(within) - math.log1p(-within)


def _first_words(text: str, count: int | None) -> str:
    if count is None or count > MAX_CHARACTERS:
        return text
    pause_point()
    beyond = next(islice(finditer(r"\S+", text), count, None), None)
    return text[: beyond.start()].rstrip() if beyond else text


def _kept_ends(model: Model, request: TeiRequest) -> list[str]:
    """Returns the query and the texts as cut from the left, or raises if they may not be cut."""
    texts = [request.query, *request.texts]
    if not (pin := model.manifest.encoder):
        return texts
    rows = model.embedder.compute(Excess(pin, "query"), texts[:1])
    rows += model.embedder.compute(Excess(pin.frozen, "candidate"), texts[1:])
    excess = as_matrix(rows, len(texts))[:, 0]
    for index, cut in enumerate(excess):
        if cut and request.truncate is False:
            name = f"texts[{index - 1}]" if index else "query"
            raise InputError(f"{name} is longer than {pin.name} reads; shorten it, or set truncate")
    return [text[int(cut) :] for text, cut in zip(texts, excess, strict=True)]
