"""What a replica does for a request, apart from HTTP."""

import asyncio
import dataclasses
import gc
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np
from pydantic_core import from_json, to_json

from pickrank.data.item_lists import HISTORIES, HISTORY_LENGTH
from pickrank.data.lists import Lists
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.pretrained import Pretrained
from pickrank.errors import PickrankError
from pickrank.feedback.events import Occasion
from pickrank.feedback.impression import Impression
from pickrank.feedback.picks import PickWriter
from pickrank.feedback.recorder import Recorder
from pickrank.feedback.store import FeedbackStore, UnknownRequestError
from pickrank.feedback.time_limit import TimeLimit
from pickrank.model.answering import answer_together, as_lists, usual_length
from pickrank.model.loose_features import with_loose_features
from pickrank.model.model import Model
from pickrank.schema.replies import RankReply, new_request_id
from pickrank.schema.requests import DEFAULT_SAMPLES, RankOptions, RankRequest
from pickrank.serving.arguments import AppArguments
from pickrank.serving.coordinator import Coordinator
from pickrank.serving.guard import served_by
from pickrank.serving.hot_swap import LiveModels
from pickrank.serving.lanes import HeavyLane, LightLane
from pickrank.serving.served import NotServedError, Served
from pickrank.settings import Limits
from pickrank.signals.together import Together
from pickrank.system.pacing import TooSlowError

T = TypeVar("T")
# What a request leaves behind if feedback is on: an impression, one of only the results that were
# returned, only its metrics, or a preview, which is recorded only if `record_preview` asks.
Trace = Literal["impression", "results", "metrics", "preview"]

# Whether the running request's body is so large that all work on it is heavy.
has_large_body: ContextVar[bool] = ContextVar("has_large_body", default=False)

_NO_HISTORY = "ranked without the user's history, as the feedback store is slow or down"
_LIGHT_CANDIDATES = 200
_LIGHT_HISTORY = 500
_OPTIONS = tuple(RankOptions.model_fields)


class _Job(NamedTuple):
    """A request to rank. `history` is the feedback store's, and `notes` are for the reply."""

    model: Model
    request: RankRequest
    by_relevance: bool
    is_recorded: bool
    history: str | None
    notes: list[str]

    @property
    def kind(self) -> tuple[Any, ...]:
        """Jobs of one kind can be ranked as one batch."""
        options = map(self.request.__dict__.get, _OPTIONS)
        return id(self.model), self.by_relevance, *options

    @property
    def seems_light(self) -> bool:
        """Whether it is light, unless the encoder turns out to have much to do for it."""
        model, request = self.model, self.request
        is_exact = request.samples and (request.exact or model.manifest.recipe.sampler == "exact")
        return (
            usual_length(model, request) <= _LIGHT_CANDIDATES
            and len(request.history or ()) <= _LIGHT_HISTORY
            and request.samples <= DEFAULT_SAMPLES
            and not (is_exact or has_large_body.get())
        )


class _Ranked(NamedTuple):
    reply: RankReply
    novelty: float
    impression: Impression | None


