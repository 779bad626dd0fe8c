import pytest
import torch

import logs
import synthetic
from pickrank.training.initial_weights import initial_networks
from pickrank.training.objectives.labelled_batch import LabelledBatch
from pickrank.training.pipeline import train_model
from pickrank.training.stages import InProcessRunner
from synthetic import measure


def examples_of(plan):
    lists = plan.samples["train"]
    start = initial_networks(plan.manifest, lists).heads.linear_weights.detach()[0]
    return LabelledBatch.of(plan.manifest, start, lists, torch.arange(len(lists)))


def test_a_long_lists_sample_keeps_its_pick_and_its_softmaxs_sum():
    examples = examples_of(synthetic.plan(synthetic.records(40, lengths=(2, 30)), negatives=6))
    whole, rows = examples.batch, torch.arange(len(examples.batch))
    sums = []
    for step in range(300):
        (drawn,) = examples.sampled(rows, step, 10_000)
        assert drawn.labels.sum() == examples.labels.sum()
        weights = (drawn.batch.base_logits / 10 + drawn.offsets).exp()
        sums.append(torch.bincount(drawn.batch.list_of, weights))
    is_long = whole.lengths > 15
    assert drawn.batch.lengths[is_long].float().mean() == pytest.approx(7, abs=1.5)
    assert torch.equal(drawn.batch.lengths[whole.lengths < 13], whole.lengths[whole.lengths < 13])
    expected = torch.bincount(whole.list_of, (whole.base_logits / 10).exp())
    torch.testing.assert_close(torch.stack(sums).mean(0), expected, rtol=0.08, atol=0)


def test_the_bias_of_feedback_leaves_labelled_lists_alone():
    plan = synthetic.plan(
        logs.drifting_day(0, 100) + logs.explored_log(1200, 1), position_bias="auto"
    )
    assert plan.manifest.position_bias.others == 0
    examples = examples_of(plan)
    # Only the labelled lists have 8 candidates.
    assert (examples.biases == 0).tolist() == (examples.batch.lengths == 8).tolist()


def curve(epochs, name, stage="head"):
    return [e.metrics[name] for e in epochs if e.stage == stage and name in e.metrics]


@pytest.mark.parametrize("loss", ["listwise", "softmax", "sigmoid", "robust", "hinge", "ipo"])
def test_every_loss_beats_the_base(loss):
    model = synthetic.fit(synthetic.records(700), loss=loss, beta=0.05, adapter_epochs=0)
    summary = measure(model, synthetic.records(200, seed=1))
    assert summary["model"]["ndcg@10"] > summary["base"]["ndcg@10"] + 0.05


def test_margins_are_measured_against_the_base():
    epochs = []
    parent = synthetic.fit(
        synthetic.records(600), report=epochs.append, epochs=2, signals="basic", pairs="below"
    )
    assert curve(epochs, "eval_rewards/margins")[0] == 0
    assert curve(epochs, "eval_rewards/margins")[-1] > 0.3
    assert curve(epochs, "eval_kl")[-1] > 0.1

    epochs.clear()
    synthetic.fit(synthetic.records(600, seed=1), parent, epochs.append, epochs=2)
    assert curve(epochs, "eval_kl")[0] > 0.1  # The parent's weights, against the base.


def test_refreshing_the_reference_keeps_it_near_the_policy():
    def last_kl(steps):
        epochs = []
        records = synthetic.records(600)
        synthetic.fit(records, report=epochs.append, epochs=3, reference_refresh_steps=steps)
        return curve(epochs, "kl")[-1]

    assert last_kl(3) < last_kl(0) / 3


@pytest.mark.parametrize("loss", ["listwise", "sigmoid"])
def test_a_head_owes_nothing_to_the_picks_of_its_own_fold(loss):
    """Dated lists with a group keep their split and their fold whatever is picked."""
    records = [
        record | {"group": f"u{number}", "timestamp": 1_770_000_000}
        for number, record in enumerate(synthetic.records(300))
    ]
    keys = {"signals": "basic", "loss": loss, "epochs": 1, "adapter_epochs": 0, "batch_size": 1000}
    plan = synthetic.plan(records, **keys)
    lists = plan.samples["heads"]
    own = set(lists.query_ids[lists.head_folds == 2])
    changed = [
        r | {"chosen": [r["candidates"][0]["id"]]} if r["query_id"] in own else r for r in records
    ]
    batch = synthetic.batch(synthetic.records(20, seed=1))
    before, after = (
        train_model(each, InProcessRunner()).networks.heads(batch)
        for each in (plan, synthetic.plan(changed, **keys))
    )
    moved = (before - after).abs().mean(dim=0)
    assert moved[2] < 0.02 * moved[[0, 1, 3, 4]].min()
