"""Fitting the temperature, the noise scale, the confidence and the shortlist on held-out lists."""

import math
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import gammaincinv

from pickrank.data.dataset import Dataset
from pickrank.data.embedding import for_encoder
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.data.reservoir import Reservoir, SampleSize, sample_of
from pickrank.errors import InputError
from pickrank.model.model import Model
from pickrank.nn.adapter import BETA_RANGE
from pickrank.nn.batch import Batch
from pickrank.schema.records import ROLES
from pickrank.schema.requests import SCORES_ONLY, RankOptions
from pickrank.system.progress import log, warn_of_bound
from pickrank.training.fit_decisions import with_promise, with_relevance
from pickrank.training.fit_no_pick import can_show_no_pick
from pickrank.training.objectives.adapter_objective import PickedPairs
from pickrank.training.parent_calibration import (
    lists_to_borrow,
    pooled_temperature,
    with_parents_shortlists,
)
from pickrank.uncertainty.calibration import Calibration
from pickrank.uncertainty.confidence_correction import ConfidenceModel
from pickrank.uncertainty.probabilities import SampledScores
from pickrank.uncertainty.rank_intervals import INTERVAL
from pickrank.uncertainty.shortlists import Shortlister
from pickrank.uncertainty.temperature import LOG_TEMPERATURE_RANGE, fit_temperature

NOISE_SCALES = (0.125, 0.25, 0.5, 1.0)
# The most total variation by which the fast sampler may differ from the exact one.
MAX_SAMPLER_DISTANCE = 0.03

# The most that each fit takes. More would not make it truer.
TEMPERATURE_SAMPLE = SampleSize(1_000, 20_000)
CONFORMAL_SAMPLE = SampleSize(5_000, 100_000)
_PARENT_SAMPLE = SampleSize(300, 20_000)
# The exact sampler is slow. It runs on a few lists' best candidates, and on more if that decides.
_CHECKED_LISTS, _DECIDING_LISTS, _CHECKED_CANDIDATES, _CHECK_DRAWS = 6, 24, 8, 512
_RANGE_PAIRS = 500
_FEW_LISTS = 30


def calibrate(
    model: Model,
    for_temperature: EmbeddedLists,
    for_shortlist: EmbeddedLists,
    spare: EmbeddedLists | None = None,
    validation: EmbeddedLists | None = None,
    parent: Model | None = None,
) -> Model:
    """Returns the model as calibrated on lists that offer a choice, and that its head never saw.

    `spare` lists help with the temperature alone: the adapters and novelty may know them.
    `validation` lists, which chose the epoch, help with the confidence, and with the temperature
    only where the others are few. A `parent` that was calibrated on more lists makes up the rest.
    """

    def drawn(lists: EmbeddedLists | None, size: SampleSize) -> EmbeddedLists:
        if not lists:
            return for_temperature[np.arange(0)]
        return model.manifest.position_bias.resampled(sample_of(lists, size))

    held_out = drawn(for_temperature, TEMPERATURE_SAMPLE)
    room = TEMPERATURE_SAMPLE._replace(lists=max(TEMPERATURE_SAMPLE.lists - len(held_out), 1))
    unseen = EmbeddedLists.joined([held_out, drawn(spare, room)])
    validated = drawn(validation, room)
    fitting = unseen if len(unseen) >= _FEW_LISTS else EmbeddedLists.joined([unseen, validated])
    if fitting:
        model = _with_temperatures(model, fitting)
        model = _with_confidence(model, EmbeddedLists.joined([held_out, validated]))
        if parent and (borrowed := lists_to_borrow(len(unseen), len(parent.shortlister))):
            lists = EmbeddedLists.joined(
                [each for each in (for_temperature, spare, validation) if each]
            )
            model = _pooled(model, parent, lists, share=borrowed / (borrowed + len(unseen)))
        _check_temperature(model.calibration.temperature)
    else:
        log.warning("No list was left for calibration, so probabilities are not calibrated")

    model = _with_shortlists(model, drawn(for_shortlist, CONFORMAL_SAMPLE))
    return with_parents_shortlists(model, parent) if parent else model


