"""An impression: one list as it was served, and the rows that the feedback store keeps of it."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from pydantic_core import to_json

from pickrank.data.contents import DESCRIBED_COLUMNS, Contents
from pickrank.data.lists import LIST_COLUMNS, EmbeddedLists
from pickrank.model.model import Model
from pickrank.model.ranking import Ranking
from pickrank.recipe import Recipe
from pickrank.sampling.novelty import NOVEL
from pickrank.schema.replies import ModelIdentity, RankReply, time_of
from pickrank.schema.requests import RankOptions

LOGGED_COLUMNS = [column for column in LIST_COLUMNS if column.is_logged]

_BYTES_PER_RESULT, _BYTES_PER_VALUE = 1_000, 50


@dataclass(frozen=True)
class Impression:
    """One list in the order of its reply, with the candidates past `top_n` too."""

    request_id: str
    model: ModelIdentity
    lists: EmbeddedLists
    # How many of the candidates were returned.
    shown: int
    # Whether the request's ids were more than positions, which the reply's order no longer shows.
    has_own_ids: bool
    # Its row in the table of promises.
    promised: dict[str, Any]
    # How far its best score leads the second, in log-odds.
    margin: float | None = None
    # The champion's version, the challenger's and its share, if there was one.
    trial: tuple[str, str, float] | None = None

    @classmethod
    def of(
        cls,
        model: Model,
        lists: EmbeddedLists,
        ranking: Ranking,
        reply: RankReply,
        options: RankOptions,
    ) -> Self:
        """Takes a request's one list, with its ranking and its reply."""
        order, shown = ranking.as_shown(0), len(reply.results)
        propensities, log_positions = np.zeros(len(order)), np.full(len(order), np.nan)
        propensities[order[0]] = 1
        if explored := ranking.explored[0]:
            propensities[ranking.order] = explored.propensities
            log_positions[ranking.order] = explored.mean_log_positions
            log_positions[order[shown:]] = np.nan
        base_probabilities = torch.from_numpy(ranking.base_logits).double().softmax(0).numpy()
        shown_share = np.array([base_probabilities[order[:shown]].sum()], np.float32)
        lists = lists.with_columns(
            propensities=propensities, mean_log_positions=log_positions, shown_shares=shown_share
        )
        served = replace(lists.reordered(order), encoder=model.manifest.encoder)
        has_own_ids = bool(lists.has_own_ids[0])
        promised = _promised(model.manifest.recipe, ranking, reply, options)
        best = ranking.scores[ranking.order[:2]] / model.calibration.probabilities.temperature
        margin = float(best[0] - best[1]) if len(best) > 1 else None
        return cls(reply.request_id, model.identity, served, shown, has_own_ids, promised, margin)

    def as_shown(self) -> Self:
        """Returns it without the candidates past `top_n`, which nobody could have picked."""
        lists = replace(self.lists, lengths=np.array([self.shown]))
        return replace(self, lists=lists.reordered(np.arange(self.shown)))

    def under(self, request_id: str) -> Self:
        promised = self.promised | {"request_id": request_id}
        return replace(self, request_id=request_id, promised=promised)

    @property
    def size(self) -> int:
        """Roughly the bytes that it takes while it waits to be written."""
        lists, picks = self.lists, self.lists.histories.items
        size = _BYTES_PER_RESULT * len(lists.ids) + _BYTES_PER_VALUE * len(picks)
        size += sum(map(len, filter(None, (*picks.texts, *picks.embeddings))))
        size += _BYTES_PER_VALUE * len(lists.ids) * len(lists.features.columns)
        for side in (self.lists.queries, self.lists.items):
            size += 4 * side.dim * len(side) + side.inline_bytes
        return size

    def row(self, query_keys: list[str], item_keys: list[str]) -> dict[str, Any]:
        """Returns its row in the table of impressions, given its contents' keys in theirs."""
        request: dict[str, Any] = {
            "encoder": self.lists.encoder,
            "shown": self.shown,
            "query": query_keys[0],
            "items": [item_keys[row] for row in self.lists.item_of.tolist()],
        }
        more = {"margin": self.margin, "trial": self.trial}
        request |= {name: value for name, value in more.items() if value is not None}
        if self.lists.groups[0]:  # For the user's history, should one be picked.
            request["has_own_ids"] = self.has_own_ids
            request["content_hashes"] = self.lists.content_keys.tolist()
        for column in LOGGED_COLUMNS:
            values = self.lists.columns[column.name]
            if column.level == "list":
                request[str(column.field)] = column.kind.to_json(values)[0]
            elif column.kind.is_missing(values).all():
                request[column.name] = None
            else:
                request[column.name] = column.kind.to_json(values)
        return {
            "request_id": self.request_id,
            "shown_at": time_of(self.request_id),
            "model": self.model.name,
            "version": self.model.version,
            "request": to_json(request, inf_nan_mode="null").decode(),
        }


def _promised(
    recipe: Recipe, ranking: Ranking, reply: RankReply, options: RankOptions
) -> dict[str, Any]:
    is_answer = reply.decision and reply.decision.action == "answer"
    # An explored order scatters the shortlist. A coin chose it, so leaving it out biases nothing.
    has_explored = ranking.explored[0] and ranking.explored[0].has_explored
    shortlist = reply.uncertainty.shortlist if reply.uncertainty and not has_explored else []
    return {
        "request_id": reply.request_id,
        "precision": options.precision if is_answer else None,
        "coverage": options.coverage if shortlist else None,
        "shortlist_first": 0 if shortlist else None,
        "shortlist_last": len(shortlist) - 1 if shortlist else None,
        "is_novel": bool(ranking.novelty[0] > NOVEL),
        "is_cut": len(reply.results) < len(ranking.order),
        "needs_pick": recipe.silence_is_no_pick and recipe.no_pick,
    }


def content_rows(contents: Contents, model: str) -> Iterator[tuple[str, tuple[Any, ...], bytes]]:
    """Gives each content's key in the table of contents, its description and its vector."""
    described = [c.kind.to_json(contents.columns[c.name]) for c in DESCRIBED_COLUMNS]
    for description, vector in zip(zip(*described, strict=True), contents.embeddings, strict=True):
        named = ascii((model, description)).encode()
        yield hashlib.sha256(vector + named).hexdigest()[:32], description, vector
