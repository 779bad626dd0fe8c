import numpy as np
import pytest

import synthetic
from pickrank import TrainingError
from pickrank.training.objectives.objective import Schedule
from pickrank.training.trainer import EarlyStopping
from synthetic import measure


def test_where_the_base_is_all_there_is_the_heads_stay_near_it():
    rng = np.random.default_rng(0)
    records = synthetic.labelled(*([0] * 5 for _ in range(800)))
    for record in records:
        items = np.array([candidate["embedding"] for candidate in record["candidates"]])
        sims = items @ record["query"] / np.linalg.norm(items, axis=1)
        record["candidates"][(sims + rng.gumbel(size=5) / 10).argmax()]["label"] = 1
    model = synthetic.fit(records[:600])
    summary = measure(model, records[600:])
    assert model.networks.heads.has_trained
    assert summary["model"]["ndcg@10"] == pytest.approx(summary["base"]["ndcg@10"], abs=0.01)


@pytest.mark.parametrize(("may_keep_start", "kept"), [(True, 0), (False, 2)])
def test_if_no_epoch_gains_the_start_is_kept_only_where_it_may_be(may_keep_start, kept):
    progress, schedule = EarlyStopping(), Schedule(9, 9, 9, 0.1, may_keep_start=may_keep_start)
    for progress.epoch, gain in enumerate([-0.02, -0.01, -0.03], 1):
        progress.note(gain, schedule)
    assert progress.best_epoch == kept


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(TrainingError, match=r"head loss .* finite in epoch 1.*learning rate"):
        synthetic.fit(synthetic.records(300), learning_rate=1e20)
