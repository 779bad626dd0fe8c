"""Choosing which items are so rare that the base's order must hold for them."""

import numpy as np

from pickrank.data.lists import EmbeddedLists
from pickrank.data.reservoir import SampleSize, sample_of
from pickrank.evaluation.ranking_metrics import ranking_metrics
from pickrank.model.model import Model
from pickrank.model.rare_items import Floor
from pickrank.schema.requests import SCORES_ONLY
from pickrank.signals.counts import Counts
from pickrank.signals.featurise import featurise
from pickrank.training.calibrate import usual_temperature

# An item is rare with at most this many picks and showings, and this share of a typical pick's.
_MOST_PICKS, _MOST_SHOWINGS, _SHARE_OF_TYPICAL = 5, 10, 1 / 4
# The base's order is worth holding if its first result is picked this much more often than chance.
_LEAST_LIFT = 1.5
# A lead is clear if it is above this share of those out of fold, and above these log-odds.
_UNCLEAR_SHARE, _CLEAR_LOG_ODDS = 0.25, 2.2
_SAMPLE = SampleSize(1_000, 50_000)


def fit_floor(model: Model, lists: EmbeddedLists) -> Floor | None:
    """Returns None if most picks are of rare items, as the heads have then learned to rank them."""
    if not (counts := model.manifest.signal(Counts)) or not len(counts.items) or not lists:
        return None
    picks = np.sort(counts.table.values[:, 1])
    typical = float(picks[picks.cumsum().searchsorted(picks.sum() / 2)])
    lists = sample_of(lists, _SAMPLE)
    logits = featurise(lists, model.manifest.base, ()).base_logits.numpy()
    base, chance = (ranking_metrics(s, lists.labels, lists.list_of) for s in (logits, 0 * logits))
    if typical * _SHARE_OF_TYPICAL < 2 or base["top1"].sum() < _LEAST_LIFT * chance["top1"].sum():
        return None
    showings = None if lists.is_whole_catalogue.mean() > 0.5 else _MOST_SHOWINGS
    ranking = model.rank(model.featurise(lists), SCORES_ONLY)
    leads = ranking.scores[ranking.firsts] - ranking.scores[ranking.order[ranking.starts + 1]]
    return Floor(
        picks=min(typical * _SHARE_OF_TYPICAL, _MOST_PICKS),
        showings=showings,
        clear_lead=max(
            float(np.quantile(leads, _UNCLEAR_SHARE)), _CLEAR_LOG_ODDS * usual_temperature(model)
        ),
    )
