"""The time and the memory that the two samplers take. They run on the CPU."""

import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch

from figures import Figures, best_seconds, parser
from made_up import random_lists, untrained_model
from pickrank.schema.requests import RankOptions
from pickrank.settings import Limits

DIM, CANDIDATES = 512, 50


def speed(figures: Figures) -> None:
    torch.set_num_threads(1)
    model = untrained_model(DIM)
    batch = model.featurise(random_lists(np.array([CANDIDATES]), DIM))
    seconds = best_seconds(
        {
            "exact": lambda: model.rank(batch, RankOptions(exact=True), for_reply=True),
            "fast": lambda: [model.rank(batch, for_reply=True) for _ in range(20)],
        }
    )
    figures.add("exact sampler, 50 candidates, ms", 1000 * seconds["exact"])
    figures.add("fast sampler, 50 candidates, ms", 1000 * seconds["fast"] / 20)
    figures.add("fast sampler's speed over exact", 20 * seconds["exact"] / seconds["fast"], 100)


def extra_gibibytes(candidates: int, samples: int, exact: bool) -> float:
    model = untrained_model(DIM)
    batch = model.featurise(random_lists(np.array([candidates]), DIM))
    options = RankOptions(samples=samples, exact=exact)
    model.rank(batch, options.model_copy(update={"samples": 1}))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    model.rank(batch, options, for_reply=True)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 2**20


def memory(figures: Figures) -> None:
    limits = Limits()
    for candidates, samples, exact in [
        (limits.candidates, limits.samples, False),
        (limits.candidates, limits.exact_draws // limits.candidates, True),
        (limits.exact_draws // limits.samples, limits.samples, True),
    ]:
        # A peak can only rise, so each case needs a process of its own, forked from a small one.
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            extra = pool.submit(extra_gibibytes, candidates, samples, exact).result()
        name = f"{'exact' if exact else 'fast'} sampler, {candidates} candidates × {samples}"
        figures.add(f"{name}: extra GiB", extra, at_most=1)


if __name__ == "__main__":
    with Figures(parser(__doc__).parse_args().json) as figures:
        speed(figures)
        memory(figures)
