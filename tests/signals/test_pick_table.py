import numpy as np
import pytest

from pickrank.signals.pick_table import Picks, PickTable

HALF_LIVES = 1.0, 10.0, 100.0


def table_of(users, items, times):
    picks = Picks(np.array(users, np.uint64), np.array(items, np.uint64), np.array(times, float))
    return PickTable.of(picks, np.unique(picks.items), HALF_LIVES)


def test_ease_is_each_items_ridge_regression_on_the_others():
    picked = np.random.default_rng(0).random((400, 6)) < 0.5
    users, items = np.nonzero(picked)
    weights = table_of(users, items, items).ease.matrix.toarray()
    others, target = picked[:, 1:].astype(float), picked[:, 0]
    expected = np.linalg.solve(others.T @ others + 300 * np.eye(5), others.T @ target)
    assert weights[:, 0] == pytest.approx([0, *expected], abs=1e-3)


def test_a_user_counts_once_for_an_item_at_their_newest_pick():
    counts = table_of([1] * 50 + [2, 3], [7] * 50 + [8, 8], [*range(50), 39, 49]).counts.values
    assert counts[:, 1] == pytest.approx([1, 1.5])
    assert counts[:, 3:].tolist() == [[1, 1], [2, 0]]


def test_adding_later_picks_is_counting_them_all_at_once():
    users, items, times = [1, 1, 2, 3, 4], [5, 9, 9, 7, 9], [0, 3, 6, 7, 7]
    earlier, later = (
        table_of(users[part], items[part], times[part]) for part in (slice(3), slice(3, 5))
    )
    both, whole = earlier.including(later), table_of(users, items, times)
    assert both.counts.values == pytest.approx(whole.counts.values)
    assert (both.followers.matrix.toarray() > 0).tolist() == (
        whole.followers.matrix.toarray() > 0
    ).tolist()
