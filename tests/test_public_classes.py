"""The five classes whose signatures and weight keys other people's code relies on."""

import inspect
import json
from copy import deepcopy

import numpy as np
import pytest
import torch

from pickrank import (
    DPOTrainer,
    PolicyHead,
    PolicyState,
    PreferenceSample,
    ProbabilisticAdapter,
    TrainingError,
)


def positional(cls):
    parameters = inspect.signature(cls).parameters.values()
    return [
        p.name if p.default is p.empty else (p.name, p.default)
        for p in parameters
        if p.kind is not p.KEYWORD_ONLY
    ]


def test_signatures():
    assert positional(PolicyState) == ["z_img", "z_locs", "sims", "base_probs"]
    assert positional(PolicyHead) == [("embedding_dim", 512), ("hidden_dim", 256)]
    assert positional(PreferenceSample) == [
        *("state", "pos_indices", "neg_indices", "reference_logits")
    ]
    assert positional(DPOTrainer) == [
        *("policy_head", "reference_head", "optimizer", "device"),
        *(("beta", 1.0), ("grad_clip", None)),
    ]
    assert positional(ProbabilisticAdapter) == [
        *(("input_dim", 512), ("hidden_dim", 256), ("num_layers", 3), ("dropout", 0.1))
    ]


def test_weight_keys():
    def keys(*layers):
        return {f"{layer}.{kind}" for layer in layers for kind in ("weight", "bias")}

    head = PolicyHead().state_dict()
    assert set(head) == keys("rank_mlp.0", "rank_mlp.2", "rank_mlp.4")
    assert head["rank_mlp.0.weight"].shape == (256, 1026)
    assert set(ProbabilisticAdapter().state_dict()) == keys(
        "backbone.0", "backbone.3", "mu_head", "alpha_head", "beta_head"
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
    (loss := sum(terms) / 4).backward()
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
    dpo.store_preference(broken := sample(3, [0], [1]))
    broken.reference_logits[0] = torch.nan
    with pytest.raises(TrainingError, match="not finite"):
        dpo.update()
    torch.testing.assert_close(dpo.policy_head.state_dict(), before)


def test_adapter_outputs():
    adapter, x = ProbabilisticAdapter(6, 8).eval(), torch.randn(3, 6)
    mu, alpha, beta = adapter(x)
    hidden = adapter.backbone(x)
    torch.testing.assert_close(mu, x + adapter.mu_head(hidden))
    torch.testing.assert_close(alpha, adapter.alpha_head(hidden).exp().log1p() + 1e-6)
    torch.testing.assert_close(beta, adapter.beta_head(hidden).exp().log1p() + 1e-6)
    assert adapter.train().uncertainty(x[0].numpy()) == pytest.approx(alpha[0].mean().item())


@pytest.mark.parametrize(("shape", "expected"), [((6,), (7, 6)), ((3, 6), (3, 7, 6))])
def test_adapter_samples_unit_vectors_and_keeps_its_mode(shape, expected):
    adapter = ProbabilisticAdapter(6, 8)
    samples = adapter.sample(np.ones(shape), n_samples=7)
    assert samples.shape == expected
    np.testing.assert_allclose(np.linalg.norm(samples, axis=-1), 1, rtol=1e-5)
    assert adapter.training


@pytest.mark.parametrize("options", [{}, {"parametrisation": "std"}])
def test_adapter_is_saved_with_its_arguments(tmp_path, options):
    adapter, x = ProbabilisticAdapter(6, 8, 2, 0.3, **options).eval(), torch.randn(6)
    adapter.save(tmp_path / "adapter.pt")
    arguments = {"input_dim": 6, "hidden_dim": 8, "num_layers": 2, "dropout": 0.3}
    assert json.loads((tmp_path / "adapter.json").read_text()) == arguments | options
    torch.testing.assert_close(ProbabilisticAdapter.load(tmp_path / "adapter.pt")(x), adapter(x))
