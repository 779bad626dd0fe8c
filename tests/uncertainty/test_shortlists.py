from dataclasses import replace

import numpy as np
import pytest

import synthetic
from pickrank.uncertainty.shortlists import Shortlister
from synthetic import measure


@pytest.mark.parametrize("coverage", [0.6, 0.8, 0.9])
def test_leaving_each_list_out_shows_the_exact_coverage(coverage):
    rng = np.random.default_rng(0)
    lists = [(-np.sort(-rng.dirichlet([1] * 9)), rng.permutation(9) == 0) for _ in range(100)]
    scores = [1 if picked[0] else probabilities[picked].max() for probabilities, picked in lists]
    held = 0
    for left_out, (probabilities, picked) in enumerate(lists):
        shortlister = Shortlister.of(np.delete(scores, left_out))
        (size,) = shortlister.sizes(probabilities, np.zeros(9, int), coverage)
        held += picked[:size].any()
    assert held == round(100 * coverage)


def test_an_uncalibrated_model_shortlists_everything(model):
    uncalibrated = replace(model, shortlister=Shortlister.of([]))
    summary = measure(uncalibrated, synthetic.records(20, lengths=(5, 6)))
    assert summary["model"]["shortlist_size"] == 5
