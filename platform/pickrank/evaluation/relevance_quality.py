"""Whether `relevance` is the chance that a candidate is picked."""

import numpy as np

from pickrank.data.lists import EmbeddedLists
from pickrank.evaluation.ranking_metrics import PerList
from pickrank.model.model import Model
from pickrank.schema.requests import SCORES_ONLY

# Without a floor, one pick that was called hopeless would outweigh all the other lists.
_LEAST_CHANCE = 1e-4


def relevance_losses(model: Model, lists: EmbeddedLists) -> PerList:
    """Returns (L,) the mean log loss of each list's relevance. A list need not have a pick."""
    relevance = model.rank(model.featurise(lists), SCORES_ONLY, for_reply=True).relevance
    chances = np.where(lists.picked, relevance, 1 - relevance).clip(_LEAST_CHANCE)
    return np.asarray(np.bincount(lists.list_of, -np.log(chances)) / lists.lengths, np.float64)
