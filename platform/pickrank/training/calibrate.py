"""The one calibration: every chance and promise, fitted on scores that are out of fold.

Each list is scored by the head that never trained on it, or by all if none did. Serving takes the
heads' mean, which is a little better than one head, so what is fitted here errs on the safe side.
"""

import numpy as np
from numpy.typing import NDArray

from pickrank.calibration.calibration import Calibration, Chances
from pickrank.calibration.drift import like_the_newest
from pickrank.calibration.logistic import Floats, Logistic
from pickrank.calibration.no_pick import NoPickModel
from pickrank.calibration.probabilities import Probabilities
from pickrank.calibration.promise import Promise
from pickrank.calibration.scope import KINDS, Scope
from pickrank.calibration.shortlists import Shortlists
from pickrank.data.folds import hiding
from pickrank.data.hashing import mix
from pickrank.data.keys import ListKeys
from pickrank.data.lists import EmbeddedLists
from pickrank.data.reservoir import SampleSize, sample_of
from pickrank.data.splits import Splitter
from pickrank.model.model import Model, no_pick_inputs
from pickrank.model.ranking import Ranking
from pickrank.model.traits import traits_of
from pickrank.nn.batch import Batch
from pickrank.sampling.draws import Spread
from pickrank.schema.requests import DEFAULT_COVERAGE, SCORES_ONLY
from pickrank.signals.counts import Counts
from pickrank.signals.known_items import ItemKeys
from pickrank.signals.pick_signal import HIDDEN_OUT_OF
from pickrank.system.progress import log

Rows = NDArray[np.bool_]

# The most that the fits of relevance and of the items' prior take. More would not make them truer.
_RELEVANCE_SAMPLE, _PRIOR_CANDIDATES = SampleSize(8_192, 80_000), 30_000
# So many items in 20 look new to the fit of relevance. A rerank client may send any text.
_HIDDEN_ITEMS = 3
# The score, the base's level and the cosine are known to matter.
_TRUSTED_COLUMNS = 3
_FEWEST_OF_A_KIND = 20


def calibrate(
    model: Model, traffic: EmbeddedLists, source_lists: int, tested: EmbeddedLists | None = None
) -> Model:
    """Returns the model with a calibration that owes nothing to the one that it had.

    Args:
        traffic: Lists with and without a pick, as common as they are in the data. Each has its
            fold, or else no head has trained on any.
        source_lists: The size of that data.
        tested: The run's test lists, which may veto a precision.
    """
    spread = Spread.of_vectors(model.dim, source_lists)
    probabilities = Probabilities(temperature=usual_temperature(model))
    model = model.with_manifest(calibration=Calibration(probabilities=probabilities, spread=spread))
    if not traffic.offers_choice.any():
        log.warning("Every list has trained every head, so nothing is promised; add new lists")
        return model
    lists = _unbiased(model, traffic)
    ranking = model.rank(batch := model.featurise(lists), SCORES_ONLY)
    correct = ranking.first_is_picked(lists.picked)
    model = _with_chances(model, lists, batch, ranking, lists.offers_choice)
    model = model.with_calibration(no_pick=_no_pick(model, lists, batch, ranking))
    ranking = model.calibrated(ranking, batch, DEFAULT_COVERAGE)

    traits = traits_of(lists, batch, model.manifest)
    scope = Scope.fit(traits)
    kinds = scope.kinds(traits)
    # Each kind has its own promise, so another mix of the kinds is no change.
    usual = (np.bincount(kinds, ranking.chances) / np.bincount(kinds).clip(1))[kinds]
    is_present = like_the_newest(lists.timestamps, correct - usual, ranking.chances - usual)
    has_pick = is_present & lists.offers_choice
    if not is_present.all():
        log.info(f"The newest lists are harder, so only {is_present.sum():,} like them calibrate")
        if tested and not np.isnan(since := lists.timestamps[is_present].min()):
            tested = tested.where(tested.timestamps >= since)
        model = _with_chances(model, lists, batch, ranking, has_pick)
        ranking = model.calibrated(ranking, batch, DEFAULT_COVERAGE)

    # A user's lists are alike, and so are copies of one list.
    shown = np.add.reduceat(lists.content_keys, lists.starts)
    occasions = mix(lists.queries.keys()[lists.query_of], shown)
    clusterings = np.stack([Splitter().units(ListKeys.of_all([lists])), occasions])
    promises = [
        Promise.fit(ranking.sureness[rows], correct[rows], clusterings[:, rows], source_lists)
        for rows in (is_present & (kinds == kind) for kind in range(len(KINDS)))
    ]
    model = model.with_calibration(
        relevance=_relevance(model, lists),
        spread=_with_items(spread, model, lists, batch, ranking),
        promises=tuple(promises),
        scope=scope,
    )
    return _with_test(model, _unbiased(model, tested)) if tested else model


