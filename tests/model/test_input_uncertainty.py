import numpy as np
import pytest

import synthetic
from pickrank import InputError
from pickrank.training.objectives.adapter_objective import PickedPairs


def test_an_inputs_uncertainty_does_not_depend_on_the_others(ranker):
    alone, among = (
        ranker.uncertainty(inputs, return_samples=True, samples=16).results[-1]
        for inputs in (synthetic.ITEMS[2:3], synthetic.ITEMS[:3])
    )
    assert (alone.std, alone.novelty) == pytest.approx((among.std, among.novelty))
    np.testing.assert_allclose(alone.samples, among.samples, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(alone.samples, axis=1), 1, rtol=1e-5)


def test_coherence_is_higher_for_unrelated_inputs(ranker):
    axes = np.eye(synthetic.DIM)
    alike, apart = (ranker.coherence(axes[rows]).volume for rows in ([0, 0, 0], [0, 1, 2]))
    assert 0 < alike.interval[0] < alike.mean < alike.interval[1] < apart.interval[0]
    assert apart.interval[1] <= 1
    with pytest.raises(InputError, match="at most 8"):
        ranker.coherence(axes[:9])


@pytest.mark.parametrize("role", ["query", "candidate"])
def test_the_samples_ranges_hold_the_partners_coordinates(ranker, role):
    pairs = PickedPairs.of(synthetic.embedded(synthetic.records(300, seed=7)))
    own, partners = (each.numpy() for each in pairs.vectors(slice(None), role))
    results = ranker.uncertainty(own, role=role, return_samples=True).results
    low, high = np.quantile([result.samples for result in results], [0.05, 0.95], axis=1)
    assert np.mean((low < partners) & (partners < high)) == pytest.approx(0.9, abs=0.04)
