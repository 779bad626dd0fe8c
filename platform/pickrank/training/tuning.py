"""Fine-tuning: the job that tunes a plan's base model, and the choice of whether to keep it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from pickrank.data.columns import is_none
from pickrank.data.dataset import Subset
from pickrank.data.folds import hiding
from pickrank.data.splits import SPLITS
from pickrank.encoders.tuned import TunedWeights
from pickrank.errors import InputError
from pickrank.evaluation.ranking_metrics import NDCG, ranking_metrics
from pickrank.model.manifest import Manifest
from pickrank.nn.packed import list_log_softmax
from pickrank.signals.featurise import featurise
from pickrank.system.progress import log
from pickrank.training.objectives.encoder_objective import EncoderObjective
from pickrank.training.objectives.objective import Objective
from pickrank.training.pipeline import Plan, starting_networks
from pickrank.training.stages import Finished, OnEpoch, Runner

# The factors on a head's scores among which the likeliest is taken, so that two heads compare.
_FACTORS = np.geomspace(1e-3, 3, 50).tolist()


@dataclass(frozen=True)
class TuningJob:
    """The job of tuning the base's model. Its result is None if no epoch beat the start."""

    manifest: Manifest
    subsets: Mapping[str, Subset]

    def objectives(self, device: torch.device) -> Iterator[Objective[Any, Any]]:
        yield EncoderObjective(self.manifest, len(self.subsets["train"]), device)

    def result(self, finished: list[Finished]) -> TunedWeights | None:
        ((objective, best_epoch),) = finished
        return objective.network.model.tuned_weights() if best_epoch else None


def check_tunable(plan: Plan) -> None:
    """Raises an InputError unless the plan has a model to tune, and the texts to tune it on."""
    if plan.manifest.base.cross_encoder:
        return
    if not (encoder := plan.manifest.encoder):
        raise InputError("--tune needs texts, and an encoder for them; name one with --encoder")
    if encoder.query_task or encoder.reads_images():
        raise InputError(
            f"--tune cannot train {encoder.name}, as it has two towers or reads images"
        )
    if not plan.manifest.tunable:
        cure = (
            "add --set base=cosine" if plan.manifest.base.kind == "base_score" else "leave it out"
        )
        raise InputError(f"--tune trains the base, which is neither a cosine nor a model; {cure}")
    for split in SPLITS:
        for lists in plan.subsets[split]:
            is_not_text = is_none(lists.queries.texts) | ~is_none(lists.queries.images)
            if (rows := np.flatnonzero(is_not_text[lists.query_of])).size:
                raise InputError(f"{lists.places[rows[0]]}: --tune needs a text as the query")


def tune(
    plan: Plan, runner: Runner, report: OnEpoch = lambda *_: None, checkpoint: bytes | None = None
) -> TunedWeights | None:
    return runner(TuningJob(plan.manifest, plan.subsets), report, checkpoint)


def better_plan(
    frozen: Plan, weights: TunedWeights | None, plan_with: Callable[[Manifest], Plan]
) -> Plan:
    """Returns the plan with the tuned weights, or `frozen` if they gain nothing.

    Tuning nearly always beats the bare frozen model, but so do the signals. So the two are compared
    with their signals, on lists that the tuning did not train on.
    """
    start = "earlier tuned" if frozen.manifest.tuned else "frozen"
    if not weights:
        log.warning(f"Tuning gained nothing on the validation lists, so the {start} model is kept")
        return frozen
    tuned = plan_with(frozen.manifest.with_weights(weights))
    before, after = _quality(frozen), _quality(tuned)
    figures = f"nDCG@10 with the signals is {after.ndcg:.3f} tuned and {before.ndcg:.3f} before"
    where = f"on {len(frozen.samples['held_out']):,} held-out lists"
    if after.ndcg > before.ndcg or after.log_likelihood > before.log_likelihood:
        log.info(f"The tuned model is kept: {where}, {figures}")
        return tuned
    log.warning(
        f"The signals gain as much as tuning, so the {start} model is kept: {where}, {figures}"
    )
    return frozen


class _Quality(NamedTuple):
    ndcg: float
    log_likelihood: float


@torch.no_grad()
def _quality(plan: Plan) -> _Quality:
    """Measures the heads that training would start from. With no lists for that, all are alike."""
    if not (lists := hiding(plan.samples["held_out"], 0)):
        return _Quality(0, 0)
    lists = plan.manifest.position_bias.resampled(lists)
    batch = featurise(lists, plan.manifest.base, plan.manifest.signals)
    heads = starting_networks(plan).heads
    blind = torch.from_numpy(lists.head_folds[lists.list_of, None]).long() % len(heads)
    scores = heads(batch).gather(1, blind)[:, 0]
    logs = (list_log_softmax(factor * scores, batch.list_of, len(batch)) for factor in _FACTORS)
    ndcg = ranking_metrics(scores.numpy(), lists.labels, lists.list_of)[NDCG].mean()
    return _Quality(float(ndcg), max(float(each.numpy()[lists.picked].mean()) for each in logs))
