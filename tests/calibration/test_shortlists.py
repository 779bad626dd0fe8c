import numpy as np
import pytest

import synthetic
from pickrank.calibration.shortlists import Shortlists
from pickrank.data.arrays import Array
from synthetic import measure


@pytest.mark.parametrize("coverage", [0.6, 0.8, 0.9])
def test_leaving_each_list_out_shows_the_exact_coverage(coverage):
    rng = np.random.default_rng(0)
    lists = [(-np.sort(-rng.dirichlet([1] * 9)), rng.permutation(9) == 0) for _ in range(100)]
    scores = [1 if picked[0] else probabilities[picked].max() for probabilities, picked in lists]
    held = 0
    for left_out, (probabilities, picked) in enumerate(lists):
        shortlists = Shortlists(conformity=Array(np.sort(np.delete(scores, left_out))))
        before = probabilities.cumsum() - probabilities
        (size,) = shortlists.sizes(probabilities, before, np.zeros(9, int), coverage)
        held += picked[:size].any()
    assert held == round(100 * coverage)


def test_an_uncalibrated_model_shortlists_everything(model):
    uncalibrated = model.with_calibration(shortlists=Shortlists())
    summary = measure(uncalibrated, synthetic.records(20, lengths=(5, 6)))
    assert summary["model"]["shortlist_size"] == 5


def test_on_easy_traffic_the_least_sure_lists_still_hold_their_pick():
    """The first result is right 93% of the time, so the average alone needs no second one."""
    random = np.random.default_rng(0)
    probabilities = -np.sort(-random.dirichlet([0.02] * 6, size=8000))
    picks = (probabilities.cumsum(axis=1) < random.random((8000, 1))).sum(axis=1)
    before = probabilities.cumsum(axis=1) - probabilities
    confidence = probabilities[:, 0]
    assert (picks == 0).mean() > 0.92

    hard = Shortlists.fit(np.ones(4000), confidence[:4000], before[np.arange(4000), picks[:4000]])
    sizes = hard.sizes(probabilities.ravel(), before.ravel(), np.arange(8000).repeat(6), 0.9)
    least_sure = 4000 + confidence[4000:].argsort()
    for share in (0.2, 0.05):
        assert (picks < sizes)[least_sure[: int(4000 * share)]].mean() > 0.87
    assert sizes[confidence < 0.5].min() >= 2
    assert sizes[confidence > 0.95].max() == 1
