"""`Diagnoser`: where a model is weak, what it goes by, and which lists it made worse."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pickrank.data.lists import EmbeddedLists
from pickrank.errors import InputError, PickrankError, quote
from pickrank.evaluation import slices
from pickrank.evaluation.list_table import Table
from pickrank.evaluation.ranking_metrics import NDCG, ranking_metrics
from pickrank.model.model import Model
from pickrank.model.ranking import Ranking
from pickrank.nn.batch import Batch
from pickrank.schema.requests import SCORES_ONLY, RankOptions
from pickrank.schema.results import Confusion, Diagnosis, WorseList
from pickrank.signals.field_values import Fields
from pickrank.system.progress import log

_SHOWN_ROWS = 10
_EXPLAINED_CANDIDATES = 10_000
_USUAL_FEATURES = 4


class Diagnoser:
    """Takes each shard's lists as `Evaluation` ranks them. They all offer a choice."""

    def __init__(self, model: Model, by: Sequence[str] = (), champion: Model | None = None) -> None:
        """`by` names the slices. Without any, it takes the built-in ones and a few features."""
        self._model, self._champion, self._by = model, champion, list(by)
        fields = model.manifest.signal(Fields) or Fields()
        features = [feature.name for feature in (*fields.of_query, *fields.of_candidate)]
        names = by or [*slices.BUILT_IN, *features[:_USUAL_FEATURES]]
        self._of_features: dict[str, list[Any]] = {name: [] for name in names}
        self._built_in: dict[str, list[Any]] = {name: [] for name in names}
        self._feature_names: set[str] = set()
        self._sizes = np.zeros(len(model.causes))
        self._confusions: Counter[tuple[str, str]] = Counter()
        self._worse: list[WorseList] = []
        self._rival = ""

    def add(self, lists: EmbeddedLists, batch: Batch, ranking: Ranking, table: Table) -> None:
        self._feature_names |= slices.feature_names(lists)
        for name, values in self._of_features.items():
            values += slices.feature_values(lists, name)
            self._built_in[name] += slices.built_in_values(
                self._model, lists, slices.built_in(name) or ""
            )

        step = 1 + len(lists.ids) // _EXPLAINED_CANDIDATES
        some = batch.take(torch.arange(0, len(batch), step))
        explained = self._model.rank(some, RankOptions(samples=0, explain=True))
        self._sizes += len(lists) * np.abs(explained.contributions).mean(axis=0)

        ranks = ranking.pick_ranks(lists.picked)
        picks = slices.item_names(lists, ranking.order[ranking.starts + ranks])
        firsts = slices.item_names(lists, ranking.firsts)
        self._confusions.update((picks[row], firsts[row]) for row in np.flatnonzero(ranks))

        theirs = self._rivals_scores(lists, ranking)
        losses = ranking_metrics(theirs, lists.labels, lists.list_of)[NDCG] - table[f"model/{NDCG}"]
        their_ranks = Ranking.of_scores(batch, theirs).pick_ranks(lists.picked)
        for row in np.argsort(-losses, kind="stable")[:_SHOWN_ROWS]:
            query = (
                lists.queries.texts[lists.query_of[row]]
                or lists.query_ids[row]
                or lists.places[row]
            )
            if losses[row] > 0:
                self._worse.append(
                    WorseList(
                        query=query,
                        picked=picks[row],
                        first=firsts[row],
                        rank=int(ranks[row]) + 1,
                        rank_before=int(their_ranks[row]) + 1,
                        loss=float(losses[row]),
                    )
                )

    def result(self, table: Table) -> Diagnosis:
        """`table` has the lists that were added, in order, and perhaps no-picks too."""
        sliced = {}
        for name, of_feature in self._of_features.items():
            values = of_feature if name in self._feature_names else self._built_in[name]
            if name in self._by and all(value is None for value in values):
                raise InputError(f"--by {quote(name)}: {self._why_not(name)}")
            if (
                name not in (slices.ITEM, *self._feature_names)
                and slices.built_in(name) == slices.ITEM
            ):
                log.warning(
                    f"The data has no feature {quote(name)}, so the slices are by picked item"
                )
            rows = slices.slice_rows(values, table.picks)
            if name in self._by or len(rows) > 1:
                sliced[name] = rows
        shares = self._sizes / (self._sizes.sum() or 1)
        confusions = self._confusions.most_common(_SHOWN_ROWS)
        return Diagnosis(
            slices=sliced,
            importance=dict(
                sorted(zip(self._model.causes, shares.tolist(), strict=True), key=lambda p: -p[1])
            ),
            confusions=[
                Confusion(picked=picked, first=first, lists=n) for (picked, first), n in confusions
            ],
            compared_with=self._rival,
            most_worse=sorted(self._worse, key=lambda each: -each["loss"])[:_SHOWN_ROWS],
        )

    def _rivals_scores(self, lists: EmbeddedLists, ranking: Ranking) -> Any:
        if champion := self._champion:
            try:
                self._rival = f"the champion, {champion}"
                return champion.rank(champion.featurise(champion.embed(lists)), SCORES_ONLY).scores
            except PickrankError as error:
                log.warning(f"The champion cannot rank these lists: {error}")
                self._champion, self._worse = None, []
        # Lists of the whole catalogue were shown in no order.
        if lists.is_whole_catalogue.all():
            self._rival = "the base ranker"
            return ranking.base_logits
        self._rival = "the order shown"
        return -lists.positions.astype(np.float32)

    def _why_not(self, name: str) -> str:
        known = {
            slices.USER: "the lists have no `group` and no `history`",
            slices.QUERY: "this version does not record the queries that it was trained on",
            slices.NEW_ITEM: "this version does not record the items that it was trained on",
        }
        return known.get(name, "no query and no pick has that feature")
