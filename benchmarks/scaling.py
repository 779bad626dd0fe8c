"""Whole trainings: beside an expert's LightGBM job, on Ray's workers, and as the log grows."""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import psutil
import ray.data  # noqa: F401  Imported after Ray's start, it would log to the terminal.

import lightgbm_jobs
import pickrank
from commands import cost_of
from data_sets import EMBEDDER, DataSet, new_folder
from expert import expert_scores
from figures import Figures, parser
from large_logs import write_letor, write_log
from pickrank.cluster.connect import ray_session

PARTS = "peers", "workers", "memory"


def beside(figures: Figures, name: str, peer: Callable[[], object], *data: object) -> None:
    """In CPU seconds. pickrank's also hold its imports, adapters, calibration and registration."""
    start = time.process_time()
    peer()
    figures.add(f"{name}: LightGBM's job, seconds", theirs := time.process_time() - start)
    ours = cost_of("train", *data, "--name=bench", "--in-process").cpu_seconds
    figures.add(f"{name}: pickrank, seconds", ours)
    figures.add(f"{name}: pickrank over LightGBM", ours / theirs)


def peers(figures: Figures, groceries: Path, lists: int) -> None:
    if groceries.exists():
        DataSet(groceries).embedded("train", "test")  # Both sides find the texts' vectors cached.
        shutil.copy(EMBEDDER.cache.path, os.environ["PICKRANK_HOME"])
        data = DataSet(groceries)
        files = data.file("train"), "--catalogue", data.file("catalogue")
        beside(figures, "groceries", lambda: expert_scores(data.both, data.is_test), *files)
    log, items = write_log(Path(new_folder().uri), lists)
    name = f"a log of {lists:,} lists"
    beside(figures, name, lambda: lightgbm_jobs.on_log(log, items), log, "--catalogue", items)
    letor = write_letor(Path(new_folder().uri))
    beside(figures, "a LETOR file", lambda: lightgbm_jobs.on_letor(letor), letor)


def workers(figures: Figures, lists: int) -> None:
    """By the clock, once Ray is up. The driver's share is of all that the machine did meanwhile."""
    (log, items), seconds = write_log(Path(new_folder().uri), lists), {}
    with ray_session():
        for count in (1, 2):
            start, own, before = time.perf_counter(), time.process_time(), psutil.cpu_times()
            pickrank.train(log, "bench", catalogue=items, workers=count)
            seconds[count], own = time.perf_counter() - start, time.process_time() - own
            busy = sum(psutil.cpu_times()[:3]) - sum(before[:3])  # User, nice and system.
            figures.add(f"{lists:,} lists, --workers {count}: seconds", seconds[count])
    figures.add("two workers over one", seconds[1] / seconds[2], at_least=1.5)
    figures.add("with two, the driver's CPU seconds", own)
    figures.add("with two, the driver's share of the CPU time", own / busy, at_most=0.15)


def memory(figures: Figures, lists: int) -> None:
    costs = []
    for count in (lists // 10, lists):
        log, items = write_log(Path(new_folder().uri), count)
        flags = "--catalogue", items, "--set=epochs=1", "--workers=2"
        costs.append(cost := cost_of("train", log, "--name=bench", *flags))
        figures.add(f"{count:,} lists: the driver, GiB", cost.own_memory)
        figures.add(f"{count:,} lists: all processes, GiB", cost.total_memory)
        figures.add(f"{count:,} lists: the driver's CPU seconds", cost.own_cpu_seconds)
    small, large = costs
    figures.add("10× the data: the driver's memory", large.own_memory / small.own_memory, None, 1.5)


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    flags.add_argument("--long", action="store_true", help="300,000 lists, and a million")
    arguments = flags.parse_args()
    os.environ["PICKRANK_HOME"] = str(new_folder())
    size = 300_000 if arguments.long else 100_000
    with Figures(arguments.json) as figures:
        if "peers" in arguments.only:
            peers(figures, arguments.data[0] / "groceries", size)
        if "workers" in arguments.only:
            workers(figures, size)
        if "memory" in arguments.only:
            memory(figures, 1_000_000 if arguments.long else 200_000)
