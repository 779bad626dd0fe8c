"""What a replica does for a request, apart from HTTP."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pickrank.data.columns import objects
from pickrank.data.lists import EmbeddedLists
from pickrank.errors import PickrankError
from pickrank.feedback.impression import Impression
from pickrank.feedback.picks import PickWriter
from pickrank.feedback.recorder import Recorder
from pickrank.feedback.store import UnknownRequestError
from pickrank.feedback.time_limit import TimeLimit
from pickrank.model.answering import as_lists, make_reply, notes_on, rank_within_limits
from pickrank.model.model import Model
from pickrank.schema.replies import RankReply
from pickrank.schema.requests import RankRequest
from pickrank.serving.hot_swap import LiveModels
from pickrank.signals.history import History

T = TypeVar("T")

_NO_HISTORY = "ranked without the user's history, as the feedback store is slow or down"


class Service:
    """Ranks requests and takes picks, with all heavy work away from the event loop."""

    def __init__(self, models: LiveModels, recorder: Recorder | None = None) -> None:
        self.models = models
        self.limits = models.limits
        self.recorder = recorder
        self._picks = PickWriter(recorder) if recorder else None
        self._history_limit = TimeLimit(self.limits.history_ms / 1000)
        # A replica has one CPU, so a second thread would only slow the first down.
        self._ranking_thread = ThreadPoolExecutor(1)
        # These threads mostly wait for the encoder, so they must not hold up the ranking.
        self._waiters = ThreadPoolExecutor(32)

    async def waiting(self, work: Callable[..., T], *arguments: Any) -> T:
        """Runs work that may wait for another process."""
        return await asyncio.get_running_loop().run_in_executor(self._waiters, work, *arguments)

    async def rank(
        self,
        request: RankRequest,
        model: Model | None = None,
        can_be_picked: bool = True,
        by_relevance: bool = False,
    ) -> RankReply:
        """Answers a request, and records it if feedback is on.

        With `by_relevance` the results are in the order of their relevance, and always have one.
        """
        # Chosen once, so that a reply's numbers belong to the version that it names.
        model = model or self.models.for_group(request.group)
        recorder = self.recorder if can_be_picked else None

        history, notes = await self._history(model, request)

        def embed() -> EmbeddedLists:
            lists = as_lists(model, request, self.limits)
            return model.embed(
                lists.with_columns(histories=objects([history])) if history else lists
            )

        encoded = await self.waiting(embed) if _needs_encoder(model, request) else None

        def work() -> tuple[RankReply, float, Impression | None]:
            lists = encoded or embed()
            ranking = rank_within_limits(model, lists, request, self.limits)
            ranking = ranking.by_relevance() if by_relevance else ranking
            all_notes = notes + notes_on(model, request, lists)
            reply = make_reply(model, lists, ranking, request, 0, all_notes, by_relevance)
            impression = Impression.of(model, lists, ranking, reply, request) if recorder else None
            return reply, float(ranking.novelty[0]), impression

        loop = asyncio.get_running_loop()
        reply, novelty, impression = await loop.run_in_executor(self._ranking_thread, work)
        labels = reply.model.name, reply.model.version
        self.models.observe("rankings", labels)
        self.models.observe("novelty", labels, novelty)
        if reply.decision:
            self.models.observe("decisions", (*labels, reply.decision.action))
        if reply.uncertainty:
            self.models.observe("confidence", labels, reply.uncertainty.confidence)
        if recorder and impression and not recorder.record(impression):
            self.models.observe("impressions_lost")
        return reply

    async def _history(self, model: Model, request: RankRequest) -> tuple[str | None, list[str]]:
        """Returns the group's history from the store if it is needed, and any note on that."""
        is_wanted = request.group and request.history is None and model.manifest.signal(History)
        if not (self.recorder and is_wanted):
            return None, []
        try:
            look_up = self.recorder.store.history
            return await self._history_limit.run(look_up, model.identity.name, request.group), []
        except (TimeoutError, PickrankError, OSError):
            self.models.observe("histories_missed")
            # An empty one, so that the log holds what the ranking was made of.
            return "[]", [_NO_HISTORY]

    async def pick(self, request_id: str, chosen: Sequence[str], replace: bool = False) -> None:
        """Stores the picks from an earlier reply. They are committed when it returns."""
        if not self._picks:
            raise UnknownRequestError(request_id, "feedback is off, so serve with --feedback")
        await self._picks.write(request_id, chosen, replace)
        self.models.observe("picks")

    def close(self) -> None:
        self._history_limit.close()
        self._waiters.shutdown(wait=False)
        self._ranking_thread.shutdown(wait=False)
        if self.recorder and self._picks:
            self._picks.close()
            self.models.observe("impressions_lost", value=self.recorder.close())
        self.models.close()


def _needs_encoder(model: Model, request: RankRequest) -> bool:
    if model.manifest.base.cross_encoder:
        return True
    items = request.query, *request.candidates, *(request.history or ())
    return not all(item.embedding or item.is_bare for item in items)
