"""Models that go on from a parent, on tastes that drift."""

import pytest

import logs
import synthetic
from pickrank import InputError
from pickrank.signals import memory
from synthetic import measure

QUICK = {"adapter_epochs": 0, "batch_size": 64}


def ndcg(model, day):
    return measure(model, logs.drifting_day(day, 1500, seed=1))["model"]["ndcg@10"]


def inflated(model, factor):
    """As if `factor` days of the same tastes had been added up."""
    return model.with_heads(model.networks.heads.scaled(factor))


@pytest.fixture(scope="module")
def first_day():
    return synthetic.fit(logs.drifting_day(0, 1200), **QUICK)


@pytest.fixture(scope="module")
def fresh_on_day_five():
    return ndcg(synthetic.fit(logs.drifting_day(5, 1200), **QUICK), 5)


@pytest.mark.slow
def test_days_of_continued_training_keep_up_with_a_fresh_model(first_day, fresh_on_day_five):
    model = first_day
    for day in (1, 3, 5):
        model = synthetic.fit(logs.drifting_day(day, 1200), model, **QUICK)
    assert ndcg(first_day, 5) < fresh_on_day_five - 0.05
    assert ndcg(model, 5) > fresh_on_day_five - 0.01


def test_an_inflated_parent_recovers_in_one_run(first_day, fresh_on_day_five):
    child = synthetic.fit(logs.drifting_day(5, 1200), inflated(first_day, 8), **QUICK)
    assert ndcg(child, 5) > fresh_on_day_five - 0.01


def test_a_run_that_gains_nothing_keeps_its_parents_order(first_day):
    child = synthetic.fit(logs.drifting_day(5, 200), first_day, epochs=0, **QUICK)
    batch = first_day.featurise(synthetic.embedded(logs.drifting_day(5, 50)))
    assert child.rank(batch).order.tolist() == first_day.rank(batch).order.tolist()


@pytest.mark.slow
def test_ten_chained_runs_lose_neither_quality_nor_calibration(monkeypatch):
    monkeypatch.setattr(memory, "MAX_QUERIES", 1500)  # It is full from the second run on.
    test = synthetic.records(3000, seed=99)
    model = synthetic.fit(synthetic.records(1500))
    first = measure(model, test)["model"]
    for seed in range(1, 11):
        model = synthetic.fit(synthetic.records(1500, seed), model, adapter_epochs=1)
    last = measure(model, test)["model"]
    # From one run to the next, nDCG wanders by about 0.005 either way.
    assert last["ndcg@10"] > first["ndcg@10"] - 0.01
    assert last["nll"] < first["nll"] + 0.03
    assert last["ece"] < first["ece"] + 0.02


def test_a_continued_model_keeps_its_shape(model):
    with pytest.raises(InputError, match="keeps its hidden_dim, 32"):
        synthetic.plan(synthetic.records(50), model, hidden_dim=64)
