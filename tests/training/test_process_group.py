import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy

import pytest
import torch
import torch.distributed as dist

import synthetic
from made_up_bert import keyword_log
from pickrank.stored.checkpoint import read_checkpoint
from pickrank.training import trainer
from pickrank.training.pipeline import train_model
from pickrank.training.process_group import ProcessGroup
from pickrank.training.stages import InProcessRunner, run_stages
from pickrank.training.tuning import TuningJob


def joined(rank, store):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    return ProcessGroup.of_this_process(torch.device("cpu"))


def as_worker(job, rank, store):
    return run_stages(job, joined(rank, store), lambda *_: None)


def tuning_twice(job, rank, store):
    """Returns each report with its checkpoint, of an unbroken run and of one resumed from it."""
    group, unbroken, resumed = joined(rank, store), [], []
    # The second worker's clock never says that it is time, and it must report all the same.
    trainer._SECONDS_BETWEEN_CHECKPOINTS, trainer._STEPS_BETWEEN_LOOKS = 1e9 * rank, 2
    run_stages(job, group, lambda epoch, pack: unbroken.append((epoch, pack())))
    run_stages(
        job,
        group,
        lambda epoch, pack: resumed.append((epoch, pack())) if pack else None,
        unbroken[2][1],
    )
    return unbroken, resumed


def tuner_of(checkpoint):
    return read_checkpoint(checkpoint)["running"]["encoder"]["stepper"]


@pytest.mark.slow
def test_two_workers_end_with_the_weights_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    outcomes = {}

    def both(job, report, checkpoint):
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            ranks = [pool.submit(as_worker, job, r, tmp_path / "store") for r in range(2)]
            outcomes["two"] = [rank.result(timeout=120) for rank in ranks]
        outcomes["one"] = InProcessRunner()(job, report)
        return deepcopy(outcomes["one"])  # Calibration changes it.

    # A pairwise loss on uneven lists gives the two workers very different counts of terms.
    keys = {"loss": "sigmoid", "epochs": 3, "batch_size": 16, "reference_refresh_steps": 20}
    keys["signals"] = "basic"  # With counts, the logit would leave the network nothing to learn.
    train_model(synthetic.plan(synthetic.records(401, lengths=(2, 30)), **keys), both)
    assert all(outcomes["one"].best_epochs.values())
    for outcome in outcomes["two"]:
        assert outcome.best_epochs == outcomes["one"].best_epochs
        synthetic.assert_same_networks(outcome.networks, outcomes["one"].networks)


@pytest.mark.slow
def test_two_workers_tuning_is_resumed_within_an_epoch_or_by_one(
    tiny_models, tmp_path, monkeypatch
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr("pickrank.data.packing.SHARD_LISTS", 100)
    plan = synthetic.plan(keyword_log(500), encoder=tiny_models["encoder"], tune_epochs=2)
    job = TuningJob(plan.manifest, plan.subsets)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        ranks = [pool.submit(tuning_twice, job, r, tmp_path / "store") for r in range(2)]
        outcomes = [rank.result(timeout=120) for rank in ranks]
    for unbroken, resumed in outcomes:
        assert not unbroken[2][0].is_finished
        assert torch.equal(*(tuner_of(run[-1][1])["weights"] for run in (unbroken, resumed)))

    # One worker takes the same steps as two.
    steps = sum(math.ceil(len(rows) / 32) for rows in job.subsets["train"].rows)
    first = next(saved for epoch, saved in unbroken if epoch.number == 1 and epoch.is_finished)
    alone = []
    InProcessRunner()(job, lambda _, pack: alone.append(pack and pack()), first)
    assert tuner_of(first)["steps"] == steps
    assert tuner_of(alone[-1])["steps"] == 2 * steps
