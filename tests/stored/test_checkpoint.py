import pytest

import synthetic
from pickrank import InputError
from pickrank.training.pipeline import train_model
from pickrank.training.stages import InProcessRunner


def test_a_checkpoint_with_one_wrong_byte_is_refused():
    plan = synthetic.plan(synthetic.records(100), epochs=1)
    checkpoints = []
    train_model(plan, InProcessRunner(), lambda _, pack: checkpoints.append(pack()))
    damaged = bytearray(checkpoints[1])
    damaged[len(damaged) // 2] ^= 1
    with pytest.raises(InputError, match="the checkpoint is damaged"):
        train_model(plan, InProcessRunner(), checkpoint=bytes(damaged))


@pytest.mark.parametrize("stop", [("head", 2), ("head", 4), ("candidate_adapter", 1)])
@pytest.mark.parametrize("refresh", [0, 7])
def test_a_resumed_run_is_identical_to_an_unbroken_one(model, stop, refresh):
    keys = {"epochs": 4, "reference_refresh_steps": refresh, "learning_rate": 0.003}
    plan = synthetic.plan(synthetic.records(500, seed=3), model, **keys)
    unbroken, resumed = [], []
    expected = train_model(
        plan, InProcessRunner(), lambda epoch, pack: unbroken.append((epoch, pack()))
    )
    checkpoint = next(saved for epoch, saved in unbroken if epoch[:2] == stop)
    actual = train_model(plan, InProcessRunner(), lambda *entry: resumed.append(entry), checkpoint)
    curves = [[(e[:2], e.metrics["eval_loss"]) for e, _ in each] for each in (resumed, unbroken)]
    assert curves[0] == curves[1]
    assert stop not in [epoch[:2] for epoch, saved in resumed if saved]
    assert synthetic.digest_of(actual) == synthetic.digest_of(expected)
