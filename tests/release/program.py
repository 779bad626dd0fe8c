"""A user's program, with every public name of the first release. Add to it, and change nothing."""

import copy

import numpy as np
import torch

import pickrank
from pickrank import (
    DPOTrainer,
    InputError,
    PickrankError,
    PolicyHead,
    PolicyState,
    PreferenceSample,
    ProbabilisticAdapter,
    Ranker,
    TrainingError,
)

QUERY = [0.5, -1, 0, 2, 1, 0, 0.3, 1]
CANDIDATES = [{"id": "i1"}, {"id": "i2"}, {"id": "new", "embedding": [1] * 8}]


def train_and_evaluate():
    trained = pickrank.train(
        data="picks.jsonl",
        name="mine",
        recipe={"epochs": 2, "adapter_epochs": 1, "split": "group", "position_bias": 0.5},
        encoder=None,
        seed=3,
        from_model="bundle",
        workers=1,
        gpu=False,
        in_process=True,
        promote=True,
        out="mine-bundle",
        storage="checkpoints",
        resume=None,
        format="records",
        columns={},
        catalogue="items.jsonl",
        skip_bad=False,
    )
    assert (trained["name"], trained["version"], trained["gate"]["promoted"]) == ("mine", "1", True)
    assert trained["test"]["model"]["ndcg@10"] > trained["test"]["base"]["ndcg@10"]
    measured = pickrank.evaluate(
        model="mine", data="other.jsonl", report="page.html", position_bias=1, attribution_seconds=0
    )
    assert (measured["lists"], measured["base_ranker"]) == (100, "cosine")


def rank_and_learn():
    ranker = Ranker.load("mine@champion")
    assert (ranker.name, ranker.version) == ("mine", "1")
    reply = ranker.rank(
        QUERY, CANDIDATES, top_n=2, samples=64, coverage=0.8, seed=1, exact=True, explore=0
    )
    assert reply.uncertainty.confidence == reply["results"][0]["probability"]
    inputs = np.eye(8)[:3]
    spreads = ranker.uncertainty(inputs, role="candidate", return_samples=True, samples=4, seed=1)
    assert np.shape(spreads.results[2].samples) == (4, 8)
    assert 0 < ranker.coherence(inputs, role="query", samples=16, seed=1).volume.mean <= 1

    assert ranker.learn(QUERY, CANDIDATES, chosen="new")["pairs"] == 2
    ranker.recalibrate("other.jsonl")
    ranker.save("learned")
    assert Ranker.load("learned").version == ranker.version
    try:
        ranker.rank([1, 2], CANDIDATES)
    except InputError as error:
        assert isinstance(error, PickrankError | ValueError)  # noqa: PT017
    else:
        raise AssertionError("a vector of another length was taken")
    assert issubclass(TrainingError, PickrankError)


def use_the_building_blocks():
    policy = PolicyHead(embedding_dim=8, hidden_dim=4)
    reference = copy.deepcopy(policy)
    optimizer = torch.optim.Adam(policy.parameters())
    trainer = DPOTrainer(policy, reference, optimizer, "cpu", beta=1.0, grad_clip=1.0)
    state = PolicyState(torch.randn(8), torch.randn(3, 8), torch.randn(3), torch.ones(3) / 3)
    winner, loser = torch.tensor([0]), torch.tensor([2])
    trainer.store_preference(PreferenceSample(state, winner, loser, reference(state)))
    assert abs(trainer.update()["loss"] - np.log(2)) < 1e-6
    trainer.refresh_reference()
    assert torch.equal(policy(state), reference(state))

    adapter = ProbabilisticAdapter(input_dim=8, hidden_dim=4, num_layers=3, dropout=0.1)
    adapter.save("adapter.pt")
    loaded = ProbabilisticAdapter.load("adapter.pt")
    assert loaded.uncertainty(QUERY) == adapter.uncertainty(QUERY)
    assert loaded.sample(QUERY, n_samples=5).shape == (5, 8)


def main():
    train_and_evaluate()
    rank_and_learn()
    use_the_building_blocks()