def recalibrate(model: Model, dataset: Dataset) -> Model:
    """Calibrates on new data. Half of it fits the temperature, and the other half the shortlist."""
    reservoir = Reservoir[Lists](CONFORMAL_SAMPLE)
    for lists in dataset:
        usable = lists.offers_choice | (lists.is_no_pick & model.manifest.recipe.no_pick)
        reservoir.add(for_encoder(lists, model.manifest.encoder), np.flatnonzero(usable))
    if reservoir.lists.offers_choice.sum() < 2:
        raise InputError("calibration needs lists with picks; a few hundred give a good one")
    embedded = model.embed(reservoir.lists)
    shuffled = np.random.default_rng(0).permutation(len(embedded))
    # Each half gets its share of the picks.
    shuffled = shuffled[embedded.is_no_pick[shuffled].argsort(kind="stable")]
    first, second = embedded[shuffled[::2]], embedded[shuffled[1::2]]
    old = model.calibration
    model = calibrate(model, first.with_choice(), second.with_choice())
    # What training found from the signals rests on more lists, and stays true whatever the head.
    model = model.with_calibration(
        relevance=old.relevance, no_pick=old.no_pick, least_cosine=old.least_cosine
    )
    is_new = not old.relevance or can_show_no_pick(first)
    model = with_relevance(model, first if is_new else None, first)
    return with_promise(model, second, first, None, dataset.info.lists)


def with_adapter_ranges(model: Model, held_out: EmbeddedLists) -> Model:
    """Scales each adapter's spread, so that its 90% ranges hold 90% of held-out coordinates."""
    pairs = PickedPairs.of(held_out)
    if len(pairs) < 10:
        return model
    networks = deepcopy(model.networks)
    # Half the width of a 90% range at alpha = 1, on a grid of shapes, since the quantile is slow.
    betas = np.linspace(*BETA_RANGE, 64)
    half_widths = gammaincinv(1 / betas, INTERVAL) ** (1 / betas)
    for role in ROLES:
        own, partner = pairs.vectors(slice(_RANGE_PAIRS), role)
        mu, alpha, beta = (part.numpy() for part in networks.adapter(role)(own))
        reach = alpha * np.interp(beta, betas, half_widths)
        wanted = np.quantile(np.abs(partner.numpy() - mu) / reach, INTERVAL)
        factor = wanted.clip(0.5, 2)
        if factor != wanted:
            warn_of_bound(f"the {role} adapter's spread", "its ranges do not hold 90%")
        networks.adapter(role).alpha_head.bias.add_(math.log(factor))
    return replace(model, networks=networks)


def sampler_distance(model: Model, batch: Batch, samples: int) -> float:
    """Returns the mean total variation between the probabilities of the two samplers."""
    uncorrected = model.with_calibration(sampler="fast", confidence=None)
    fast = uncorrected.rank(batch, RankOptions(samples=samples))
    exact = uncorrected.rank(batch, RankOptions(samples=samples, exact=True))
    return float(np.abs(fast.probabilities - exact.probabilities).sum() / 2 / len(batch))


