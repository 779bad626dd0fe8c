import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy

import pytest
import torch
import torch.distributed as dist

import synthetic
from pickrank.training.pipeline import train_model
from pickrank.training.process_group import ProcessGroup
from pickrank.training.stages import InProcessRunner, run_stages


def as_worker(job, rank, store):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    group = ProcessGroup.of_this_process(torch.device("cpu"))
    return run_stages(job, group, lambda *_: None)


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
