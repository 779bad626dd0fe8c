from copy import deepcopy

import numpy as np
import pytest
import torch

from pickrank import (
    DPOTrainer,
    PolicyHead,
    PolicyState,
    PreferenceSample,
    TrainingError,
)


def state(count):
    return PolicyState(torch.randn(4), torch.randn(count, 4), torch.rand(count), torch.rand(count))


def trainer(**options):
    policy = PolicyHead(4, 8)
    optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
    return DPOTrainer(policy, deepcopy(policy), optimizer, "cpu", **options)


def sample(count, winners, losers):
    indices = (torch.tensor(side, dtype=torch.long) for side in (winners, losers))
    return PreferenceSample(state(count), *indices, torch.randn(count))


def test_update_takes_the_mean_over_all_pairs_against_the_stored_logits():
    dpo = trainer(beta=0.5, grad_clip=1e-3)
    samples = [sample(5, [0, 0, 0], [1, 2, 4]), sample(2, [1], [0])]
    oracle = deepcopy(dpo.policy_head)
    terms = []
    for each in samples:
        dpo.store_preference(each)
        gain = oracle(each.state) - each.reference_logits
        for winner, loser in zip(each.pos_indices, each.neg_indices, strict=True):
            terms.append(torch.log(1 + torch.exp(-0.5 * (gain[winner] - gain[loser]))))
    loss = sum(terms) / 4
    loss.backward()
    norm = sum(p.grad.square().sum() for p in oracle.parameters()).sqrt()

    expected = {"buffer_size": 2, "pairs": 4, "loss": loss.item(), "grad_norm": norm.item()}
    assert dpo.update() == pytest.approx(expected, rel=1e-5)
    assert dpo.buffer == []
    for after, before in zip(dpo.policy_head.parameters(), oracle.parameters(), strict=True):
        torch.testing.assert_close(after, before - 0.1 * 1e-3 * before.grad / norm)
    assert not any(p.requires_grad for p in dpo.reference_head.parameters())


def test_update_without_pairs_reports_zeros():
    dpo = trainer()
    assert dpo.update() == {"buffer_size": 0, "pairs": 0, "loss": 0, "grad_norm": 0}
    dpo.store_preference(sample(3, [], []))
    assert dpo.update() == {"buffer_size": 1, "pairs": 0, "loss": 0, "grad_norm": 0}


def test_refresh_leaves_no_stale_logits_in_the_buffer():
    dpo = trainer()
    dpo.store_preference(sample(3, [0], [1]))
    dpo.update()
    dpo.store_preference(sample(3, [0], [1]))
    dpo.refresh_reference()
    assert dpo.update()["loss"] == pytest.approx(np.log(2))


def test_a_loss_that_is_not_finite_leaves_the_weights_alone():
    dpo = trainer()
    before = deepcopy(dpo.policy_head.state_dict())
    broken = sample(3, [0], [1])
    dpo.store_preference(broken)
    broken.reference_logits[0] = torch.nan
    with pytest.raises(TrainingError, match="not finite"):
        dpo.update()
    torch.testing.assert_close(dpo.policy_head.state_dict(), before)
