import pytest
import torch

import synthetic
from pickrank import PolicyState
from pickrank.nn.frozen_heads import FrozenHeads
from pickrank.nn.heads import Heads
from pickrank.nn.losses import PreferenceLoss
from pickrank.nn.pairs import make_pairs


@pytest.fixture
def head():
    head = Heads(3, synthetic.DIM, 16, signal_dim=2)
    for parameter in head.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    head.set_linear_weights(torch.tensor([[1.5, 2, 0]] * 3))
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
def test_the_batched_heads_equal_their_policy_heads_list_by_list(head, records, shares_items):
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
        residuals = torch.column_stack([each(PolicyState(*inputs)) for each in head.policies])
        expected.append((1.5 * sims / 0.05 + 2 * sims)[:, None] + residuals)
    torch.testing.assert_close(head(batch), torch.cat(expected), atol=1e-4, rtol=1e-4)


def test_the_frozen_heads_give_the_same_scores(head):
    batch = synthetic.batch(synthetic.labelled([1, 0, 0, 0])).take(torch.arange(1))
    frozen = FrozenHeads(head)
    terms = frozen.query_terms(batch.queries.numpy()) + frozen.item_terms(batch.items.numpy())
    scores = frozen.scores(torch.column_stack([batch.base_logits, batch.signals]).numpy(), terms)
    torch.testing.assert_close(torch.from_numpy(scores).T, head(batch), atol=1e-4, rtol=1e-4)


def test_a_new_head_is_exactly_the_base():
    batch = synthetic.batch(synthetic.records(5))
    assert torch.equal(Heads(2, synthetic.DIM, 16, signal_dim=2)(batch)[:, 1], batch.base_logits)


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
        term = PreferenceLoss(loss, 0.1).terms(scores, batch.base_logits[:, None], pairs)[0, 1]
        return scores[:2], term, torch.autograd.grad(term, list(head.policies[1].parameters())[:-1])

    torch.testing.assert_close(first_list([0]), first_list([0, 1]), atol=1e-4, rtol=1e-4)
