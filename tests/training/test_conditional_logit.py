import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from pickrank.training.conditional_logit import fit_logit


def pairs(count, true_weights):
    random = np.random.default_rng(0)
    columns = random.normal(size=(count, 2, len(true_weights))) * [1, 30, 0.5]
    is_first = (columns[:, 0] - columns[:, 1]) @ true_weights + random.logistic(size=count) > 0
    picks = torch.tensor(np.column_stack([is_first, ~is_first]).ravel()).float()
    list_of = torch.arange(count).repeat_interleave(2)
    fitted = fit_logit(torch.tensor(columns).flatten(0, 1).float(), picks, list_of, 0 * picks)
    return fitted, columns[:, 0] - columns[:, 1], is_first


def test_on_pairs_it_is_logistic_regression_on_their_differences():
    fitted, differences, is_first = pairs(5000, [1, -0.03, 2])
    oracle = LogisticRegression(C=1e6, fit_intercept=False, tol=1e-8).fit(differences, is_first)
    np.testing.assert_allclose(fitted, oracle.coef_[0], rtol=0.03)


def test_signals_that_are_noise_leave_the_base_alone():
    assert pairs(300, [1, 0, 0])[0] is None
