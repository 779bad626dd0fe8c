"""What the head sees of a candidate beside its vector and its query's, one file for each."""

from pickrank.signals.base_probability import BaseProbability
from pickrank.signals.signal import Signal
from pickrank.signals.similarity import Similarity

# Training fits each of these in turn. A model keeps the ones that it was trained with, so adding
# one here changes no stored model.
SIGNALS: list[Signal] = [
    Similarity(),
    BaseProbability(),
]
