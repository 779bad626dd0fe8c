"""A model's replies, which are the same in Python, on the command line and over HTTP."""

import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from pickrank.schema.display import Table, as_html, as_text
from pickrank.system.pacing import pause_point

UNSAVED = "unsaved"
_SHOWN_RESULTS = 8

Notes = Annotated[
    list[str], Field(default_factory=list, description="Such as the fields that were not used.")
]


def _after_a_pause(row: list[float]) -> list[float]:
    pause_point()
    return row


# A reply may hold millions of numbers, which a server must write in slices.
_Row = Annotated[list[float], PlainSerializer(_after_a_pause, when_used="json")]


def new_request_id() -> str:
    """Returns a random id that starts with the time, so that a new one can be told from an old."""
    return f"{int(time.time() * 1000):012x}{secrets.token_hex(10)}"


def time_of(request_id: str) -> float:
    """Returns when the id was made, in seconds since 1970."""
    return int(request_id[:12], 16) / 1000


class _Reply(BaseModel):
    """A reply whose fields read as attributes or, like the JSON that they become, as keys."""

    def __getitem__(self, name: str) -> Any:
        return self.__dict__[name]


class ModelIdentity(_Reply):
    """One version of a model: its number in the registry, or else a hash of its bundle."""

    model_config = ConfigDict(frozen=True)

    name: str
    version: str
    # When it was registered, in seconds since 1970. That tells two versions apart when a model is
    # deleted and trained again, which repeats its numbers. Replies leave it out.
    created: float = Field(0, exclude=True, repr=False)

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"

    def for_reply(self) -> "ModelIdentity":
        """Returns the name and the version alone, so that a reply equals its own JSON read back."""
        return ModelIdentity(name=self.name, version=self.version)


class Result(_Reply):
    """One candidate of a ranking."""

    index: int = Field(description="The candidate's position in the request, or in the catalogue.")
    id: str
    score: float
    relevance: float | None = Field(
        None, description="The chance that this one is wanted, judged without the others."
    )
    probability: float | None = Field(None, description="Its chance of being the one picked.")
    probability_interval: list[float] | None = Field(
        None, description="Holds its true chance 90% of the time."
    )
    score_std: float | None = Field(None, description="The score's spread over the samples.")
    rank_interval: list[int] | None = Field(None, description="Holds 90% of its sampled ranks.")
    contributions: dict[str, float] | None = Field(
        None,
        exclude_if=lambda parts: parts is None,
        description="With `explain`: what each input adds, against the list's average.",
    )


class Uncertainty(_Reply):
    """How sure the model is of a ranking as a whole."""

    confidence: float = Field(description="The first result's probability.")
    shortlist: list[str] = Field(description="Holds the pick at the rate `coverage`.")
    coverage: float
    query_std: float = Field(description="The RMS spread of a coordinate of the query's partner.")
    novelty: float = Field(description="The share of held-out queries that were more familiar.")
    no_pick: float | None = Field(
        None, description="The chance that none is picked. Null if training could not show that."
    )
    samples: int
    note: str | None = Field(None, description="Why the shortlist holds every candidate.")


class Decision(_Reply):
    """What to do with a request, so that the answers have the precision that it asked for."""

    action: Literal["answer", "offer", "hand_over"] = Field(
        description="Use the first result, show the shortlist, or leave it to a person."
    )
    reason: str


class RankReply(_Reply):
    """The candidates in order, and how sure that order is."""

    request_id: str
    model: ModelIdentity
    results: list[Result] = Field(description="Best first.")
    uncertainty: Uncertainty | None = Field(description="Null when `samples` is 0.")
    decision: Decision | None = Field(None, description="Null unless `precision` is given.")
    notes: Notes

    def displaying(self, texts: Sequence[str | None] | Mapping[int, str | None]) -> Self:
        """Notes the candidates' texts for its table. They are not in its JSON or its equality."""
        self.__dict__["_texts"] = texts
        return self

    def __repr__(self) -> str:
        return as_text(self._parts())

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return as_html(self._parts())

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(repr(self))

    def _parts(self) -> Iterator[str | Table]:
        """Its first results as a table, and a sentence for each other part."""
        shown = self.results[:_SHOWN_RESULTS]
        header = ["id", "score", "probability", "relevance"]
        rows = [[each.id, each.score, each.probability, each.relevance] for each in shown]
        known = self.__dict__.get("_texts")
        texts = [known[each.index] for each in shown] if known else []
        if any(text and text != each.id for text, each in zip(texts, shown, strict=False)):
            header.insert(1, "text")
            for row, text in zip(rows, texts, strict=True):
                row.insert(1, text)
        if shown and shown[0].contributions:
            header.append("mostly because of")
            for row, each in zip(rows, shown, strict=True):
                largest = sorted((each.contributions or {}).items(), key=lambda p: -abs(p[1]))
                row.append(", ".join(f"{name} {part:+.1f}" for name, part in largest[:3]))
        yield (
            f"{self.model} ranked these:"
            if shown == self.results
            else f"{self.model} ranked these first, of {len(self.results):,}:"
        )
        yield Table(header, rows)
        if sure := self.uncertainty:
            no_pick = "" if sure.no_pick is None else f", no_pick {sure.no_pick:.3f}"
            rest = f"novelty {sure.novelty:.2f}, a shortlist of {len(sure.shortlist)}"
            yield f"confidence {sure.confidence:.3f}{no_pick}, {rest}"
        if self.decision:
            yield f"decision: {self.decision.action} ({self.decision.reason})"
        yield from (f"note: {note}" for note in self.notes)


class InputUncertainty(_Reply):
    """How unsure the model is of one input, and how unlike its training data that is."""

    index: int
    std: float = Field(description="The RMS spread of a coordinate of its partner's vector.")
    novelty: float
    samples: list[_Row] | None = Field(None, description="Draws of that, at length 1.")


class UncertaintyReply(_Reply):
    """One result for each input, in the order given."""

    model: ModelIdentity
    results: list[InputUncertainty]
    notes: Notes


class Volume(_Reply):
    """The Gramian volume of the inputs, over their samples."""

    mean: float
    std: float
    interval: list[float] = Field(description="Holds 90% of the samples' volumes.")


class CoherenceReply(_Reply):
    """How alike a few inputs are."""

    model: ModelIdentity
    volume: Volume = Field(description="0 for linearly dependent inputs, 1 for orthogonal ones.")
    samples: int
    notes: Notes
