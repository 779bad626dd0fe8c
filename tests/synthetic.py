"""Made-up picks with a known rule, and the shortest way from them to a model."""

import json

import numpy as np
import torch

from pickrank.data.base import BaseRanker
from pickrank.data.readers import read_lists
from pickrank.data.tensors import ListTensors
from pickrank.training.pipeline import Plan
from pickrank.training.recipe import make_recipe
from pickrank.training.stages import InProcessRunner

DIM = 12
SMALL = {
    "hidden_dim": 32,
    "adapter_hidden_dim": 16,
    "adapter_epochs": 3,
    "epochs": 12,
    "learning_rate": 0.01,
    "precision": "fp32",
}

_WORLD = np.random.default_rng(0)
ITEMS = _WORLD.normal(size=(30, DIM)).round(3)
_APPEAL = _WORLD.normal(size=len(ITEMS))


def records(count, seed=0, lengths=(2, 9)):
    """People pick by similarity, which cosine knows, and by an item's appeal, which it does not."""
    rng = np.random.default_rng([seed, 1])
    made = []
    for number in range(count):
        query = rng.normal(size=DIM).round(3)
        shown = rng.choice(len(ITEMS), rng.integers(*lengths), replace=False)
        utility = ITEMS[shown] @ query / 4 + 2 * _APPEAL[shown] + rng.gumbel(size=len(shown))
        made.append(
            {
                "query_id": f"q{seed}-{number}",
                "query": {"embedding": query.tolist()},
                "candidates": [
                    {"id": f"i{row}", "embedding": ITEMS[row].tolist()} for row in shown
                ],
                "chosen": [f"i{shown[utility.argmax()]}"],
            }
        )
    return made


def labelled(*label_lists, seed=0):
    """One record for each list of labels, with vectors that occur nowhere else."""
    rng = np.random.default_rng([seed, 2])
    return [
        {
            "query": rng.normal(size=DIM).tolist(),
            "candidates": [
                {"embedding": rng.normal(size=DIM).tolist(), "label": label} for label in labels
            ],
        }
        for labels in label_lists
    ]


def tensors(some_records):
    return ListTensors.of(read_lists(some_records), BaseRanker())


def plan(some_records, parent=None, **keys):
    return Plan.of("test", read_lists(some_records), make_recipe(SMALL | keys), parent)


def fit(some_records, parent=None, report=lambda epoch: None, **keys):
    return plan(some_records, parent, **keys).run(InProcessRunner(), report)


def write_jsonl(path, some_records):
    path.write_text("".join(json.dumps(record) + "\n" for record in some_records))
    return path


def assert_same_networks(actual, expected):
    """Within the rounding that another order of sums brings."""
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=2e-3, rtol=0)
