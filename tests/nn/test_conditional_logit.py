import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from pickrank.nn.conditional_logit import Choices, fit_logits


def pairs(count, true_weights, scales=1):
    random = np.random.default_rng(0)
    columns = random.normal(size=(count, 2, len(true_weights))) * scales
    is_first = (columns[:, 0] - columns[:, 1]) @ true_weights + random.logistic(size=count) > 0
    picks = torch.tensor(np.column_stack([is_first, ~is_first]).ravel()).float()
    list_of = torch.arange(count).repeat_interleave(2)
    choices = Choices(torch.tensor(columns).flatten(0, 1).float(), picks, list_of, 0 * picks)
    return choices, columns[:, 0] - columns[:, 1], is_first


def test_on_pairs_it_is_logistic_regression_on_the_parts_differences():
    choices, differences, is_first = pairs(8000, [1, -0.03, 2], [1, 30, 0.5])
    parts = [torch.arange(8000) % 2 == k for k in range(2)]
    for fitted, part in zip(fit_logits(choices, parts, 0), parts, strict=True):
        oracle = LogisticRegression(C=1e6, fit_intercept=False, tol=1e-8)
        np.testing.assert_allclose(
            fitted, oracle.fit(differences[part], is_first[part]).coef_[0], rtol=0.02
        )


def test_of_many_columns_those_that_are_noise_go_to_zero():
    truth = np.append([1, 2, -2], np.zeros(60))
    (fitted,) = fit_logits(pairs(400, truth)[0], [torch.ones(400, dtype=torch.bool)], 1)
    np.testing.assert_allclose(fitted[:3], truth[:3], rtol=0.3)
    assert fitted[3:].abs().median() < 0.03


def test_a_part_with_no_lists_gets_the_base():
    (fitted,) = fit_logits(pairs(50, [0, 1, 1])[0], [torch.zeros(50, dtype=torch.bool)], 1)
    assert fitted.tolist() == [1, 0, 0]
