"""Made-up picks with a known rule, and the shortest way from them to a model."""

import json

import numpy as np
import torch

from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.encoders.embedder import Embedder
from pickrank.evaluation.summary import Evaluation
from pickrank.ingest.reader import Reader
from pickrank.recipe import make_recipe
from pickrank.settings import home
from pickrank.signals import BASIC_SIGNALS
from pickrank.signals.base_ranker import BaseRanker
from pickrank.signals.featurise import featurise
from pickrank.stored.bundle import bundle_files, digest, save_bundle
from pickrank.system.storage import Location
from pickrank.training.pipeline import plan_training, train_model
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


def catalogue():
    return [{"id": f"i{row}", "embedding": item.tolist()} for row, item in enumerate(ITEMS)]


def by_id(some_records):
    return [r | {"candidates": [{"id": c["id"]} for c in r["candidates"]]} for r in some_records]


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


def read_lists(data, **reading):
    return Lists.joined(list(Reader(reading).dataset(data, Location.of(home() / "read"))))


def embedded(some_records):
    return EmbeddedLists.of(read_lists(some_records))


def batch(some_records):
    """What a head on the cosine sees of the records."""
    return featurise(embedded(some_records), BaseRanker(), BASIC_SIGNALS)


def measure(model, some_records):
    return Evaluation.of(model, [model.embed(read_lists(some_records))]).summary()


def plan(some_records, parent=None, catalogue=None, embedder=None, tuned=None, **keys):
    spill = Location.of(home() / "spill")
    dataset = Reader({"catalogue": catalogue}).dataset(some_records, spill / "read")
    recipe = make_recipe(SMALL | keys)
    return plan_training(
        "test", dataset, recipe, parent, embedder or Embedder(), spill / "ready", tuned
    )


def fit(some_records, parent=None, report=lambda epoch: None, **keys):
    ready = plan(some_records, parent, **keys)
    return train_model(ready, InProcessRunner(), lambda epoch, _: report(epoch))


def saved(model, folder):
    save_bundle(model, folder)
    return folder


def digest_of(model):
    """Models with the same one are the same, bit for bit."""
    return digest(bundle_files(model))


def write_jsonl(path, some_records):
    path.write_text("".join(json.dumps(record) + "\n" for record in some_records))
    return path


def assert_same_networks(actual, expected):
    """Within the rounding that another order of sums brings."""
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=2e-3, rtol=0)


def with_no_picks(count, seed=0):
    """People pick the best candidate only if it beats doing nothing, which a third prefer."""
    rng, made = np.random.default_rng([seed, 4]), records(count, seed)
    for record in made:
        shown = [int(candidate["id"][1:]) for candidate in record["candidates"]]
        utility = ITEMS[shown] @ record["query"]["embedding"] / 4 + 2 * _APPEAL[shown]
        utility += rng.gumbel(size=len(shown))
        is_good_enough = utility.max() > 2 + rng.gumbel()
        record["chosen"] = [f"i{shown[utility.argmax()]}"] if is_good_enough else []
    return made
