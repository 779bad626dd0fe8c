"""Finding the lists that the gate may judge on: those that no compared model was fitted on."""

import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pickrank.data.columns import Indices
from pickrank.data.dataset import Dataset
from pickrank.data.embedding import for_encoder
from pickrank.data.hashing import fingerprint
from pickrank.data.keys import ListKeys, occurrences
from pickrank.data.ledger import Ledger
from pickrank.data.lists import Lists
from pickrank.data.reservoir import Reservoir
from pickrank.data.splits import TEST
from pickrank.evaluation.gate import MIN_LISTS, TEST_SAMPLE, lists_to_judge
from pickrank.model.model import Model
from pickrank.system.progress import log

# Data that holds more than this share of a model's test lists is its own log, perhaps grown since.
_OWN_LOG_SHARE = 0.9


def unseen_by(model: Model, keys: ListKeys, may_be_its_data: bool) -> NDArray[np.bool_]:
    """Returns (L,) whether the model was surely not fitted on each list.

    In other data, an undated list whose query recurs may equal a training list by chance, and is
    taken on trust. A model split by time is judged on newer lists only.
    """
    manifest, ledger, registered = model.manifest, model.ledger, model.identity.created
    is_unseen = ledger.splits_of(keys) == TEST
    if not may_be_its_data:
        may_be_chance = np.isnan(keys.timestamps) & (occurrences(keys.queries) > 1)
        is_unseen |= may_be_chance | ~ledger.holds(keys)
    if manifest.splitter.by == "time":
        is_unseen &= ~(keys.timestamps <= (manifest.fitted_until or registered))
    # By its own age too, or one training list with a date far ahead would rule out all others.
    is_later = (keys.timestamps > registered) & (keys.timestamps <= time.time())
    return np.asarray(is_unseen | (is_later & ~ledger.holds(keys)))


def unseen_test_lists(candidate: Model, champion: Model | None, lists: Lists) -> Lists:
    """Returns the candidate's stored test lists, less those of the champion if enough remain."""
    keys = candidate.ledger.as_test_lists(ListKeys.of([lists]))
    by_candidate = unseen_by(candidate, keys, may_be_its_data=True)
    if not champion:
        return lists[_with_no_picks(lists, by_candidate)]
    by_both = by_candidate & unseen_by(champion, keys, may_be_its_data=True)
    if by_both.sum() < MIN_LISTS <= by_candidate.sum():
        log.warning(
            f"The champion was split in another way, and surely never saw only {by_both.sum()} of "
            "the test lists. The gate uses the others too, which favours the champion"
        )
        return lists[_with_no_picks(lists, by_candidate)]
    return lists[_with_no_picks(lists, by_both)]


def _with_no_picks(lists: Lists, is_kept: NDArray[np.bool_]) -> Indices:
    """Returns the rows of the kept lists that offer a choice, and of as large a share of no-picks.

    No ledger records those. They teach a model so little that it does not matter who saw them.
    """
    no_picks = np.flatnonzero(lists.is_no_pick)
    count = round(len(no_picks) * is_kept.mean()) if len(is_kept) else 0
    newest = no_picks[len(no_picks) - count :]
    return np.sort(np.append(np.flatnonzero(lists.offers_choice)[is_kept], newest))


def unseen_sample(
    models: Sequence[Model], tests: Sequence[Lists | None], dataset: Dataset, has_feedback: bool
) -> Lists:
    """Returns a sample of the data's lists that none of the models was fitted on.

    The candidate is the first model. `tests` are the models' stored test lists.
    """
    keys = ListKeys.of(dataset)
    is_unseen = np.ones(len(keys), bool)
    for model, test in zip(models, tests, strict=True):
        clean = (model.cleaning.lists(lists.with_choice()) for lists in dataset)
        hashes = np.concatenate([lists.hashes() for lists in clean if lists])
        is_its_data = (
            has_feedback
            or fingerprint([hashes]) == model.manifest.data_fingerprint
            or bool(test and np.isin(test.with_choice().hashes(), hashes).mean() > _OWN_LOG_SHARE)
        )
        is_unseen &= unseen_by(model, keys, is_its_data)
    if left_out := int((~is_unseen).sum()):
        log.info(f"Left out: {left_out:,} lists that a model may have been fitted on")
    _warn_of_repeats(models[0].ledger, keys, is_unseen)

    picks, traffic = Reservoir[Lists](TEST_SAMPLE), Reservoir[Lists](TEST_SAMPLE)
    for lists in dataset:
        is_kept, is_unseen = np.split(is_unseen, [lists.offers_choice.sum()])
        rows = _with_no_picks(lists, is_kept)
        rows = rows[lists.selected[rows] == 0]
        lists = for_encoder(lists, models[0].manifest.encoder)
        picks.add(lists, rows[lists.offers_choice[rows]])
        traffic.add(lists, rows)
    return lists_to_judge(picks.lists, traffic.lists)


def _warn_of_repeats(ledger: Ledger, keys: ListKeys, is_used: NDArray[np.bool_]) -> None:
    was_fitted_on = ledger.holds(keys) & (ledger.splits_of(keys) != TEST)
    if repeats := int((is_used & was_fitted_on).sum()):
        log.warning(
            f"{repeats:,} undated lists equal lists that the version was fitted on. They count as "
            "new traffic, so if they were copied from its data, they flatter it"
        )
