import numpy as np
import pytest

import synthetic
from pickrank.data.bias_estimate import resolve_bias
from pickrank.sampling.exploration import explore
from pickrank.sampling.intervals import drawn_ranks

PROBABILITIES = np.array([0.5, 0.25, 0.15, 0.07, 0.03])
NOISE = np.random.default_rng(0).normal(size=(1, 5, 64)).astype(np.float32)
(RANKS,) = drawn_ranks(np.log(PROBABILITIES)[:, None] + 0.7 * NOISE)


@pytest.mark.parametrize("shown", [5, 3])
def test_what_is_logged_is_what_the_orders_come_to(shown):
    random = np.random.default_rng(1)
    runs = [explore(PROBABILITIES, RANKS, 0.6, shown, random) for _ in range(10_000)]
    positions = 1 + np.array([run.order.argsort() for run in runs])
    assert np.mean([run.has_explored for run in runs]) == pytest.approx(0.6, abs=0.02)
    np.testing.assert_allclose(runs[0].propensities, (positions == 1).mean(axis=0), atol=0.012)
    assert runs[0].propensities.min() > 0
    means = np.average(np.log(positions), axis=0, weights=positions <= shown)
    np.testing.assert_allclose(runs[0].mean_log_positions[:4], means[:4], atol=0.04)


@pytest.mark.parametrize(("bias", "shown"), [(0, 5), (1, 5), (1, 3), (2, 5)])
def test_its_log_shows_the_true_position_bias(bias, shown):
    """People want what the ranker does not expect, which must not pass for a bias."""
    random, records = np.random.default_rng(2), []
    for number in range(4000):
        run = explore(PROBABILITIES, RANKS, 1, shown, random)
        candidates = [
            {
                "id": f"i{at}",
                "text": f"item {at}",
                "propensity": run.propensities[at],
                "mean_log_position": run.mean_log_positions[at],
            }
            for at in run.order[:shown]
        ]
        wanted = random.choice(5, p=[0.3, 0.4, 0.1, 0.1, 0.1])
        position = 1 + run.order.tolist().index(wanted)
        if position <= shown and random.random() < position**-bias:
            records.append(
                {"query": f"q{number}", "candidates": candidates, "chosen": [f"i{wanted}"]}
            )
    found = resolve_bias("auto", [lambda: synthetic.read_lists(records)]).with_propensities
    assert found == (pytest.approx(bias, abs=0.2) if bias else 0)
