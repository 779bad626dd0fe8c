from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

import synthetic
from pickrank.model.scoring import Scorer
from pickrank.training import calibrate
from pickrank.uncertainty.calibration import SampledScores, Shortlister, conformity
from pickrank.uncertainty.confidence import ConfidenceModel, Signs
from pickrank.uncertainty.novelty import NoveltyIndex
from pickrank.uncertainty.volume import gramian_volume
from synthetic import measure, read_lists


def ranked_lists(bundle, records):
    scorer = Scorer(bundle)
    return list(scorer.rank_each(scorer.tensors(read_lists(records))))


def test_the_fast_sampler_has_the_exact_ones_covariance(bundle):
    for ranked in ranked_lists(bundle, synthetic.records(5, seed=3, lengths=(6, 7))):
        fast, exact = (ranked.sample(0.02, name, 4096).deviations for name in ("fast", "exact"))
        assert (fast.T.cov() - exact.T.cov()).norm() < 0.15 * exact.T.cov().norm()


def test_candidates_share_the_querys_noise(bundle):
    item = synthetic.ITEMS[0]
    (ranked,) = ranked_lists(
        bundle, [{"query": synthetic.ITEMS[1], "candidates": [item, item + 0.01]}]
    )
    for sampler in ("fast", "exact"):
        assert 0.2 < ranked.sample(0.1, sampler, 2048).deviations.T.corrcoef()[0, 1] < 0.9


def test_calibration_falls_back_to_exact_when_the_noise_is_too_large(bundle, monkeypatch):
    lists = read_lists(synthetic.records(40, seed=3))
    monkeypatch.setattr(calibrate, "MAX_SAMPLER_DISTANCE", 0.005)
    for noise_scale, sampler in [(0.01, "fast"), (1.0, "exact")]:
        monkeypatch.setattr(calibrate, "NOISE_SCALES", (noise_scale,))
        assert calibrate.calibrate(bundle, lists, lists).manifest.calibration.sampler == sampler


def test_the_fitted_temperature_is_the_true_one():
    rng = np.random.default_rng(0)
    scores = -np.sort(rng.normal(scale=5, size=(1500, 5)))
    picks = [np.arange(5) == rng.choice(5, p=row) for row in softmax(scores / 3, axis=1)]
    lists = [SampledScores(torch.tensor(row), torch.zeros(1, 5)) for row in scores]
    assert calibrate.fit_temperature(lists, picks)[0] == pytest.approx(3, rel=0.1)


def test_the_confidence_model_finds_the_sign_that_matters():
    rng = np.random.default_rng(0)
    signs, odds = rng.normal(size=(5000, 5)), rng.normal(size=5000)
    correct = rng.random(5000) < expit(odds - 0.8 * signs[:, 2])
    model = ConfidenceModel.fit(signs, expit(odds), correct.astype(float))
    assert model.weights == pytest.approx([0, 0, -0.8, 0, 0, 0, 0], abs=0.15)
    assert model.correct(np.array([0.6, 0.3, 0.1]), Signs(0, 0, -1, 0, 0))[0] > 0.7
    doubted = model.correct(np.array([0.6, 0.3, 0.1]), Signs(0, 0, 1e9, 0, 0))
    assert doubted == pytest.approx([3 / 7, 3 / 7, 1 / 7])


def test_probability_is_the_softmax_averaged_over_samples():
    scores, deviations = torch.tensor([3.0, 1.0, -2.0]), torch.randn(64, 3)
    expected = softmax((scores + deviations).numpy() / 2, axis=1).mean(axis=0)
    np.testing.assert_allclose(SampledScores(scores, deviations).probabilities(2), expected, 1e-5)


def test_rank_intervals_hold_the_ranks_that_the_probabilities_imply():
    sampled = SampledScores(torch.tensor([40.0, 20.0, 19.9, 0.0]), torch.zeros(256, 4))
    assert sampled.rank_intervals(1, seed=0).tolist() == [[1, 1], [2, 3], [2, 3], [4, 4]]


@pytest.mark.parametrize("coverage", [0.6, 0.8, 0.9])
def test_leaving_each_list_out_shows_the_exact_coverage(coverage):
    rng = np.random.default_rng(0)
    lists = [(-np.sort(-rng.dirichlet([1] * 9)), rng.permutation(9) == 0) for _ in range(100)]
    scores = [conformity(*each) for each in lists]
    held = 0
    for left_out, (probabilities, picked) in enumerate(lists):
        size, _ = Shortlister.of(np.delete(scores, left_out)).size(probabilities, coverage)
        held += picked[:size].any()
    assert held == round(100 * coverage)


def test_a_trained_model_keeps_its_promises_on_new_lists(bundle):
    summary = measure(bundle, synthetic.records(1000, seed=7))
    assert summary["model"]["ece"] < 0.06
    assert 0.85 < summary["model"]["coverage"] < 0.95
    assert summary["model"]["error_auroc"] > 0.65
    shares = [row["share"] for row in summary["automation"]]
    assert shares == sorted(shares, reverse=True)
    assert summary["automation"][4]["accuracy"] > 0.9


def test_an_uncalibrated_model_shortlists_everything(bundle):
    uncalibrated = replace(bundle, shortlister=Shortlister.of([]))
    summary = measure(uncalibrated, synthetic.records(20, lengths=(5, 6)))
    assert summary["model"]["shortlist_size"] == 5


def test_the_adapters_ranges_hold_their_share_of_partners(bundle):
    lists = synthetic.tensors(synthetic.records(500, seed=7))
    pairs = lists.picked_pairs(torch.arange(len(lists)))
    predicted = bundle.networks.query_adapter(lists.queries[pairs[:, 0]])
    low, high = predicted.draw(400).quantile(torch.tensor([0.05, 0.95]), dim=0)
    partners = lists.items[pairs[:, 1]]
    assert ((low < partners) & (partners < high)).float().mean() == pytest.approx(0.9, abs=0.03)


def test_novelty_is_uniform_on_familiar_vectors_and_high_on_others():
    def near(axis, count):
        return torch.nn.functional.normalize(torch.eye(16)[axis] + torch.randn(count, 16) / 8)

    novelty = NoveltyIndex.fit(near(0, 500), near(0, 500))
    assert (novelty(near(0, 500)) > 0.8).float().mean() == pytest.approx(0.2, abs=0.07)
    assert novelty(near(1, 50)).min() > 0.99


@pytest.mark.parametrize("angle", [1.0, 1e-3, 1e-9])
def test_the_volume_of_nearly_parallel_vectors(angle):
    turn = torch.linalg.qr(torch.randn(5, 5, dtype=torch.float64)).Q
    vectors = torch.zeros(3, 5, dtype=torch.float64)
    vectors[0, 0], vectors[1, 0], vectors[1, 1], vectors[2, 2] = 1, np.cos(angle), np.sin(angle), 1
    assert float(gramian_volume(vectors @ turn)) == pytest.approx(np.sin(angle), rel=1e-5)


def test_the_volume_is_batched_and_equals_the_determinant():
    vectors = torch.nn.functional.normalize(torch.randn(7, 4, 6, dtype=torch.float64), dim=-1)
    torch.testing.assert_close(gramian_volume(vectors), (vectors @ vectors.mT).det().sqrt())
    assert not gramian_volume(vectors.mT).any()  # Six vectors in four dimensions.
