"""Lists a second in fine-tuning, on a made-up BERT of the default encoder's size."""

import time
from pathlib import Path
from statistics import median

import torch

from data_sets import new_folder
from figures import Figures, parser
from made_up_bert import keyword_log, save_bert
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.pretrained import Encode, Pretrained
from pickrank.encoders.tunable import Tunable
from pickrank.ingest.reader import Reader
from pickrank.model.manifest import Manifest
from pickrank.recipe import make_recipe
from pickrank.training.pipeline import plan_training
from pickrank.training.stages import InProcessRunner, Runner
from pickrank.training.trainer import ENDED_AT, EXPECTED_SECONDS, MOST_EPOCHS, Epoch
from pickrank.training.tuning import TuningJob

WORDS = 24


def query_speed(figures: Figures, frozen: Manifest, device: str) -> None:
    """The tuned encoder and the frozen one take turns on new queries."""
    tuned = frozen.with_weights(Tunable(frozen.encoder, 6, torch.device(device)).tuned_weights())
    models, seconds = Pretrained(device), ([], [])
    for record in keyword_log(300, seed=1):
        for manifest, times in zip((frozen, tuned), seconds, strict=True):
            start = time.perf_counter()
            models.run(Encode(manifest.encoder, "query"), [record["query"]])
            times.append(time.perf_counter() - start)
    ratio = median(seconds[1]) / median(seconds[0])
    figures.add("a query's time, tuned over frozen", ratio, None, 1.05)


def speed(figures: Figures, device: str = "cpu") -> None:
    """With two Ray workers too, unless it runs on a GPU."""
    encoder, lists = save_bert(Path(new_folder().uri), 384, 6), 3_000 if device == "cpu" else 20_000
    dataset = Reader().dataset(keyword_log(lists, words=WORDS), new_folder())
    recipe = make_recipe({"encoder": encoder, "signals": "basic"})
    embedder = Embedder(models=Pretrained(device))
    plan = plan_training("bench", dataset, recipe, None, embedder, new_folder())
    job = TuningJob(plan.manifest, plan.subsets)

    def rate(name: str, runner: Runner) -> float:
        epochs: list[Epoch] = []
        runner(job, lambda epoch, _: epochs.append(epoch))
        first, last = epochs[0].metrics, epochs[-1].metrics
        # By the clock, so that validation, reports and checkpoints count.
        seconds = (last[ENDED_AT] - first[ENDED_AT]) / epochs[-1].number
        estimate = first[EXPECTED_SECONDS] / first[MOST_EPOCHS]
        figures.add(f"tuning, {name}: lists a second", len(job.subsets["train"]) / seconds)
        figures.add(f"tuning, {name}: estimate over time", estimate / seconds)
        return 1 / seconds

    query_speed(figures, plan.manifest, device)
    rate(f"in process on {device}", InProcessRunner(gpu=device != "cpu"))
    if device == "cpu":
        from pickrank.cluster.connect import ray_session
        from pickrank.cluster.ray_train import RayRunner

        with ray_session():
            one, two = (rate(f"{n} on Ray", RayRunner(n, False, new_folder(), 1)) for n in (1, 2))
        figures.add("tuning: 2 Ray workers over 1", two / one, 1.6)


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    arguments = flags.parse_args()
    torch.set_num_threads(1)
    with Figures(arguments.json) as figures:
        speed(figures, arguments.device)
