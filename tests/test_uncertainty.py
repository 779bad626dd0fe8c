from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

import synthetic
from pickrank.schema.requests import RankOptions
from pickrank.training import calibrate
from pickrank.training.objectives.adapter_objective import PickedPairs
from pickrank.uncertainty.confidence_correction import ConfidenceModel
from pickrank.uncertainty.novelty import NoveltyIndex
from pickrank.uncertainty.probabilities import SampledScores
from pickrank.uncertainty.shortlists import Shortlister
from pickrank.uncertainty.temperature import fit_temperature
from pickrank.uncertainty.volume import gramian_volume
from synthetic import measure


def deviations(model, records, noise_scale, **options):
    """(L, S, N), for records of one length."""
    noisy = model.with_calibration(noise_scale=noise_scale, sampler="fast")
    (sampled,) = noisy.sample(synthetic.batch(records), RankOptions(**options))
    return sampled.deviations


def sampled_scores(scores, deviations):
    """scores: (L, N). deviations: (L, S, N)."""
    members = torch.arange(scores.numel()).view_as(scores)
    return SampledScores(members, scores, deviations, torch.ones(len(scores)))


def test_the_fast_sampler_has_the_exact_ones_covariance(model):
    records = synthetic.records(5, seed=3, lengths=(6, 7))
    all_fast = deviations(model, records, 0.02, samples=4096)
    all_exact = deviations(model, records, 0.02, samples=4096, exact=True)
    for fast, exact in zip(all_fast, all_exact, strict=True):
        assert (fast.T.cov() - exact.T.cov()).norm() < 0.15 * exact.T.cov().norm()


@pytest.mark.parametrize("exact", [False, True])
def test_candidates_share_the_querys_noise(model, exact):
    item = synthetic.ITEMS[0]
    record = {"query": synthetic.ITEMS[1], "candidates": [item, item + 0.01]}
    (drawn,) = deviations(model, [record], 0.1, samples=2048, exact=exact)
    assert 0.2 < drawn.T.corrcoef()[0, 1] < 0.9


def test_calibration_falls_back_to_exact_when_the_noise_is_too_large(model, monkeypatch):
    lists = synthetic.embedded(synthetic.records(40, seed=3))
    monkeypatch.setattr(calibrate, "MAX_SAMPLER_DISTANCE", 0.005)
    for noise_scale, sampler in [(0.01, "fast"), (1.0, "exact")]:
        monkeypatch.setattr(calibrate, "NOISE_SCALES", (noise_scale,))
        assert calibrate.calibrate(model, lists, lists).manifest.calibration.sampler == sampler


def test_the_fitted_temperature_is_the_true_one():
    rng = np.random.default_rng(0)
    scores = -np.sort(rng.normal(scale=5, size=(1500, 5)))
    picks = [np.arange(5) == rng.choice(5, p=row) for row in softmax(scores / 3, axis=1)]
    sampled = sampled_scores(torch.tensor(scores), torch.zeros(1500, 1, 5))
    assert fit_temperature([sampled], np.concatenate(picks))[0] == pytest.approx(3, rel=0.1)


def test_the_confidence_model_finds_the_feature_that_matters():
    rng = np.random.default_rng(0)
    features, odds = rng.normal(size=(5000, 5)), rng.normal(size=5000)
    correct = rng.random(5000) < expit(odds - 0.8 * features[:, 2])
    model = ConfidenceModel.fit(features, expit(odds), correct.astype(float))
    assert model.weights == pytest.approx([0, 0, -0.8, 0, 0, 0, 0], abs=0.15)
    two_lists = np.array([[0, 0, -1, 0, 0], [0, 0, 1e9, 0, 0]])
    trusted, doubted = model.correct(np.array([[0.6, 0.3, 0.1]] * 2), two_lists)
    assert trusted[0] > 0.7
    assert doubted == pytest.approx([3 / 7, 3 / 7, 1 / 7])


def test_probability_is_the_softmax_averaged_over_samples():
    scores, deviations = torch.tensor([3.0, 1.0, -2.0]), torch.randn(64, 3)
    expected = softmax((scores + deviations).numpy() / 2, axis=1).mean(axis=0)
    (found,) = sampled_scores(scores[None], deviations[None]).probabilities(2)
    np.testing.assert_allclose(found, expected, 1e-5)


def test_rank_intervals_hold_the_ranks_that_the_probabilities_imply():
    sampled = sampled_scores(torch.tensor([[40.0, 20.0, 19.9, 0.0]]), torch.zeros(1, 256, 4))
    assert sampled.rank_intervals(1, seed=0)[0].tolist() == [[1, 1], [2, 3], [2, 3], [4, 4]]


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


def test_a_trained_model_keeps_its_promises_on_new_lists(model):
    summary = measure(model, synthetic.records(1000, seed=7))
    assert summary["model"]["ece"] < 0.06
    assert 0.85 < summary["model"]["coverage"] < 0.95
    assert summary["model"]["error_auroc"] > 0.65
    shares = [row["share"] for row in summary["automation"]]
    assert shares == sorted(shares, reverse=True)
    assert summary["automation"][4]["accuracy"] > 0.9


def test_an_uncalibrated_model_shortlists_everything(model):
    uncalibrated = replace(model, shortlister=Shortlister.of([]))
    summary = measure(uncalibrated, synthetic.records(20, lengths=(5, 6)))
    assert summary["model"]["shortlist_size"] == 5


def test_the_adapters_ranges_hold_their_share_of_partners(model):
    pairs = PickedPairs.of(synthetic.embedded(synthetic.records(500, seed=7)))
    queries, partners = pairs.vectors(slice(None), "query")
    predicted = model.networks.query_adapter(queries)
    low, high = predicted.draw(400).quantile(torch.tensor([0.05, 0.95]), dim=0)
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
