import pickle

import cloudpickle
import pytest
import torch

import shoppers
import synthetic
from pickrank.data.mapping import mapping_on
from pickrank.evaluation.diagnosis import Diagnoser
from pickrank.evaluation.summary import Evaluation


def on_copies(work, parts, runs_models):
    """Maps as another process would, which shares nothing with this one."""

    def copy(value):
        return pickle.loads(cloudpickle.dumps(value))

    return (copy(copy(work)(*copy(part))) for part in parts)


def test_a_run_gives_the_same_model_wherever_its_shards_are_mapped(monkeypatch):
    monkeypatch.setattr("pickrank.data.packing.SHARD_LISTS", 150)
    here = synthetic.fit(shoppers.records(600), catalogue=shoppers.CATALOGUE, epochs=2)
    with mapping_on(on_copies):
        there = synthetic.fit(shoppers.records(600), catalogue=shoppers.CATALOGUE, epochs=2)
    assert {"counts", "history"} <= {signal.name for signal in there.manifest.signals}
    torch.testing.assert_close(there.networks.state_dict(), here.networks.state_dict())
    assert there.calibration.probabilities == here.calibration.probabilities


def test_an_evaluation_in_parts_is_that_of_the_whole(model):
    records = synthetic.records(300, seed=4)

    def evaluated(*parts):
        diagnoser = Diagnoser(model)
        whole = Evaluation.of(model, map(synthetic.read_lists, parts), diagnoser=diagnoser)
        return whole.metrics, diagnoser.result(whole.table)

    metrics, diagnosis = evaluated(records)
    with mapping_on(on_copies):
        in_parts, diagnosed = evaluated(records[:100], records[100:])
    assert in_parts == pytest.approx(metrics, abs=1e-5)
    assert [row["loss"] for row in diagnosed["most_worse"]] == pytest.approx(
        [row["loss"] for row in diagnosis["most_worse"]]
    )