def _with_temperatures(model: Model, lists: EmbeddedLists) -> Model:
    """Starts a new calibration, with the noise scale, the sampler and both temperatures."""
    batch, picked = model.featurise(lists), lists.picked

    def fitted(start: Model, **changes: Any) -> tuple[Model, NDArray[np.float64]]:
        trial = start.with_calibration(**changes)
        temperature, losses = fit_temperature(trial.sample(batch), picked)
        return trial.with_calibration(temperature=temperature), losses

    # The temperature can stand in for most of the noise, so the likelihood is nearly flat in the
    # scale. A larger one, which the fast sampler follows less well, must win by a standard error.
    uncalibrated = model.with_calibration(**dict(Calibration()))
    best, best_losses = fitted(uncalibrated, noise_scale=NOISE_SCALES[0])
    for noise_scale in NOISE_SCALES[1:]:
        larger, losses = fitted(uncalibrated, noise_scale=noise_scale)
        gains = best_losses - losses
        if gains.mean() <= gains.std() / math.sqrt(len(gains)):
            break
        best, best_losses = larger, losses

    noiseless = [part.without_noise() for part in best.sample(batch)]
    softmax_temperature, _ = fit_temperature(noiseless, picked)

    wanted = model.manifest.recipe.sampler
    few = batch.take(
        torch.arange(min(len(batch), _DECIDING_LISTS if wanted == "auto" else _CHECKED_LISTS))
    )
    ranking = best.rank(few, SCORES_ONLY)
    leaders = [ranking.best_first(row)[:_CHECKED_CANDIDATES] for row in range(len(few))]
    distance = sampler_distance(
        best, few.with_only(torch.from_numpy(np.concatenate(leaders))), _CHECK_DRAWS
    )
    is_far = distance > MAX_SAMPLER_DISTANCE
    if wanted == "exact" or (is_far and wanted == "auto"):
        log.warning("This model uses the exact sampler, which is about 250 times as slow")
        best, _ = fitted(best, sampler="exact")
    elif is_far:
        log.info(f"The fast sampler is {distance:.3f} from exact; the calibration allows for that")
    return best.with_calibration(softmax_temperature=softmax_temperature, sampler_distance=distance)


def _with_confidence(model: Model, lists: EmbeddedLists) -> Model:
    """Fits the correction of the first result's probability, which the model must not have yet."""
    ranking = model.rank(model.featurise(lists))
    has_leader = ~np.isnan(ranking.confidence_features[:, 0])
    correct = lists.picked[ranking.firsts].astype(np.float64)
    correction = ConfidenceModel.fit(
        ranking.confidence_features[has_leader], ranking.confidence[has_leader], correct[has_leader]
    )
    return model.with_calibration(confidence=correction)


def _with_shortlists(model: Model, lists: EmbeddedLists) -> Model:
    served = model.rank(model.featurise(lists))
    plain = model.plain_softmax(served)
    return replace(
        model,
        shortlister=Shortlister.of(served.conformity(lists.picked)),
        softmax_shortlister=Shortlister.of(plain.conformity(lists.picked)),
    )


def _pooled(model: Model, parent: Model, lists: EmbeddedLists, share: float) -> Model:
    """Takes `share` of the temperatures from the parent, which is compared on these lists."""
    lists = sample_of(lists, _PARENT_SAMPLE)
    batch = model.featurise(lists)
    ours, theirs = model.rank(batch, SCORES_ONLY), parent.rank(batch)
    confidence = float(theirs.confidence.mean())
    our_top1, their_top1 = lists.picked[ours.firsts].mean(), lists.picked[theirs.firsts].mean()

    # Three standard errors of the parent's accuracy, if its confidence were right.
    if confidence - their_top1 > 3 * math.sqrt(confidence * (1 - confidence) / len(lists)):
        log.warning(
            f"On the new lists the parent is right {their_top1:.0%} of the time, at a confidence "
            f"of {confidence:.0%}. If they are typical traffic, and not just corrections, what is "
            "borrowed from its calibration is too sure; then train without --from"
        )

    def pooled(sampled: list[SampledScores], temperature: float) -> float:
        return pooled_temperature(sampled, temperature, confidence, our_top1 - their_top1, share)

    own = model.calibration
    sampled = model.sample(batch)
    noiseless = [part.without_noise() for part in sampled]
    return model.with_calibration(
        temperature=pooled(sampled, own.temperature),
        softmax_temperature=pooled(noiseless, own.softmax_temperature),
        # Fitted on the few lists alone, it would undo what the parent adds.
        confidence=None if share > 0.5 else own.confidence,
    )


def _check_temperature(temperature: float) -> None:
    lowest, highest = LOG_TEMPERATURE_RANGE
    if math.log(temperature) > highest - 1:
        warn_of_bound("the temperature", "on held-out lists the scores are no better than chance")
    elif math.log(temperature) < lowest + 0.1:
        warn_of_bound("the temperature", "the scores are too close to give the right confidence")
