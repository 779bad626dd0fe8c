"""What a replica does for a request, apart from HTTP."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pickrank.data.lists import Lists
from pickrank.feedback.picks import PickWriter
from pickrank.feedback.recorder import Impression, Recorder
from pickrank.feedback.store import UnknownRequestError
from pickrank.model.answering import Answer
from pickrank.model.model import Responder
from pickrank.schema.requests import RankReply, RankRequest
from pickrank.serving.live import LiveModels

T = TypeVar("T")
# Runs heavy work away from the event loop.
Compute = Callable[[Callable[[], Any]], Awaitable[Any]]


class Service:
    def __init__(
        self,
        models: LiveModels,
        recorder: Recorder | None = None,
        compute: Compute = asyncio.to_thread,
    ) -> None:
        self.models = models
        self.recorder = recorder
        self._picks = PickWriter(recorder) if recorder else None
        self._compute = compute
        # These threads mostly wait for the encoder, so they must not hold up the ranking.
        self._waiters = ThreadPoolExecutor(32)

    async def waiting(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._waiters, work, *arguments)

    async def rank(
        self, request: RankRequest, responder: Responder | None = None, can_be_picked: bool = True
    ) -> RankReply:
        # Chosen once, so that a reply's numbers belong to the version that it names.
        responder = responder or self.models.for_group(request.group)
        manifest, items = responder.bundle.manifest, [request.query, *request.candidates]
        encodes = manifest.base.cross_encoder or not all(i.embedding or i.is_bare for i in items)
        encoded = await self.waiting(responder.prepare, request) if encodes else None

        def work() -> tuple[Lists, Answer]:
            prepared = encoded or responder.prepare(request)
            return prepared, next(responder.answer_each(prepared, request))

        prepared, answer = await self._compute(work)
        reply: RankReply = answer.reply
        model = reply.model.name, reply.model.version
        self.models.observe("rankings", model)
        if reply.uncertainty:
            self.models.observe("confidence", model, reply.uncertainty.confidence)
            self.models.observe("novelty", model, reply.uncertainty.novelty)
        recorder = self.recorder if can_be_picked else None
        if recorder and not recorder.record(Impression(prepared, answer, manifest.encoder)):
            self.models.observe("impressions_lost")
        return reply

    async def pick(self, request_id: str, chosen: Sequence[str]) -> None:
        if not self._picks:
            raise UnknownRequestError(request_id, "feedback is off, so serve with --feedback")
        await self._picks.write(request_id, chosen)
        self.models.observe("picks")

    def close(self) -> None:
        self._waiters.shutdown(wait=False)
        if self.recorder and self._picks:
            self._picks.close()
            self.models.observe("impressions_lost", value=self.recorder.close())
        self.models.close()
