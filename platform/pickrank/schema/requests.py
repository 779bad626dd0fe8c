"""Requests to a model and its replies, the same in Python, on the command line and over HTTP."""

import secrets
import time
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from pickrank.encoders.pretrained import Role
from pickrank.schema.records import ItemInput, ShownList, within_limit

DEFAULT_SAMPLES = 256
DEFAULT_COVERAGE = 0.9

Seed = Annotated[int, Field(ge=0, lt=2**63, description="Selects the Monte-Carlo draws.")]


def new_request_id() -> str:
    """Starts with the time, so that ids sort by it and a very new one can be told from an old."""
    return f"{int(time.time() * 1000):012x}{secrets.token_hex(10)}"


def time_of(request_id: str) -> float:
    return int(request_id[:12], 16) / 1000


class _Reply(BaseModel):
    """Fields read as attributes or, like the JSON that they become, as keys."""

    def __getitem__(self, name: str) -> Any:
        return self.__dict__[name]


class RankOptions(BaseModel):
    top_n: int | None = Field(None, ge=1, description="How many results to return. Default: all.")
    samples: int = Field(DEFAULT_SAMPLES, ge=0, description="Monte-Carlo samples. 0: scores only.")
    coverage: float = Field(
        DEFAULT_COVERAGE, gt=0, lt=1, description="How often the shortlist should hold the pick."
    )
    seed: Seed = 0
    exact: bool = Field(False, description="Run the head on every sample. Slow.")
    explore: float = Field(
        0, ge=0, le=1, description="The chance that the first result is drawn by `probability`."
    )


class RankRequest(RankOptions, ShownList):
    """A query and the candidates to order."""


class ModelIdentity(_Reply):
    name: str
    version: str


class Result(_Reply):
    index: int = Field(description="The candidate's position in the request.")
    id: str
    score: float
    probability: float | None = Field(None, description="The chance that this one is picked.")
    score_std: float | None = Field(None, description="The score's spread over the samples.")
    rank_interval: list[int] | None = Field(None, description="Holds 90% of its sampled ranks.")


class Uncertainty(_Reply):
    confidence: float = Field(description="The first result's probability.")
    shortlist: list[str] = Field(description="Holds the pick at the rate `coverage`.")
    coverage: float
    query_std: float = Field(description="The RMS spread of a coordinate of the query's samples.")
    novelty: float = Field(description="The share of held-out queries that were more familiar.")
    samples: int
    note: str | None = Field(None, description="Why the shortlist holds every candidate.")


class RankReply(_Reply):
    request_id: str
    model: ModelIdentity
    results: list[Result] = Field(description="Best first.")
    uncertainty: Uncertainty | None = Field(description="Null when `samples` is 0.")


class Input(BaseModel):
    role: Role = Field("query", description="Whose adapter and training sample to use.")
    seed: Seed = 0
    samples: int = Field(DEFAULT_SAMPLES, ge=1)


class UncertaintyRequest(Input):
    inputs: Annotated[
        list[ItemInput], Field(min_length=1, fail_fast=True), BeforeValidator(within_limit)
    ]
    return_samples: bool = Field(False, description="Whether to send each input's samples.")


class InputUncertainty(_Reply):
    index: int
    std: float = Field(description="The RMS spread of a coordinate of its samples.")
    novelty: float
    samples: list[list[float]] | None = Field(None, description="Unit vectors.")


class UncertaintyReply(_Reply):
    model: ModelIdentity
    results: list[InputUncertainty]


class CoherenceRequest(Input):
    inputs: Annotated[list[ItemInput], Field(min_length=2, max_length=8)]


class Volume(_Reply):
    mean: float
    std: float
    interval: list[float] = Field(description="Holds 90% of the samples' volumes.")


class CoherenceReply(_Reply):
    model: ModelIdentity
    volume: Volume = Field(description="0 for linearly dependent inputs, 1 for orthogonal ones.")
    samples: int
