"""`Diagnoser`: where a model is weak, what it goes by, and which lists it made worse."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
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


@dataclass
class Findings:
    """What was found in some lists. The slices' values are by name, with one for each list."""

    of_features: dict[str, list[Any]]
    built_in: dict[str, list[Any]]
    sizes: Any = 0.0
    feature_names: set[str] = field(default_factory=set)
    confusions: Counter[tuple[str, str]] = field(default_factory=Counter)
    worse: list[WorseList] = field(default_factory=list)
    rival: str = ""


class Diagnoser:
    """Takes each shard's lists as `Evaluation` ranks them. They all offer a choice."""

    def __init__(self, model: Model, by: Sequence[str] = (), champion: Model | None = None) -> None:
        """`by` names the slices. Without any, it takes the built-in ones and a few features."""
        self._model, self._champion, self._by = model, champion, list(by)
        fields = model.manifest.signal(Fields) or Fields()
        features = [feature.name for feature in (*fields.of_query, *fields.of_candidate)]
        self._names = list(dict.fromkeys(by or [*slices.BUILT_IN, *features[:_USUAL_FEATURES]]))
        self._all = Findings({n: [] for n in self._names}, {n: [] for n in self._names})

    def merge(self, later: Findings) -> None:
        whole = self._all
        for name in self._names:
            whole.of_features[name] += later.of_features[name]
            whole.built_in[name] += later.built_in[name]
        whole.sizes += later.sizes
        whole.feature_names |= later.feature_names
        whole.confusions += later.confusions
        whole.worse = (whole.worse if whole.rival == later.rival else []) + later.worse
        whole.rival = later.rival

    def findings(
        self, lists: EmbeddedLists, batch: Batch, ranking: Ranking, table: Table
    ) -> Findings:
        found = Findings(
            {name: list(slices.feature_values(lists, name)) for name in self._names},
            {
                name: list(slices.built_in_values(self._model, lists, slices.built_in(name) or ""))
                for name in self._names
            },
            feature_names=slices.feature_names(lists),
        )
        step = 1 + len(lists.ids) // _EXPLAINED_CANDIDATES
        some = batch.take(torch.arange(0, len(batch), step))
        explained = self._model.rank(some, RankOptions(samples=0, explain=True))
        found.sizes = len(lists) * np.abs(explained.contributions).mean(axis=0)

        ranks = ranking.pick_ranks(lists.picked)
        picks = slices.item_names(lists, ranking.order[ranking.starts + ranks])
        firsts = slices.item_names(lists, ranking.firsts)
        found.confusions.update((picks[row], firsts[row]) for row in np.flatnonzero(ranks))

        found.rival, theirs = self._rivals_scores(lists, ranking)
        losses = ranking_metrics(theirs, lists.labels, lists.list_of)[NDCG] - table[f"model/{NDCG}"]
        their_ranks = Ranking.of_scores(batch, theirs).pick_ranks(lists.picked)
        for row in np.argsort(-losses, kind="stable")[:_SHOWN_ROWS]:
            query = (
                lists.queries.texts[lists.query_of[row]]
                or lists.query_ids[row]
                or lists.places[row]
            )
            if losses[row] > 0:
                found.worse.append(
                    WorseList(
                        query=query,
                        picked=picks[row],
                        first=firsts[row],
                        rank=int(ranks[row]) + 1,
                        rank_before=int(their_ranks[row]) + 1,
                        loss=float(losses[row]),
                    )
                )
        return found

    def result(self, table: Table) -> Diagnosis:
        """`table` has the lists that were added, in order, and perhaps no-picks too."""
        sliced, found = {}, self._all
        for name, of_feature in found.of_features.items():
            values = of_feature if name in found.feature_names else found.built_in[name]
            if name in self._by and all(value is None for value in values):
                raise InputError(f"--by {quote(name)}: {self._why_not(name)}")
            if (
                name not in (slices.ITEM, *found.feature_names)
                and slices.built_in(name) == slices.ITEM
            ):
                log.warning(
                    f"The data has no feature {quote(name)}, so the slices are by picked item"
                )
            rows = slices.slice_rows(values, table.picks)
            if name in self._by or len(rows) > 1:
                sliced[name] = rows
        shares = found.sizes / (found.sizes.sum() or 1)
        confusions = found.confusions.most_common(_SHOWN_ROWS)
        return Diagnosis(
            slices=sliced,
            importance=dict(
                sorted(zip(self._model.causes, shares.tolist(), strict=True), key=lambda p: -p[1])
            ),
            confusions=[
                Confusion(picked=picked, first=first, lists=n) for (picked, first), n in confusions
            ],
            compared_with=found.rival,
            most_worse=sorted(found.worse, key=lambda each: -each["loss"])[:_SHOWN_ROWS],
        )

    def _rivals_scores(self, lists: EmbeddedLists, ranking: Ranking) -> tuple[str, Any]:
        if champion := self._champion:
            try:
                # As given lists, so that it ranks these very candidates.
                same = lists.with_columns(whole_catalogue=0 * lists.whole_catalogue)
                theirs = champion.rank(champion.featurise(champion.embed(same)), SCORES_ONLY)
                return f"the champion, {champion}", theirs.scores
            except PickrankError as error:
                log.warning(f"The champion cannot rank these lists: {error}")
                self._champion = None
        # Lists of the whole catalogue were shown in no order.
        if lists.is_whole_catalogue.all():
            return "the base ranker", ranking.base_logits
        return "the order shown", -lists.positions.astype(np.float32)

    def _why_not(self, name: str) -> str:
        known = {
            slices.USER: "the lists have no `group` and no `history`",
            slices.QUERY: "this version does not record the queries that it was trained on",
            slices.NEW_ITEM: "this version does not record the items that it was trained on",
        }
        return known.get(name, "no query and no pick has that feature")