def usual_temperature(model: Model) -> float:
    """The base's scores are log-odds already."""
    return 1.0 if model.networks.heads.is_base else model.manifest.recipe.score_scale


def _with_chances(
    model: Model, lists: EmbeddedLists, batch: Batch, ranking: Ranking, rows: Rows
) -> Model:
    """Fits the probabilities and the shortlists on those lists, the newcomers' apart."""

    def fitted(own: Rows) -> Chances:
        probabilities = _probabilities(model, lists, batch, ranking, own)
        alone = model.with_manifest(calibration=Calibration(probabilities=probabilities))
        ranked = alone.calibrated(ranking, batch, DEFAULT_COVERAGE)
        shortlists = Shortlists.fit(
            ranked.conformity(lists.picked)[own],
            ranked.confidence[own],
            ranked.probability_before_pick(lists.picked)[own],
        )
        return Chances(probabilities=probabilities, shortlists=shortlists)

    new, usual = rows & lists.is_newcomer, rows & ~lists.is_newcomer
    if min(new.sum(), usual.sum()) < _FEWEST_OF_A_KIND:
        return model.with_calibration(**dict(fitted(rows)), newcomers=None)
    return model.with_calibration(**dict(fitted(usual)), newcomers=fitted(new))


def _probabilities(
    model: Model, lists: EmbeddedLists, batch: Batch, ranking: Ranking, rows: Rows
) -> Probabilities:
    members, lengths = ranking.order[rows[lists.list_of]], lists.lengths[rows]
    return Probabilities.fit(
        ranking.scores[members].astype(np.float64),
        lengths.cumsum() - lengths,
        batch.cosines[ranking.firsts[rows]],
        lists.picked[members],
        usual_temperature(model),
        lists.withheld[members] > 0,
        lists.is_retrieved[rows],
    )


def _no_pick(
    model: Model, lists: EmbeddedLists, batch: Batch, ranking: Ranking
) -> NoPickModel | None:
    if not lists.is_no_pick.any():
        return None
    is_steady = [
        column not in signal.growing_columns
        for signal in model.manifest.signals
        for column in range(signal.width)
    ]
    return NoPickModel.fit(no_pick_inputs(batch, ranking) * [True, *is_steady, True], lists)


def _relevance(model: Model, lists: EmbeddedLists) -> Logistic:
    lists = sample_of(lists, _RELEVANCE_SAMPLE).offered()
    batch = model.featurise(hiding(lists, _HIDDEN_ITEMS))
    alone = model.scoring.alone(batch, model.scoring.score(batch))
    return Logistic.fit(alone, lists.picked, _TRUSTED_COLUMNS)


def _with_items(
    spread: Spread, model: Model, lists: EmbeddedLists, batch: Batch, ranking: Ranking
) -> Spread:
    """Adds what is unknown of each item. Where items do not recur, that is no more than luck."""
    if not (counts := model.manifest.signal(Counts)) or batch.tallies is None:
        return spread
    spread = spread.with_information(ranking.probabilities, batch.tallies.numpy())
    has_missed = np.logical_or.reduceat(lists.withheld > 0, lists.starts)
    if not len(rows := np.flatnonzero(lists.offers_choice & ~has_missed)):
        return spread
    rows = rows[:: 1 + lists.lengths[rows].sum() // _PRIOR_CANDIDATES]
    known, lists = ranking.probabilities[np.isin(lists.list_of, rows)], lists[rows]
    batch = model.featurise(hiding(lists, HIDDEN_OUT_OF))
    ranking = model.with_manifest(floor=None).rank(batch, SCORES_ONLY)
    fitted = _probabilities(model, lists, batch, ranking, lists.offers_choice)
    as_if_new = model.with_calibration(probabilities=fitted, no_pick=None)
    if_new = as_if_new.calibrated(ranking, batch, DEFAULT_COVERAGE).probabilities
    picks: Floats = lists.picked / np.bincount(lists.list_of, lists.picked)[lists.list_of]
    _, _, item_of = ItemKeys.of(lists, counts.uses_ids).distinct()
    return spread.with_prior(item_of, picks, known, if_new)


def _with_test(model: Model, lists: EmbeddedLists) -> Model:
    batch = model.featurise(lists)
    ranking = model.within_scope(model.rank(batch), lists, batch)
    correct = ranking.first_is_picked(lists.picked)
    promises = (
        promise.with_test(ranking.sureness[ranking.kinds == kind], correct[ranking.kinds == kind])
        for kind, promise in enumerate(model.calibration.promises)
    )
    return model.with_calibration(promises=tuple(promises))


def _unbiased(model: Model, lists: EmbeddedLists) -> EmbeddedLists:
    """Returns the lists with their picks as common as if every position had been looked at."""
    bias = model.manifest.position_bias
    if not (bias.largest and lists.offers_choice.any()):
        return lists
    parts = bias.resampled(lists.with_choice()), lists.where(lists.is_no_pick)
    return EmbeddedLists.joined([part for part in parts if part])
