"""What the head sees of a candidate beside its vector and its query's, one file for each."""

from pickrank.signals.base_probability import BaseProbability
from pickrank.signals.counts import Counts
from pickrank.signals.field_values import Fields
from pickrank.signals.history import History
from pickrank.signals.memory import Memory
from pickrank.signals.signal import Signal
from pickrank.signals.similarity import Similarity
from pickrank.signals.standing import Standing
from pickrank.signals.together import Together
from pickrank.signals.words import Words

# Every model has these, and those of bundle format 1 have no others.
BASIC_SIGNALS = (Similarity(), BaseProbability())
# Training fits each of these in turn. A model keeps the ones that it was trained with, so adding
# one here changes no stored model.
SIGNALS: list[Signal] = [
    *BASIC_SIGNALS,
    Fields(),
    Standing(),
    Words(),
    Counts(),
    Memory(),
    History(),
    Together(),
]
