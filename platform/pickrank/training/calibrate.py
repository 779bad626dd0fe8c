"""Fitting the temperature, the noise scale, the confidence and the shortlist on held-out lists."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.stats import gennorm

from pickrank.data.dataset import Corpus
from pickrank.data.embedding import for_encoder
from pickrank.data.lists import Lists, Sample
from pickrank.data.tensors import ListTensors
from pickrank.errors import InputError
from pickrank.model.bundle import ROLES, Bundle, Networks
from pickrank.model.scoring import RankedList, Scorer
from pickrank.nn.adapter import BETA_RANGE
from pickrank.schema.requests import DEFAULT_SAMPLES
from pickrank.system.progress import log, warn_of_bound
from pickrank.training.borrowing import lists_to_borrow, pooled_temperature, with_parents_shortlists
from pickrank.uncertainty.calibration import (
    INTERVAL,
    LOG_TEMPERATURE_RANGE,
    Calibration,
    SampledScores,
    Shortlister,
    conformity,
)
from pickrank.uncertainty.confidence import ConfidenceModel, Signs
from pickrank.uncertainty.sampling import SamplerName

NOISE_SCALES = (0.125, 0.25, 0.5, 1.0)
# The most total variation by which the fast sampler may differ from the exact one.
MAX_SAMPLER_DISTANCE = 0.03

# The most lists and candidates that each fit takes. More would not make it truer.
TEMPERATURE_SAMPLE = 1_000, 20_000
CONFORMAL_SAMPLE = 5_000, 100_000
_FEW_LISTS = 30
_COMPARED_LISTS = 300
_RANGE_PAIRS = 500
_CHECK_LISTS, _CHECK_CANDIDATES, _CHECK_SAMPLES = 16, 300, 512

Judged = tuple[RankedList, NDArray[np.bool_]]


class _Fit(NamedTuple):
    losses: NDArray[np.float64]
    temperature: float
    noise_scale: float


def calibrate(
    bundle: Bundle,
    for_temperature: Lists,
    for_shortlist: Lists,
    spare: Lists | None = None,
    validation: Lists | None = None,
    parent: Bundle | None = None,
) -> Bundle:
    """All the lists are prepared, offer a choice, and were not trained on by the head.

    `spare` lists help with the temperature alone: the adapters and novelty may know them.
    `validation` lists, which chose the epoch, help with the confidence, and with the temperature
    only where the others are few. A `parent` that was calibrated on more lists makes up the rest.
    """
    bias = bundle.manifest.position_bias

    def judged(lists: Lists | None, size: tuple[int, int]) -> Iterator[Judged]:
        if lists:
            yield from Scorer(bundle).judge_each(bias.resampled(lists.sample(*size)))

    held_out = list(judged(for_temperature, TEMPERATURE_SAMPLE))
    room = max(TEMPERATURE_SAMPLE[0] - len(held_out), 1), TEMPERATURE_SAMPLE[1]
    unseen, validated = [*held_out, *judged(spare, room)], list(judged(validation, room))
    if fitting := unseen if len(unseen) >= _FEW_LISTS else unseen + validated:
        calibration = _fit_calibration(fitting)
        confidence = _fit_confidence(held_out + validated, calibration)
        calibration = calibration.model_copy(update={"confidence": confidence})
        if parent and (
            borrowed := lists_to_borrow(len(unseen), len(parent.shortlister.conformity))
        ):
            lists = Lists.joined([each for each in (for_temperature, spare, validation) if each])
            share = borrowed / (borrowed + len(unseen))
            calibration = _pooled(calibration, bundle, parent, lists, share)
        _check_temperature(calibration.temperature)
        manifest = bundle.manifest.model_copy(update={"calibration": calibration})
        bundle = replace(bundle, manifest=manifest)
    else:
        log.warning("No list was left for calibration, so probabilities are not calibrated")

    served, plain = [], []
    for ranked, picked in judged(for_shortlist, CONFORMAL_SAMPLE):
        served.append(conformity(ranked.served_probabilities(DEFAULT_SAMPLES), picked))
        plain.append(conformity(ranked.softmax_probabilities(), picked))
    bundle = replace(
        bundle, shortlister=Shortlister.of(served), softmax_shortlister=Shortlister.of(plain)
    )
    return with_parents_shortlists(bundle, parent) if parent else bundle


def recalibrate(scorer: Scorer, corpus: Corpus) -> Bundle:
    """Half of the lists fit the temperature, and the other half the shortlist."""
    sample, encoder = Sample(*CONFORMAL_SAMPLE), scorer.bundle.manifest.encoder
    for lists in corpus:
        sample.add(for_encoder(lists, encoder), np.flatnonzero(lists.offers_choice))
    if len(sample.lists) < 2:
        raise InputError("calibration needs lists with picks; a few hundred give a good one")
    prepared = scorer.prepare(sample.lists)
    halves = np.array_split(np.random.default_rng(0).permutation(len(prepared)), 2)
    return calibrate(scorer.bundle, prepared[halves[0]], prepared[halves[1]])


def fit_adapter_ranges(networks: Networks, held_out: ListTensors) -> None:
    """Scales each adapter's spread, so that its 90% ranges hold 90% of held-out coordinates."""
    pairs = held_out.picked_pairs(torch.arange(len(held_out)))[:_RANGE_PAIRS]
    if len(pairs) < 10:
        return
    sides = held_out.queries[pairs[:, 0]], held_out.items[pairs[:, 1]]
    shapes = np.linspace(*BETA_RANGE, 64)
    for role, own, partner in zip(ROLES, sides, sides[::-1], strict=True):
        mu, alpha, beta = (part.numpy() for part in networks.adapter(role)(own))
        reach = alpha * np.interp(beta, shapes, gennorm.ppf((1 + INTERVAL) / 2, shapes))
        wanted = np.quantile(np.abs(partner.numpy() - mu) / reach, INTERVAL)
        if (factor := wanted.clip(0.5, 2)) != wanted:
            warn_of_bound(f"the {role} adapter's spread", "its ranges do not hold 90%")
        networks.adapter(role).alpha_head.bias.add_(math.log(factor))


