"""What Ray workers cost and gain, and how memory grows when the data is streamed."""

import os

import numpy as np
import torch

from commands import cost_of
from data_sets import new_folder
from figures import Figures, parser
from made_up import random_lists
from pickrank.cluster.connect import ray_session
from pickrank.cluster.ray_train import RayRunner
from pickrank.data.prepared import load_prepared, save_prepared
from pickrank.encoders.embedder import Embedder
from pickrank.nn.networks import Networks
from pickrank.recipe import Recipe
from pickrank.system.storage import Location
from pickrank.training.pipeline import plan_training
from pickrank.training.stages import InProcessRunner, Runner, TrainingJob
from pickrank.training.trainer import ENDED_AT, Epoch

BATCH, EPOCHS, WARM_UP, SHARD = 1024, 12, 2, 5_000


def prepared(shards: int, dim: int) -> Location:
    lists = (random_lists(np.full(SHARD, 10), dim, seed=seed) for seed in range(shards))
    save_prepared(lists, folder := new_folder())
    return folder


def speed(figures: Figures) -> None:
    recipe = Recipe(
        batch_size=BATCH,
        epochs=EPOCHS,
        patience=EPOCHS,
        adapter_epochs=0,
        precision="fp32",
        keep_mib=2**14,
    )
    plan = plan_training(
        "bench", load_prepared(prepared(8, 512)), recipe, None, Embedder(), new_folder()
    )
    networks = Networks(plan.manifest.shapes, plan.manifest.signal_dim)
    job = TrainingJob(plan.manifest, networks, plan.subsets)

    def rate(runner: Runner) -> float:
        """With each epoch's validation, and on Ray its reports."""
        seconds = {}

        def note(epoch: Epoch, _: object) -> None:
            seconds[epoch.stage, epoch.number] = epoch.metrics[ENDED_AT]

        runner(job, note)
        ends = [seconds["head", n] for n in range(WARM_UP, EPOCHS + 1)]
        return len(job.subsets["heads"]) * (len(ends) - 1) / (ends[-1] - ends[0])

    torch.set_num_threads(1)
    figures.add("in process: lists a second", alone := rate(InProcessRunner()))
    with ray_session():
        figures.add(
            "1 Ray worker: lists a second", one := rate(RayRunner(1, False, new_folder(), 1))
        )
        figures.add(
            "2 Ray workers: lists a second", two := rate(RayRunner(2, False, new_folder(), 1))
        )
    figures.add("1 Ray worker over in process", one / alone, 0.85)
    figures.add("2 Ray workers over 1", two / one, 1.5)
    figures.add("a step on one worker, ms", 1000 * BATCH / one)
    figures.add("its gradient, MB", 4e-6 * sum(p.numel() for p in job.networks.heads.parameters()))


def memory(figures: Figures) -> None:
    costs = []
    for shards in (6, 60):
        flags = ["--set=epochs=1", "--set=adapter_epochs=1", "--set=keep_mib=0", "--workers=2"]
        costs.append(cost_of("train", folder := prepared(shards, 256), "--name=bench", *flags))
        size = sum((folder / name).size() or 0 for name in folder.files()) / 2**30
        folder.remove_folder()
        name = f"streaming {shards * SHARD:,} lists ({size:.1f} GiB)"
        figures.add(f"{name}: the driver, GiB", costs[-1].own_memory)
        figures.add(f"{name}: all processes, GiB", costs[-1].total_memory)
    small, large = costs
    figures.add("10× the data: the driver's memory", large.own_memory / small.own_memory, None, 1.5)
    figures.add("10× the data: all memory", large.total_memory / small.total_memory, None, 1.5)


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    os.environ["PICKRANK_HOME"] = str(new_folder())
    with Figures(arguments.json) as figures:
        speed(figures)
        memory(figures)
