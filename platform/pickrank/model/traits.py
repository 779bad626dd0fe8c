"""Describing lists by what the promise's limits are about: length, items, history and features."""

import numpy as np

from pickrank.calibration.scope import FeatureTraits, Traits
from pickrank.data.lists import Lists
from pickrank.errors import quote
from pickrank.model.manifest import Manifest
from pickrank.nn.batch import Batch
from pickrank.retrieval.narrowing import wishes_of
from pickrank.schema.features import tags_of
from pickrank.signals.field_values import Fields
from pickrank.signals.history import History


def traits_of(lists: Lists, batch: Batch, manifest: Manifest) -> Traits:
    new_shares = np.zeros(len(lists))
    if batch.tallies is not None:
        new_shares = np.bincount(lists.list_of, batch.tallies.numpy()[:, 0] == 0) / lists.lengths
    features = {}
    if manifest.base.kind != "none":
        # A log whose candidates all suit their queries cannot show what becomes of others.
        least = np.minimum.reduceat(batch.cosines, lists.starts)
        features["the least similarity"] = FeatureTraits(least, least, np.zeros(len(lists)))
    fields = manifest.signal(Fields)
    for side, given, of_side in fields.sides(lists) if fields else ():
        starts = np.arange(len(lists)) if side == "query" else lists.starts
        counts = np.diff(starts, append=len(given))
        for feature in of_side:
            if feature.kind == "number":
                is_unknown = np.isnan(numbers := given.numbers(feature.name))
            else:
                values, row_of = given.distinct(feature.name)
                is_rare = [set(feature.common).isdisjoint(tags_of(value)) for value in values]
                numbers, is_unknown = np.full(len(given), np.nan), np.array(is_rare, bool)[row_of]
            features[quote(f"{side}.features.{feature.name}")] = FeatureTraits(
                lowest=np.fmin.reduceat(numbers, starts),
                highest=np.fmax.reduceat(numbers, starts),
                unknown=np.add.reduceat(is_unknown, starts) / counts,
            )
    histories = np.where(bool(manifest.signal(History)), lists.histories.lengths, np.nan)
    is_narrowed = np.array([each.narrows for each in wishes_of(lists)], bool)
    is_narrowed |= np.logical_or.reduceat(lists.boosts != 0, lists.starts)
    return Traits(lists.lengths, new_shares, histories, features, lists.is_retrieved, is_narrowed)
