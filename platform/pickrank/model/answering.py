"""From one ranked list to its reply."""

import random
from typing import NamedTuple

import torch

from pickrank.model.scoring import RankedList
from pickrank.schema.requests import (
    ModelIdentity,
    RankOptions,
    RankReply,
    Uncertainty,
    new_request_id,
)

_STALE = "the model has learned since it was calibrated, so these numbers are only rough"


class Answer(NamedTuple):
    reply: RankReply
    # For every candidate in the reply's order, also past `top_n`: its position in the request, and
    # the chance that it had of coming first.
    order: list[int]
    propensities: list[float]
    # The share of the base's probability that the results within `top_n` have.
    shown_share: float


@torch.inference_mode()
def answer(
    ranked: RankedList, ids: list[str], options: RankOptions, model: ModelIdentity
) -> Answer:
    """`ids` are best first."""
    request_id, bundle = new_request_id(), ranked.bundle
    columns = {"index": ranked.order.tolist(), "id": ids, "score": ranked.scores.tolist()}
    shown, uncertainty = list(range(len(ids))), None
    propensities = [1.0] + [0.0] * (len(ids) - 1)
    if options.samples:
        calibration = bundle.manifest.calibration
        sampler = "exact" if options.exact else calibration.sampler
        sampled = ranked.sample(calibration.noise_scale, sampler, options.samples, options.seed)
        probabilities = ranked.probabilities(sampled)
        intervals = sampled.rank_intervals(calibration.temperature, options.seed)
        columns["probability"] = probabilities.tolist()
        columns["score_std"] = sampled.deviations.square().mean(dim=0).sqrt().tolist()
        columns["rank_interval"] = intervals.tolist()
        if rate := options.explore:
            propensities = (rate * probabilities).tolist()
            propensities[0] = min(propensities[0] + 1 - rate, 1.0)
            shown.insert(0, shown.pop(random.Random(request_id).choices(shown, propensities)[0]))
        size, note = bundle.shortlister.size(probabilities, options.coverage)
        uncertainty = Uncertainty(
            confidence=probabilities[shown[0]],
            shortlist=ids[:size],
            coverage=options.coverage,
            query_std=calibration.noise_scale * ranked.query_std,
            novelty=ranked.novelty,
            samples=options.samples,
            note=_STALE if calibration.is_stale else note,
        )
    rows = list(zip(*columns.values(), strict=True))
    results = [dict(zip(columns, rows[row], strict=True)) for row in shown[: options.top_n]]
    reply = RankReply.model_validate(
        {"request_id": request_id, "model": model, "results": results, "uncertainty": uncertainty}
    )
    is_cut = len(results) < len(shown)
    shown_share = float(ranked.base_probs[shown[: len(results)]].sum()) if is_cut else 1.0
    order = [columns["index"][row] for row in shown]
    return Answer(reply, order, [propensities[row] for row in shown], shown_share)
