"""Finding the features that give the pick away, such as `dwell_time` or a `clicked` flag.

Such a one is logged after the pick, so no request can have it. How well a feature orders the lists
cannot show that, since a first-stage score among easy negatives orders them nearly all. But a score
comes in degrees, and some pick's is below some other candidate's. A leak is of another kind on a
pick: only there is it present, or not zero, or of some value, or beyond an empty range.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pickrank.data.lists import Lists
from pickrank.data.typed_features import Features
from pickrank.errors import quote

_FEWEST_LISTS = 20
_VALUES_TRIED = 3
# A mark that is on nearly every pick copies the label, even if it is on a few others too.
_COPY_RECALL, _COPY_ERRORS = 0.95, 0.1
# One that is on fewer picks, as `purchased` is, must be on next to nothing else.
_PART_RECALL, _PART_ERRORS, _FEWEST_MARKED = 0.1, 0.02, 50
# The empty range between the picks' numbers and the others', in standard deviations.
_WIDE_GAP = 2

Marks = NDArray[np.bool_]


def leaky_features(lists: Lists) -> dict[str, str]:
    """Returns each feature that gives the pick away, with a phrase that names it and says how."""
    if len(lists) < _FEWEST_LISTS:
        return {}
    # With grades, a click is as much an outcome as a purchase is.
    outcomes = [lists.picked]
    if ((is_wanted := lists.labels > lists.labels.min()) != lists.picked).any():
        outcomes.append(is_wanted)
    found = {}
    for name in lists.candidate_features.names:
        hows = (_how_it_leaks(lists.candidate_features, name, each) for each in outcomes)
        if how := next(filter(None, hows), None):
            found[name] = f"{quote(name)}, as {how}"
    ids = np.array([id_.casefold() for id_ in lists.ids], object)
    for name in (queries := lists.query_features).names:
        named = queries.distinct(name).map(lambda value: str(value).casefold())
        if _is_only_on_picks(named[lists.list_of] == ids, lists.picked):
            found[name] = f"{quote(name)}, as it is the pick's id"
    return found


def _how_it_leaks(features: Features, name: str, picked: Marks) -> str | None:
    numbers, is_present = features.numbers(name), features.is_present(name)
    marks = [("it is present", is_present), ("it is missing", ~is_present)]
    marks += _number_marks(numbers, picked)
    if features.kinds(name).keys() & {"category", "tags"}:
        marks += _word_marks(features, name, picked)
    for how, marked in marks:
        if _is_only_on_picks(marked, picked):
            return f"{how} almost only for picks"
    if _lie_apart(numbers[picked], numbers[~picked]):
        return "the picks' values lie far from all the others'"
    return None


def _number_marks(numbers: NDArray[np.float64], picked: Marks) -> Iterator[tuple[str, Marks]]:
    """Gives the mark of leaving the one value, such as 0, at which the other candidates rest."""
    is_number = ~np.isnan(numbers)
    if len(others := numbers[is_number & ~picked]):
        resting = float(np.quantile(others, 0.5, method="lower"))
        yield f"it differs from {resting:g}", is_number & (numbers != resting)


def _word_marks(features: Features, name: str, picked: Marks) -> Iterator[tuple[str, Marks]]:
    """Gives the marks of having one of the picks' usual values, and of lacking the others'."""
    words, rows, word_of = features.tags(name)

    def having_usual(among: Marks) -> Iterator[tuple[str, Marks]]:
        for word, _ in Counter(word_of[among[rows]].tolist()).most_common(_VALUES_TRIED):
            yield quote(words[word]), np.bincount(rows[word_of == word], minlength=len(picked)) > 0

    yield from ((f"it has {tag}", marked) for tag, marked in having_usual(picked))
    yield from ((f"it lacks {tag}", ~marked) for tag, marked in having_usual(~picked))


def _is_only_on_picks(marked: Marks, picked: Marks) -> bool:
    right, wrong = int((marked & picked).sum()), int((marked & ~picked).sum())
    picks, others = int(picked.sum()), int((~picked).sum())
    # Where most candidates are picks, even a random mark is mostly on picks.
    errors = wrong * max(picks / others, 1)
    if right >= _COPY_RECALL * picks:
        return errors <= _COPY_ERRORS * right
    return right >= max(_PART_RECALL * picks, _FEWEST_MARKED) and errors <= _PART_ERRORS * right


def _lie_apart(*sides: NDArray[np.float64]) -> bool:
    """Whether a wide range with no value in it parts the two sides, across all the lists."""
    first, second = (side[~np.isnan(side)] for side in sides)
    if min(len(first), len(second)) < _FEWEST_LISTS:
        return False
    with np.errstate(over="ignore"):
        gap = max(first.min() - second.max(), second.min() - first.max())
        return bool(gap > _WIDE_GAP * min(first.std(), second.std()))
