"""Describing lists by what the promise's limits are about: length, items, history and features."""

import numpy as np

from pickrank.calibration.scope import FeatureTraits, Traits
from pickrank.data.lists import Lists
from pickrank.errors import quote
from pickrank.model.manifest import Manifest
from pickrank.nn.batch import Batch
from pickrank.signals.feature_columns import tags_of
from pickrank.signals.field_values import Fields
from pickrank.signals.history import History


def traits_of(lists: Lists, batch: Batch, manifest: Manifest) -> Traits:
    new_shares = np.zeros(len(lists))
    if batch.tallies is not None:
        new_shares = np.bincount(lists.list_of, batch.tallies.numpy()[:, 0] == 0) / lists.lengths
    has_history = np.array([history not in (None, "[]") for history in lists.histories], bool)
    features = {}
    if manifest.base.kind != "none":
        # A log whose candidates all suit their queries cannot show what becomes of others.
        least = np.minimum.reduceat(batch.cosines, lists.starts)
        features["the least similarity"] = FeatureTraits(least, least, np.zeros(len(lists)))
    fields = manifest.signal(Fields)
    for side, rows, of_side in fields.sides(lists) if fields else ():
        starts = np.arange(len(lists)) if side == "query" else lists.starts
        counts = np.diff(starts, append=len(rows.row_of))
        for feature in of_side:
            values = rows.values(feature.name)
            numbers = feature.numbers(values if feature.kind == "number" else [None] * len(values))
            is_unknown = np.isnan(numbers)
            if feature.kind != "number":
                is_unknown = np.array([set(feature.common).isdisjoint(tags_of(v)) for v in values])
            features[quote(f"{side}.features.{feature.name}")] = FeatureTraits(
                lowest=np.fmin.reduceat(numbers[rows.row_of], starts),
                highest=np.fmax.reduceat(numbers[rows.row_of], starts),
                unknown=np.add.reduceat(is_unknown[rows.row_of], starts) / counts,
            )
    lacks_history = ~has_history & bool(manifest.signal(History))
    return Traits(lists.lengths, new_shares, lacks_history, features)
