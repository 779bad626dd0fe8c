"""What goes through Ray Data comes back as it was."""

from dataclasses import asdict

import pytest
import torch

import shoppers
import synthetic
from made_up_bert import keyword_log
from pickrank.cluster.arrow_batches import (
    examples_from_arrow,
    examples_to_arrow,
    lists_from_arrow,
    lists_to_arrow,
)
from pickrank.training.objectives.encoder_objective import TextLists
from pickrank.training.pipeline import starting_networks
from pickrank.training.stages import TrainingJob

pytestmark = pytest.mark.slow


def assert_same(ours, theirs):
    for name, value in theirs.items():
        if isinstance(value, dict):
            assert_same(ours[name], value)
        else:
            assert torch.equal(ours[name], value) if torch.is_tensor(value) else ours[name] == value


@pytest.mark.parametrize("count", [0, 30])
def test_each_objectives_examples(tiny_models, count):
    plan = synthetic.plan(keyword_log(60), position_bias=1, negatives=2, **tiny_models)
    job = TrainingJob(plan.manifest, starting_networks(plan), plan.subsets)
    numbers = torch.arange(count)
    lists = plan.samples["train"][numbers.numpy()]
    made = [each.prepare(lists, numbers) for each in job.objectives(torch.device("cpu"))]
    for examples in (*made, TextLists.of(plan.manifest, lists, numbers)):
        returned = examples_from_arrow(type(examples), examples_to_arrow(examples))
        assert_same(asdict(returned), asdict(examples))


def test_lists_with_features_and_their_places():
    lists = synthetic.read_lists(shoppers.records(20), catalogue=shoppers.CATALOGUE)
    returned = lists_from_arrow(lists_to_arrow(lists))
    assert returned.hashes().tolist() == lists.hashes().tolist()
    assert returned.places.tolist() == lists.places.tolist()