def fit_temperature(
    lists: Sequence[SampledScores], picks: Sequence[NDArray[np.bool_]]
) -> tuple[float, NDArray[np.float64]]:
    """The temperature under which the picks are likeliest, and each list's loss at it."""
    masks = [torch.from_numpy(picked) for picked in picks]
    # Platt's correction: one imagined miss, shared among the lists. Without it, lists that were
    # all ranked right would drive the temperature to zero and claim certainty.
    doubt = 1 / (len(lists) + 2)

    def losses(log_temperature: float) -> NDArray[np.float64]:
        temperature = math.exp(log_temperature)
        values = []
        for sampled, mask in zip(lists, masks, strict=True):
            logs = sampled.log_mean_softmax(temperature)
            values.append(torch.stack([logs[mask].logsumexp(0), logs[~mask].logsumexp(0)]).float())
        return (torch.stack(values) @ torch.tensor([doubt - 1, -doubt])).double().numpy()

    best = minimize_scalar(
        lambda x: losses(x).mean(), bounds=LOG_TEMPERATURE_RANGE, options={"xatol": 0.01}
    )
    return math.exp(best.x), losses(best.x)


def sampler_distance(lists: Sequence[RankedList], calibration: Calibration, samples: int) -> float:
    """The mean total variation between the probabilities of the two samplers."""

    def probabilities(ranked: RankedList, sampler: SamplerName) -> NDArray[np.float64]:
        sampled = ranked.sample(calibration.noise_scale, sampler, samples)
        return sampled.probabilities(calibration.temperature)

    gaps = [np.abs(probabilities(r, "fast") - probabilities(r, "exact")).sum() / 2 for r in lists]
    return float(np.mean(gaps))


