"""What a replica does for a request, apart from HTTP."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pickrank.data.lists import EmbeddedLists
from pickrank.feedback.impression import Impression
from pickrank.feedback.picks import PickWriter
from pickrank.feedback.recorder import Recorder
from pickrank.feedback.store import UnknownRequestError
from pickrank.model.answering import as_lists, make_reply, rank_within_limits
from pickrank.model.model import Model
from pickrank.schema.replies import RankReply
from pickrank.schema.requests import RankRequest
from pickrank.serving.hot_swap import LiveModels

T = TypeVar("T")


class Service:
    """Ranks requests and takes picks, with all heavy work away from the event loop."""

    def __init__(self, models: LiveModels, recorder: Recorder | None = None) -> None:
        self.models = models
        self.limits = models.limits
        self.recorder = recorder
        self._picks = PickWriter(recorder) if recorder else None
        # A replica has one CPU, so a second thread would only slow the first down.
        self._ranking_thread = ThreadPoolExecutor(1)
        # These threads mostly wait for the encoder, so they must not hold up the ranking.
        self._waiters = ThreadPoolExecutor(32)

    async def waiting(self, work: Callable[..., T], *arguments: Any) -> T:
        """Runs work that may wait for another process."""
        return await asyncio.get_running_loop().run_in_executor(self._waiters, work, *arguments)

    async def rank(
        self, request: RankRequest, model: Model | None = None, can_be_picked: bool = True
    ) -> RankReply:
        """Answers a request, and records it if feedback is on."""
        # Chosen once, so that a reply's numbers belong to the version that it names.
        model = model or self.models.for_group(request.group)
        recorder = self.recorder if can_be_picked else None

        def embed() -> EmbeddedLists:
            return model.embed(as_lists(model, request, self.limits))

        encoded = await self.waiting(embed) if _needs_encoder(model, request) else None

        def work() -> tuple[RankReply, Impression | None]:
            lists = encoded or embed()
            ranking = rank_within_limits(model, lists, request, self.limits)
            reply = make_reply(model, lists, ranking, request, notes=request.notes)
            if not recorder:
                return reply, None
            return reply, Impression.of(model, lists, ranking, reply, request.explore)

        loop = asyncio.get_running_loop()
        reply, impression = await loop.run_in_executor(self._ranking_thread, work)
        labels = reply.model.name, reply.model.version
        self.models.observe("rankings", labels)
        if reply.uncertainty:
            self.models.observe("confidence", labels, reply.uncertainty.confidence)
            self.models.observe("novelty", labels, reply.uncertainty.novelty)
        if recorder and impression and not recorder.record(impression):
            self.models.observe("impressions_lost")
        return reply

    async def pick(self, request_id: str, chosen: Sequence[str]) -> None:
        """Stores the picks from an earlier reply. They are committed when it returns."""
        if not self._picks:
            raise UnknownRequestError(request_id, "feedback is off, so serve with --feedback")
        await self._picks.write(request_id, chosen)
        self.models.observe("picks")

    def close(self) -> None:
        self._waiters.shutdown(wait=False)
        self._ranking_thread.shutdown(wait=False)
        if self.recorder and self._picks:
            self._picks.close()
            self.models.observe("impressions_lost", value=self.recorder.close())
        self.models.close()


def _needs_encoder(model: Model, request: RankRequest) -> bool:
    if model.manifest.base.cross_encoder:
        return True
    return not all(item.embedding or item.is_bare for item in (request.query, *request.candidates))
