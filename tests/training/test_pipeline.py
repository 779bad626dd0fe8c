import pytest

import logs
import synthetic
from pickrank import InputError
from synthetic import measure


@pytest.mark.slow
def test_a_search_log_is_learned_and_calibrated(caplog):
    model = synthetic.fit(logs.search_log(4000), adapter_epochs=1, batch_size=64)
    assert "held-out lists repeat a training list" in caplog.text
    summary = synthetic.measure(model, logs.search_log(3000, seed=1) + logs.drifting_day(0, 50))
    seen, unseen = summary["queries"]["seen"], summary["queries"]["unseen"]
    assert seen["lists"] == 3000
    assert unseen["lists"] == 50
    assert seen["model"]["ece"] <= 0.07
    assert seen["model"]["ndcg@10"] > summary["shown"]["ndcg@10"] > seen["base"]["ndcg@10"]


def test_the_seed_decides_the_weights():
    records = synthetic.records(300)
    first, again, other = (
        synthetic.digest_of(synthetic.fit(records, seed=seed)) for seed in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize("count", [1, 3, 8])
def test_a_handful_of_lists_gives_a_model_that_admits_it(count):
    model = synthetic.fit(synthetic.records(count))
    summary = measure(model, synthetic.records(20, seed=1))
    assert summary["model"]["coverage"] == 1


def test_lists_with_no_choice_are_skipped_and_counted():
    plan = synthetic.plan(synthetic.records(50) + synthetic.labelled([1, 1, 1], [0, 0], [1]))
    assert sum(plan.sizes.values()) == 50
    assert plan.skipped == 3
    with pytest.raises(InputError, match="none of the 3 lists"):
        synthetic.plan(synthetic.labelled([1, 1, 1], [0, 0], [1]))


def test_a_model_that_is_measured_on_new_queries_still_learns_the_old_ones():
    """Other queries' picks say nothing here. Weights fitted on those alone reverse the order."""
    model = synthetic.fit(logs.search_log(2000), split="query", epochs=1, adapter_epochs=0)
    summary = synthetic.measure(model, logs.search_log(500, seed=1))
    assert summary["model"]["ndcg@10"] > summary["base"]["ndcg@10"] + 0.1
