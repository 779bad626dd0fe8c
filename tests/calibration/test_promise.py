import numpy as np
import pytest
from scipy.stats import binomtest

from pickrank.calibration.promise import NEVER, Promise, design_effect


def drawn(count, seed=0):
    """Lists whose first result is right as often as their sureness says."""
    random = np.random.default_rng(seed)
    sureness = random.uniform(0.6, 1, count)
    return sureness, (random.random(count) < sureness).astype(float)


def test_the_threshold_is_the_last_that_an_exact_binomial_test_shows():
    sureness, correct = drawn(2000)
    threshold = Promise.fit(sureness, correct).threshold(0.9).sureness

    def p_value(least):
        answered = correct[sureness >= least]
        return binomtest(int(answered.sum()), len(answered), 0.9, "greater").pvalue

    assert p_value(threshold) <= 0.05 < p_value(sureness[sureness < threshold].max())


def test_the_promise_holds_on_nine_data_sets_in_ten_and_answers_much():
    thresholds = [Promise.fit(*drawn(1000, seed)).threshold(0.9).sureness for seed in range(400)]
    # The true precision above a threshold t is (1 + t) / 2, so 0.8 is the best one.
    thresholds = np.array([each or 1 for each in thresholds])
    assert 0.93 <= (thresholds >= 0.8).mean() < 0.99
    assert np.median(thresholds) < 0.87


@pytest.mark.parametrize(("lists", "is_shown"), [(58, False), (59, True)])
def test_95_percent_takes_59_lists_that_are_all_right(lists, is_shown):
    assert is_shown == (0.95**lists <= 0.05)
    threshold = Promise.fit(np.linspace(0.99, 1, lists), np.ones(lists)).threshold(0.95)
    assert (threshold.sureness is not None) == is_shown


def test_too_few_lists_say_about_how_many_more_it_takes():
    more = Promise.fit(*drawn(100), source_lists=1000).threshold(0.97).more_lists
    needed = 100 * (1 + more // 1000)
    shown = [
        np.mean([bool(Promise.fit(*drawn(n, s)).threshold(0.97).sureness) for s in range(40)])
        for n in (100, 8 * needed)
    ]
    assert shown[0] < 0.05 < 0.8 < shown[1]
    assert Promise.fit(np.full(500, 0.6), np.arange(500) % 5 < 3).threshold(0.9) == (
        None,
        None,
        None,
    )
    assert Promise.fit(np.empty(0), np.empty(0), source_lists=5).threshold(0.9).more_lists > 50


def test_copies_of_a_list_show_no_more_than_the_list():
    sureness, correct = drawn(300)
    keys = np.arange(300, dtype=np.uint64).repeat(5)
    copies = Promise.fit(sureness.repeat(5), correct.repeat(5), [keys])
    assert copies.design_effect == pytest.approx(5)
    for target in (0.85, 0.9, 0.99):
        assert copies.threshold(target)[0] == Promise.fit(sureness, correct).threshold(target)[0]


def test_independent_requests_for_one_query_each_count():
    sureness, correct = drawn(5000)
    queries = np.arange(5000, dtype=np.uint64) % 500
    assert design_effect(correct - sureness, queries) == pytest.approx(1, abs=0.15)


def test_lists_that_are_handed_over_do_not_count():
    sureness = np.append(np.full(100, 0.99), np.full(50, NEVER))
    assert Promise.fit(sureness, (sureness > 0).astype(float)).threshold(0.95).sureness == 0.99


@pytest.mark.parametrize(("right", "is_promised"), [(85, True), (84, False)])
def test_the_runs_own_test_vetoes_a_precision_that_it_contradicts(right, is_promised):
    assert is_promised == (binomtest(right, 100, 0.9, "less").pvalue > 0.05)
    tested = Promise.fit(*drawn(2000)).with_test(np.full(100, 0.95), 1.0 * (np.arange(100) < right))
    assert (tested.threshold(0.9).sureness is not None) == is_promised
    assert tested.threshold(0.8).sureness
