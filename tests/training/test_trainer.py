import numpy as np
import pytest

import synthetic
from pickrank import TrainingError
from pickrank.training.trainer import EarlyStopping
from synthetic import measure


def test_a_model_that_learned_nothing_is_exactly_the_base():
    rng = np.random.default_rng(0)
    records = synthetic.labelled(*([0] * 5 for _ in range(800)))
    for record in records:
        items = np.array([candidate["embedding"] for candidate in record["candidates"]])
        sims = items @ record["query"] / np.linalg.norm(items, axis=1)
        record["candidates"][(sims + rng.gumbel(size=5) / 10).argmax()]["label"] = 1
    model = synthetic.fit(records[:600])
    summary = measure(model, records[600:])
    assert model.manifest.best_epochs["head"] == 0
    assert summary["base"].items() <= summary["model"].items()


def test_a_significant_epoch_is_kept_over_a_better_but_noisier_one():
    progress = EarlyStopping()
    for epoch, gain, noise in [(1, 0.01, 0.02), (2, 0.03, 0.02), (3, 0.031, 0.04)]:
        progress.epoch = epoch
        progress.note(gain, noise)
    assert progress.best_epoch == 2


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(TrainingError, match=r"head loss .* finite in epoch 1.*learning rate"):
        synthetic.fit(synthetic.records(300), learning_rate=1e20)
