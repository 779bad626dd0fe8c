"""`position_bias: auto`, on logs whose true bias is known."""

import logging

import numpy as np
import pytest

import logs
import synthetic
from pickrank.data.bias_estimate import resolve_bias


@pytest.fixture
def estimate(caplog):
    caplog.set_level(logging.INFO, "pickrank")
    return lambda records: resolve_bias("auto", [lambda: synthetic.read_lists(records)])


@pytest.mark.parametrize(("bias", "top_n"), [(0, 6), (1, 6), (2, 6), (0, 3), (1, 3)])
def test_exploration_shows_the_bias(estimate, bias, top_n):
    found = estimate(logs.explored_log(2000, bias, top_n=top_n))
    assert found.with_propensities == (pytest.approx(bias, abs=0.25) if bias else 0)


@pytest.mark.parametrize("has_propensities", [False, True])
def test_an_order_that_follows_each_users_taste_is_no_experiment(estimate, has_propensities):
    """One query, whose picks crowd at the top only because the ranker knows what people want."""
    random, records = np.random.default_rng(0), []
    for tastes in random.normal(size=(1500, 5)):
        order = np.argsort(-tastes)
        candidates = [{"id": f"i{item}", "text": f"item {item}"} for item in order]
        for position, candidate in enumerate(candidates if has_propensities else ()):
            candidate["propensity"] = float(position == 0)
        wanted = (tastes + random.gumbel(size=5)).argmax()
        records.append({"query": "shoes", "candidates": candidates, "chosen": [f"i{wanted}"]})
    assert estimate(records).largest == 0


def test_one_odd_impression_does_not_hide_it(estimate):
    records = logs.explored_log(1500, 1)
    odd = next(record for record in records if record["chosen"])
    odd["candidates"][-1]["propensity"] = 0.9
    assert estimate(records).with_propensities == pytest.approx(1, abs=0.25)


def test_a_shuffled_log_shows_the_bias(estimate):
    random = np.random.default_rng(0)
    records = []
    for position in random.choice(4, 600, p=np.array([12, 6, 4, 3]) / 25):
        candidates = [{"text": text, "propensity": 1 / 4} for text in "abcd"]
        records.append(
            {"query": f"q{len(records)}", "candidates": candidates, "chosen": [position]}
        )
    assert estimate(records).with_propensities == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    "records",
    [logs.search_log(800, position_bias=1), logs.explored_log(800, 1, explore=0)],
    ids=["one order for each query", "no exploration"],
)
def test_a_log_that_cannot_show_it_gets_none_and_says_so(estimate, records, caplog):
    assert estimate(records).largest == 0
    assert "cannot show it" in caplog.text


def test_a_file_that_lists_its_picks_first_is_not_taken_for_bias(estimate, caplog):
    candidates = [{"text": text, "propensity": 1 / 4} for text in "abcd"]
    records = [{"query": f"q{n}", "candidates": candidates, "chosen": [0]} for n in range(300)]
    assert estimate(records).largest == 0
    assert "reached its bound" in caplog.text
