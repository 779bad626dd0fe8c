"""Exploration: now and then showing another candidate first, so that the log can judge others."""

import random

import numpy as np

from pickrank.data.columns import Indices
from pickrank.uncertainty.probabilities import Probabilities


def first_place_chances(probabilities: Probabilities, explore: float) -> Probabilities:
    """Returns each candidate's propensity, which is its chance of being shown first.

    Both are (N,), best first. With the chance `explore`, the first result is drawn by probability.
    Otherwise it is the best one.
    """
    chances = explore * probabilities if explore else np.zeros(len(probabilities))
    chances[0] = min(chances[0] + 1 - explore, 1.0)
    return chances


def explored(
    best_first: Indices, probabilities: Probabilities, explore: float, request_id: str
) -> Indices:
    """Returns the candidates in the order to show. Both arrays are (N,), best first."""
    chances = first_place_chances(probabilities, explore).tolist()
    (drawn,) = random.Random(request_id).choices(range(len(best_first)), chances)
    return np.append(best_first[drawn], np.delete(best_first, drawn))
