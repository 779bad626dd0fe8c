import numpy as np
import pytest

from pickrank.evaluation.trial import Users, compared


def users(random, count, rate, price=10.0):
    """People differ in how much they ask and how readily they pick."""
    requests = random.geometric(0.2, count).astype(float)
    picks = random.binomial(requests.astype(int), random.beta(2, 2 / rate - 2, count)).astype(float)
    return Users(requests, picks, picks * price)


def first_verdict(seed, lift):
    random = np.random.default_rng(seed)
    sides = users(random, 5_000, 0.2), users(random, 5_000, 0.2 * (1 + lift))
    for day in range(1, 31):
        so_far = (Users(*(column[: day * 5_000 // 30] for column in side)) for side in sides)
        if (result := compared(*so_far, 0.5, day))["verdict"] != "wait":
            break
    return result


def test_daily_looks_seldom_crown_an_equal_and_mostly_find_a_tenth():
    assert np.mean([first_verdict(seed, 0)["verdict"] == "promote" for seed in range(100)]) <= 0.06
    assert (
        np.mean([first_verdict(seed, 0.1)["verdict"] == "promote" for seed in range(100)]) >= 0.75
    )


def test_the_error_is_that_of_a_bootstrap_over_users():
    random = np.random.default_rng(0)
    sides = users(random, 4_000, 0.2), users(random, 4_000, 0.2)
    drawn = random.integers(4_000, size=(2, 400, 4_000))
    logs = [
        np.log(s.picks[rows].sum(1) / s.requests[rows].sum(1))
        for s, rows in zip(sides, drawn, strict=True)
    ]
    error, (low, high) = np.std(logs[1] - logs[0]), compared(*sides, 0.5, 1)["picks"]["interval"]
    assert (np.log1p(high) - np.log1p(low)) / 2 == pytest.approx(3.05 * error, rel=0.1)


def test_more_picks_of_less_worth_are_dropped_and_a_wrong_split_gets_no_verdict():
    random = np.random.default_rng(0)
    champion, challenger = users(random, 4_000, 0.2), users(random, 4_000, 0.3, price=4)
    assert compared(champion, challenger, 0.5, 7)["verdict"] == "drop"
    wrong = compared(champion, challenger, 0.4, 7)
    assert (wrong["verdict"], wrong["split"]["is_as_set"], wrong["wait_days"]) == (
        "wait",
        False,
        None,
    )


def test_the_wait_is_how_long_a_verdict_would_take_at_this_lift():
    few = users(np.random.default_rng(0), 500, 0.2)
    better = few._replace(picks=few.picks * 1.1)
    factor = 1 + compared(few, better, 0.5, 1)["wait_days"]

    def verdict(times):
        return compared(
            *(Users(*(np.tile(c, times) for c in side)) for side in (few, better)), 0.5, 1
        )["verdict"]

    assert (verdict(int(factor * 0.8)), verdict(int(factor) + 1)) == ("wait", "promote")
