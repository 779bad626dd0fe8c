from math import exp, log

import pytest
import torch
from torch.distributions import Categorical, kl_divergence
from torch.nn import functional as F

import synthetic
from common import pairs_of
from pickrank.nn.losses import PreferenceLoss, preference_statistics

LOSSES = ["listwise", "softmax", "sigmoid", "robust", "hinge", "ipo"]


@pytest.mark.parametrize(
    ("name", "smoothing", "expected"),
    [
        # The margin is (4 − 1) − (0.5 + 0.5) = 2 and beta is 0.1, so their product is 0.2.
        ("sigmoid", 0, log(1 + exp(-0.2))),
        ("sigmoid", 0.1, 0.9 * log(1 + exp(-0.2)) + 0.1 * log(1 + exp(0.2))),
        ("robust", 0.1, (0.9 * log(1 + exp(-0.2)) - 0.1 * log(1 + exp(0.2))) / (1 - 2 * 0.1)),
        ("hinge", 0, 1 - 0.2),
        ("ipo", 0, (2 - 1 / (2 * 0.1)) ** 2),
        ("listwise", 0, log(1 + exp(-0.2))),
    ],
)
def test_each_loss_has_trls_value_at_a_margin_of_two(name, smoothing, expected):
    scores, reference = torch.tensor([4.0, 1.0]), torch.tensor([0.5, -0.5])
    terms = PreferenceLoss(name, 0.1, smoothing).terms(scores, reference, pairs_of([1, 0]))
    assert terms.tolist() == pytest.approx([expected], abs=1e-6)


@pytest.mark.parametrize("spread", [1, 1000])
def test_listwise_and_softmax_are_cross_entropies(spread):
    scores, reference = spread * torch.randn(2, 6)
    pairs = pairs_of([0, 0, 1, 0, 0, 0])
    pick = torch.tensor(2)
    listwise = PreferenceLoss("listwise", 0.25).terms(scores, reference, pairs)
    softmax = PreferenceLoss("softmax", 0.25).terms(scores, reference, pairs)
    torch.testing.assert_close(listwise[0], F.cross_entropy(0.25 * (scores - reference), pick))
    torch.testing.assert_close(softmax[0], F.cross_entropy(scores, pick))


def test_several_picks_do_not_compete_with_each_other():
    scores = torch.randn(4)
    terms = PreferenceLoss("softmax", 1).terms(scores, scores, pairs_of([1, 0, 1, 0]))
    expected = [-scores[[pick, 1, 3]].log_softmax(0)[0] for pick in (0, 2)]
    torch.testing.assert_close(terms, torch.stack(expected))


@pytest.mark.parametrize("name", LOSSES)
def test_lists_with_no_choice_give_no_loss_and_no_gradient(name):
    scores = torch.randn(6, requires_grad=True)
    total = PreferenceLoss(name, 0.1).terms(scores, torch.randn(6), pairs_of([1] * 3, [0, 0], [1]))
    total.sum().backward()
    assert total.sum() == 0
    assert not scores.grad.any()


def test_statistics_follow_trls_definitions():
    batch = synthetic.batch(synthetic.labelled([1, 0, 0]))
    scores = torch.tensor([2.0, 2.0, -1.0])
    reference = torch.zeros(3)
    found = preference_statistics(scores, reference, batch, pairs_of([1, 0, 0]), beta=0.5)
    policy, frozen = Categorical(logits=scores), Categorical(logits=reference)
    torch.testing.assert_close(found["kl"][0], kl_divergence(policy, frozen))
    torch.testing.assert_close(found["logps/rejected"], policy.logits[1:])
    assert found["rewards/margins"].tolist() == pytest.approx([0.5 * (2 - 2), 0.5 * (2 + 1)])
    assert found["rewards/accuracies"].tolist() == [0, 1]  # A tie counts as wrong.
