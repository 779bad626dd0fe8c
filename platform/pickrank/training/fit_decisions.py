"""Fitting what decisions rest on: relevance, `no_pick`, the promise and the hard shortlists."""

from dataclasses import replace

import numpy as np

from pickrank.data.folds import hiding
from pickrank.data.hashing import mix
from pickrank.data.keys import ListKeys, occurrences
from pickrank.data.lists import EmbeddedLists
from pickrank.data.splits import Splitter
from pickrank.evaluation.calibration_quality import first_is_picked
from pickrank.model.model import Model
from pickrank.signals.base_ranker import has_cosines
from pickrank.training.fit_no_pick import can_show_no_pick, fit_no_pick
from pickrank.uncertainty.promise import Promise
from pickrank.uncertainty.relevance import RelevanceModel
from pickrank.uncertainty.shortlists import HardLists

# With this many reserved lists, the promise needs no others.
ENOUGH_RESERVED = 3_000
# So many items in 20 look new to the fit of relevance. A rerank client may send any text.
_HIDDEN_ITEMS = 3
_UNRELATED_COSINE = 0.2


def with_relevance(model: Model, train: EmbeddedLists | None, held_out: EmbeddedLists) -> Model:
    """Fits relevance and `no_pick`. Without `train`, only the part that reads the head is new."""
    relevance, no_pick = model.calibration.relevance, model.calibration.no_pick
    if train:
        train = _unbiased(model, train)
        alone = model.alone(model.featurise(hiding(train, _HIDDEN_ITEMS)))
        relevance = RelevanceModel.fit(alone, train.picked, model.manifest.base.kind != "none")
        no_pick = fit_no_pick(model, train) if can_show_no_pick(train) else None
    if relevance and held_out:
        held_out = _unbiased(model, held_out)
        relevance = relevance.with_head(model.alone(model.featurise(held_out)), held_out.picked)
    return model.with_calibration(relevance=relevance, no_pick=no_pick)


def with_least_cosine(model: Model, train: EmbeddedLists) -> Model:
    """Notes how related the training candidates were to their queries, if all of them were."""
    least = float(train.cosines.min())
    if least < _UNRELATED_COSINE or model.networks.head.is_base or not has_cosines(train):
        return model
    return model.with_calibration(least_cosine=least)


def with_promise(
    model: Model,
    reserved: EmbeddedLists,
    held_out: EmbeddedLists,
    out_of_fold: EmbeddedLists | None,
    source_lists: int,
) -> Model:
    """Notes how sure the model is of some lists, and what was picked. It must be calibrated.

    Nothing was fitted on the `reserved` lists but the shortlist. If they are few, the `held_out`
    lists count too, and so do training lists if they are `out_of_fold`.
    """
    parts = [(model, reserved)]
    are_few = len(reserved) < ENOUGH_RESERVED
    if are_few:
        parts.append((model, held_out))
    if are_few and out_of_fold:
        # A query that only one list has would not be among the training queries, were it new.
        is_single = occurrences(out_of_fold.queries.keys()[out_of_fold.query_of]) == 1
        novelty = replace(model.novelty["query"], leaves_own_out=True)
        as_if_new = replace(model, novelty={**model.novelty, "query": novelty})
        parts += [(as_if_new, out_of_fold.where(is_single)), (model, out_of_fold.where(~is_single))]

    parts = [(ranker, _unbiased(model, lists)) for ranker, lists in parts if lists]
    if not parts:
        return model.with_calibration(
            promise=Promise.fit(np.empty(0), np.empty(0), (), source_lists)
        )
    outcomes, hard, occasions = [], [], []
    for ranker, lists in parts:
        ranking = ranker.rank(ranker.featurise(lists))
        outcomes.append([ranking.sureness, first_is_picked(ranking, lists.picked)])
        before_pick = ranking.probability_before_pick(lists.picked)
        hard.append(np.stack([ranking.confidence, before_pick])[:, lists.offers_choice])
        shown = np.add.reduceat(lists.content_keys, lists.starts)
        occasions.append(mix(lists.queries.keys()[lists.query_of], shown))

    sureness, correct = np.concatenate(outcomes, axis=1)
    # A user's lists are alike, and so are copies of one list.
    users = Splitter().units(ListKeys.of_all(lists for _, lists in parts))
    clusterings = users, np.concatenate(occasions)
    return model.with_calibration(
        promise=Promise.fit(sureness, correct, clusterings, source_lists),
        hard_lists=HardLists.fit(*np.concatenate(hard, axis=1)),
    )


def _unbiased(model: Model, lists: EmbeddedLists) -> EmbeddedLists:
    """Returns the lists with their picks as common as if every position had been looked at."""
    bias = model.manifest.position_bias
    if not (bias.largest and lists.offers_choice.any()):
        return lists
    parts = bias.resampled(lists.with_choice()), lists.where(lists.is_no_pick)
    return EmbeddedLists.joined([part for part in parts if part])