def _fit_calibration(judged: list[Judged]) -> Calibration:
    lists, picks = [ranked for ranked, _ in judged], [picked for _, picked in judged]

    def fit(noise_scale: float, sampler: SamplerName) -> _Fit:
        sampled = [ranked.sample(noise_scale, sampler, DEFAULT_SAMPLES) for ranked in lists]
        temperature, losses = fit_temperature(sampled, picks)
        return _Fit(losses, temperature, noise_scale)

    # The temperature can stand in for most of the noise, so the likelihood is nearly flat in the
    # scale. A larger one, which the fast sampler follows less well, must win by a standard error.
    best = fit(NOISE_SCALES[0], "fast")
    for noise_scale in NOISE_SCALES[1:]:
        gains = best.losses - (larger := fit(noise_scale, "fast")).losses
        if gains.mean() <= gains.std() / math.sqrt(len(gains)):
            break
        best = larger

    calibration = Calibration(
        temperature=best.temperature,
        noise_scale=best.noise_scale,
        softmax_temperature=fit_temperature([ranked.unsampled() for ranked in lists], picks)[0],
    )
    sizes = np.cumsum([len(ranked.order) for ranked in lists[:_CHECK_LISTS]])
    checked = lists[: max(1, int((sizes <= _CHECK_CANDIDATES).sum()))]
    distance = sampler_distance(checked, calibration, _CHECK_SAMPLES)
    found: dict[str, object] = {"sampler_distance": distance}
    if distance > MAX_SAMPLER_DISTANCE:
        log.warning(f"The fast sampler is {distance:.3f} from exact, so this model uses exact")
        best = fit(best.noise_scale, "exact")
        found |= {"sampler": "exact", "temperature": best.temperature}
    return calibration.model_copy(update=found)


def _pooled(
    own: Calibration, bundle: Bundle, parent: Bundle, lists: Lists, share: float
) -> Calibration:
    """`share` of the temperatures comes from the parent, which is compared on these lists."""
    lists = lists.sample(_COMPARED_LISTS, TEMPERATURE_SAMPLE[1])
    ours, theirs = (list(Scorer(each).judge_each(lists)) for each in (bundle, parent))
    confidence = float(np.mean([r.served_probabilities(DEFAULT_SAMPLES)[0] for r, _ in theirs]))
    our_top1, their_top1 = (np.mean([picked[0] for _, picked in each]) for each in (ours, theirs))

    # Three standard errors of the parent's accuracy, if its confidence were right.
    if confidence - their_top1 > 3 * math.sqrt(confidence * (1 - confidence) / len(lists)):
        log.warning(
            f"On the new lists the parent is right {their_top1:.0%} of the time, at a confidence "
            f"of {confidence:.0%}. If they are typical traffic, and not just corrections, what is "
            "borrowed from its calibration is too sure; then train without --from"
        )

    def pooled(scores: list[SampledScores], temperature: float) -> float:
        return pooled_temperature(scores, temperature, confidence, our_top1 - their_top1, share)

    sampled = [ranked.sample(own.noise_scale, own.sampler, DEFAULT_SAMPLES) for ranked, _ in ours]
    found = {
        "temperature": pooled(sampled, own.temperature),
        "softmax_temperature": pooled([r.unsampled() for r, _ in ours], own.softmax_temperature),
        # Fitted on the few lists alone, it would undo what the parent adds.
        "confidence": None if share > 0.5 else own.confidence,
    }
    return own.model_copy(update=found)


def _check_temperature(temperature: float) -> None:
    lowest, highest = LOG_TEMPERATURE_RANGE
    if math.log(temperature) > highest - 1:
        warn_of_bound("the temperature", "on held-out lists the scores are no better than chance")
    elif math.log(temperature) < lowest + 0.1:
        warn_of_bound("the temperature", "the scores are too close to give the right confidence")


def _fit_confidence(judged: Sequence[Judged], calibration: Calibration) -> ConfidenceModel | None:
    rows = []
    for ranked, picked in judged:
        if ranked.has_leader:
            sampled = ranked.sample(calibration.noise_scale, calibration.sampler, DEFAULT_SAMPLES)
            confidence = sampled.probabilities(calibration.temperature)[0]
            rows.append((*ranked.signs(sampled), confidence, picked[0]))
    table = np.array(rows, np.float64).reshape(-1, len(Signs._fields) + 2)
    return ConfidenceModel.fit(table[:, :-2], table[:, -2], table[:, -1])