class Service:
    """Ranks requests and takes picks. Ray Serve's replicas and `--in-process` both run this."""

    def __init__(
        self, served: Served, coordinator: Coordinator, recorder: Recorder | None = None
    ) -> None:
        self.served, self.models = served, served.any
        self._coordinator = coordinator
        self.limits = served.any.limits
        self.recorder = recorder
        self._picks = PickWriter(recorder) if recorder else None
        self._history_limit = TimeLimit(self.limits.history_ms / 1000)
        # A quarter of the places is kept for light requests.
        self.heavy = HeavyLane(self.limits.requests - self.limits.requests // 4)
        self._light = LightLane(self._rank_together, self.heavy)

    @classmethod
    def of(cls, arguments: AppArguments, coordinator: Coordinator, pretrained: Pretrained) -> Self:
        """Loads the versions that the coordinator wants, and opens the feedback store."""
        embedder, limits = Embedder(models=pretrained), Limits.from_environment()
        store, share = FeedbackStore() if arguments.feedback else None, arguments.challenger_share
        served = Served(
            arguments.models,
            lambda each: LiveModels(each, coordinator, embedder, limits, share, store),
        )
        return cls(served, coordinator, Recorder(store) if store else None)

    def main(self, name: str | None, is_lenient: bool = False) -> Model:
        """Returns a model's main version, and notes it for the request's metrics."""
        return _noted(self.served.named(name, is_lenient).main)

    def store(self) -> FeedbackStore:
        if not self.recorder:
            raise NotServedError("feedback is off, so serve with --feedback")
        return self.recorder.store

    async def by_size(self, work: Callable[..., T], *arguments: Any) -> T:
        """Runs work that grows with the request's body, such as parsing it."""
        return await self.heavy.run(work, *arguments) if has_large_body.get() else work(*arguments)

    async def rank(
        self,
        request: RankRequest,
        model: Model | None = None,
        by_relevance: bool = False,
        trace: Trace = "impression",
    ) -> RankReply:
        """Answers a request, and records it if feedback is on."""
        # Chosen once, so that a reply's numbers belong to the version that it names.
        models = self.served.named(model.identity.name if model else request.model)
        model, trial = _noted(model or models.for_group(request.group)), models.trial
        history, notes = await self._history(model, request)
        is_recorded = self.recorder is not None and trace != "metrics"
        job = _Job(model, request, by_relevance, is_recorded, history, notes)
        reply, novelty, impression = await self._in_its_lane(job)
        if impression and trial and trace == "impression":
            impression = dataclasses.replace(impression, trial=trial)
        if impression and trace != "impression":
            impression = impression.as_shown()
        if trace == "preview":
            if impression:
                await asyncio.to_thread(self._coordinator.hold_preview, impression)
            return reply

        labels = reply.model.name, reply.model.version
        self.models.observe("rankings", labels)
        self.models.observe("novelty", labels, novelty)
        if reply.decision:
            self.models.observe("decisions", (*labels, reply.decision.action))
        if reply.uncertainty:
            self.models.observe("confidence", labels, reply.uncertainty.confidence)
        if impression:
            self._record(impression)
        return reply

    async def record_preview(self, request_id: str) -> str:
        """Records a preview as it was shown, and returns the id that its picks must name."""
        impression = await asyncio.to_thread(self._coordinator.preview, request_id)
        if not impression:
            raise UnknownRequestError(request_id, "the example is too old, so rank it again")
        # A new id, since a pick waits only for an impression whose id is young.
        impression = impression.under(new_request_id())
        self._record(impression)
        return impression.request_id

    def _record(self, impression: Impression) -> None:
        if self.recorder and not self.recorder.record(impression):
            self.models.observe("impressions_lost")

    async def _in_its_lane(self, job: _Job) -> _Ranked:
        if job.seems_light:
            with suppress(TooSlowError):
                return await self._light.run(job.kind, job)
        return (await self.heavy.run(self._rank_together, [job]))[0]

    def _rank_together(self, jobs: Sequence[_Job]) -> list[_Ranked]:
        """Embeds, featurises and ranks jobs of one kind as one batch."""
        model, by_relevance = jobs[0].model, jobs[0].by_relevance
        jobs = [job._replace(request=with_loose_features(model, job.request)) for job in jobs]
        requests, each = [job.request for job in jobs], [self._as_lists(job) for job in jobs]
        lists, ranking, replies = answer_together(model, requests, each, self.limits, by_relevance)
        ranked = []
        for row, (job, reply) in enumerate(zip(jobs, replies, strict=True)):
            reply.notes[:0] = job.notes
            impression = None
            if job.is_recorded and reply.results:
                shown = lists.where(np.arange(len(lists)) == row)
                impression = Impression.of(model, shown, ranking.one(row), reply, job.request)
            ranked.append(_Ranked(reply, float(ranking.novelty[row]), impression))
        return ranked

    def _as_lists(self, job: _Job) -> Lists:
        entries = from_json(job.history or "[]")
        earlier = [entry[0] for entry in entries[:-HISTORY_LENGTH] if entry[0]]
        lists = as_lists(job.model, job.request, self.limits, earlier)
        if not job.history:
            return lists
        newest = to_json(entries[-HISTORY_LENGTH:]).decode()
        return lists.with_columns(histories=HISTORIES.from_json([newest]))

    async def _history(self, model: Model, request: RankRequest) -> tuple[str | None, list[str]]:
        """Returns the group's history from the store if it is needed, and any note on that."""
        is_wanted = request.group and request.history is None and model.reads_history
        if not (self.recorder and is_wanted):
            return None, []
        # Where nobody picks an item twice, even the oldest picks must stay out of the results.
        together = model.manifest.signal(Together)
        most = self.limits.history if together and not together.allows_repeats else HISTORY_LENGTH
        try:
            look_up = partial(self.recorder.store.history, most=most)
            return await self._history_limit.run(look_up, model.identity.name, request.group), []
        except (TimeoutError, PickrankError, OSError):
            self.models.observe("histories_missed", (model.identity.name, model.identity.version))
            # An empty one, so that the log holds what the ranking was made of.
            return "[]", [_NO_HISTORY]

    async def pick(
        self,
        request_id: str,
        chosen: Sequence[str] | None,
        replace: bool = False,
        value: float | None = None,
        is_review: bool = False,
    ) -> None:
        """Stores the picks from an earlier reply, or takes them back for None, and commits."""
        if not self._picks:
            raise UnknownRequestError(request_id, "feedback is off, so serve with --feedback")
        labels = await self._picks.write(
            request_id, chosen, replace, value=value, is_review=is_review
        )
        served_by.set(labels)
        if chosen is not None:
            self.models.observe("picks", labels)

    async def pick_elsewhere(self, models: LiveModels, occasion: Occasion) -> None:
        """Commits picks that no reply offered. They train only a model of retrieved lists."""
        model, _ = _noted(models.for_group(occasion.group)), self.store()
        assert self._picks
        together = model.manifest.signal(Together)
        kind = "list" if together and together.retrieves else "other"
        await self._picks.write_elsewhere(model.identity.name, kind, occasion)
        self.models.observe("picks", served_by.get())

    def close(self) -> None:
        self._history_limit.close()
        self.heavy.close()
        if self.recorder and self._picks:
            self._picks.close()
            self.models.observe("impressions_lost", value=self.recorder.close())
        self.served.close()


def _noted(model: Model) -> Model:
    served_by.set((model.identity.name, model.identity.version))
    return model


def favour_latency() -> None:
    """Tunes the interpreter of a process that does nothing but serve, once all is loaded."""
    # By default, a busy thread keeps the event loop waiting for 5 ms after each system call.
    sys.setswitchinterval(0.0005)
    # A full collection would walk through all of torch's objects, which takes about 100 ms.
    gc.collect()
    gc.freeze()
