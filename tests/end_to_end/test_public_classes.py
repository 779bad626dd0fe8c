"""The five classes whose signatures and weight keys other people's code relies on."""

import inspect

from pickrank import (
    DPOTrainer,
    PolicyHead,
    PolicyState,
    PreferenceSample,
    ProbabilisticAdapter,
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
        "state",
        "pos_indices",
        "neg_indices",
        "reference_logits",
    ]
    assert positional(DPOTrainer) == [
        "policy_head",
        "reference_head",
        "optimizer",
        "device",
        ("beta", 1.0),
        ("grad_clip", None),
    ]
    assert positional(ProbabilisticAdapter) == [
        ("input_dim", 512),
        ("hidden_dim", 256),
        ("num_layers", 3),
        ("dropout", 0.1),
    ]


def test_weight_keys():
    def keys(*layers):
        return {f"{layer}.{kind}" for layer in layers for kind in ("weight", "bias")}

    head = PolicyHead().state_dict()
    assert set(head) == keys("rank_mlp.0", "rank_mlp.2", "rank_mlp.4")
    # Its inputs are the two vectors, the similarity and the base probability.
    assert head["rank_mlp.0.weight"].shape == (256, 2 * 512 + 2)
    assert set(ProbabilisticAdapter().state_dict()) == keys(
        "backbone.0", "backbone.3", "mu_head", "alpha_head", "beta_head"
    )
