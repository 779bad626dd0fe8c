from dataclasses import replace

import pytest
import torch

import synthetic
from pickrank import PolicyState
from pickrank.nn.frozen_head import FrozenHead
from pickrank.nn.head import BASE_GAIN_RATE, ResidualHead
from pickrank.nn.losses import PreferenceLoss
from pickrank.nn.pairs import make_pairs


@pytest.fixture
def head():
    head = ResidualHead(synthetic.DIM, 16, signal_dim=2)
    for parameter in head.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    head.base_gain.data.fill_(0.5 / BASE_GAIN_RATE)
    head.query_input.fit(torch.randn(50, synthetic.DIM) / 3 + 0.1)
    head.item_input.fit(torch.randn(50, synthetic.DIM) / 2 - 0.1)
    return head


@pytest.mark.parametrize(
    ("records", "shares_items"),
    [
        (synthetic.records(20, lengths=(1, 25)), True),
        (synthetic.labelled([1], [0, 1], [0] * 40, [1, 0, 0]), False),
    ],
)
def test_the_batched_head_equals_the_policy_head_list_by_list(head, records, shares_items):
    batch = synthetic.batch(records).take(torch.arange(len(records)))
    assert (batch.item_of is not None) == shares_items

    expected = []
    for record in records:
        query = record["query"]["embedding"] if shares_items else record["query"]
        query = torch.nn.functional.normalize(torch.tensor(query), dim=0)
        items = torch.tensor([candidate["embedding"] for candidate in record["candidates"]])
        items = torch.nn.functional.normalize(items)
        sims = items @ query
        inputs = head.query_input(query), head.item_input(items), sims, (sims / 0.05).softmax(0)
        expected.append((1 + 0.5) * sims / 0.05 + head.policy(PolicyState(*inputs)))
    torch.testing.assert_close(head(batch), torch.cat(expected), atol=1e-4, rtol=1e-4)


def test_the_gradients_by_hand_are_autograds(head):
    batch = synthetic.batch(synthetic.labelled([1, 0, 0, 0])).take(torch.arange(1))
    inputs = {"queries": batch.queries.repeat(4, 1), "items": batch.items, "signals": batch.signals}
    inputs = {name: tensor.clone().requires_grad_() for name, tensor in inputs.items()}
    total = head(replace(batch, list_of=torch.arange(4), **inputs)).sum()
    expected = torch.autograd.grad(total, list(inputs.values()))
    frozen = FrozenHead(head)
    terms = frozen.query_terms(batch.queries.numpy()) + frozen.item_terms(batch.items.numpy())
    gradients = frozen.gradients(batch.signals.numpy(), terms)
    torch.testing.assert_close(tuple(map(torch.from_numpy, gradients)), expected)
    scores = frozen.scores(batch.base_logits.numpy(), batch.signals.numpy(), terms)
    torch.testing.assert_close(torch.from_numpy(scores), head(batch), atol=1e-4, rtol=1e-4)


def test_a_new_head_is_exactly_the_base():
    batch = synthetic.batch(synthetic.records(5))
    assert torch.equal(ResidualHead(synthetic.DIM, 16, signal_dim=2)(batch), batch.base_logits)


@pytest.mark.parametrize("loss", ["listwise", "softmax", "sigmoid", "hinge", "ipo"])
def test_a_short_list_is_not_changed_by_a_long_neighbour(head, loss):
    short = [0, 1]
    long = [1] + [0] * 49
    both = synthetic.batch(synthetic.labelled(short, long))
    labels = torch.tensor(short + long)

    def first_list(rows):
        batch = both.take(torch.tensor(rows))
        scores = head(batch)
        pairs = make_pairs(labels[: len(scores)], batch.list_of, len(rows), "unpicked")
        term = PreferenceLoss(loss, 0.1).terms(scores, batch.base_logits, pairs)[0]
        return scores[:2], term, torch.autograd.grad(term, list(head.parameters())[:-1])

    torch.testing.assert_close(first_list([0]), first_list([0, 1]), atol=1e-4, rtol=1e-4)
