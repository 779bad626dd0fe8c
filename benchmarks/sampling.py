"""What Monte-Carlo samples add to a plain softmax, for three sources of noise.

Each source gets the scale and the temperature under which held-out picks are likeliest. It is then
judged on other lists of the training file, so that the result may choose a default.
"""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow
import torch
from torch import Tensor

from data_sets import DataSet, find_sets, new_folder, trained
from figures import Figures, parser
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.data.readers.reader import Reader
from pickrank.evaluation.calibration_quality import auroc
from pickrank.model.model import Model
from pickrank.schema.requests import SCORES_ONLY
from pickrank.uncertainty.probabilities import SampledScores
from pickrank.uncertainty.temperature import fit_temperature

# The sets in which candidates recur, so that some of them can be kept out of training.
SETS = ("clinc150", "star-replies")
TRAINING_LISTS, FITTING_LISTS, JUDGED_LISTS = (300, 3_000), 500, 1_000
NEW_ITEM_SHARE = 0.15
SCALES = (0.125, 0.25, 0.5, 1.0, 2.0)
SAMPLES = 256

Record = dict[str, Any]
# The samples of some lists, at a scale.
Source = Callable[[EmbeddedLists, float], list[SampledScores]]


def sources(model: Model, train: EmbeddedLists) -> dict[str, Source]:
    temperature = model.calibration.softmax_temperature
    normal = torch.Generator().manual_seed(0)
    root, picks = weights_root(model, train), Counter(train.content_keys[train.picked].tolist())

    def of_vectors(lists: EmbeddedLists, scale: float) -> list[SampledScores]:
        return model.with_calibration(noise_scale=scale).sample(model.featurise(lists))

    def with_draws(lists: EmbeddedLists, draws: Tensor) -> list[SampledScores]:
        """`draws` is (C, S), in log-odds."""
        parts = model.sample(model.featurise(lists))
        return [
            replace(
                part,
                deviations=temperature * draws.numpy()[part.members],
                columns=np.indices(part.members.shape)[1],
            )
            for part in parts
        ]

    def of_weights(lists: EmbeddedLists, scale: float) -> list[SampledScores]:
        weights = root @ torch.randn(len(root), SAMPLES, generator=normal)
        return with_draws(lists, scale * linear_columns(model, lists) @ weights)

    def of_counts(lists: EmbeddedLists, scale: float) -> list[SampledScores]:
        # The log of a rate that rests on n picks has a variance of about 1 / n.
        spreads = torch.tensor([(1 + picks[key]) ** -0.5 for key in lists.content_keys.tolist()])
        draws = torch.randn(len(spreads), SAMPLES, generator=normal)
        return with_draws(lists, scale * spreads[:, None] * draws)

    return {"the vectors": of_vectors, "the head's weights": of_weights, "the counts": of_counts}


def linear_columns(model: Model, lists: EmbeddedLists) -> Tensor:
    batch = model.featurise(lists)
    return torch.column_stack([batch.base_logits, batch.signals])


def weights_root(model: Model, train: EmbeddedLists) -> Tensor:
    """The root of the covariance of the head's linear weights, by Laplace's approximation."""
    ranking = model.plain_softmax(model.rank(model.featurise(train), SCORES_ONLY))
    chances, columns = ranking.probabilities[:, None], linear_columns(model, train).double().numpy()
    centred = columns - np.add.reduceat(chances * columns, train.starts)[train.list_of]
    information = centred.T @ (chances * centred) + np.eye(columns.shape[1])
    return torch.from_numpy(np.linalg.cholesky(np.linalg.inv(information))).float()


def judged(parts: list[SampledScores], temperature: float, lists: Lists) -> tuple[Any, float]:
    """Each list's negative log-likelihood, and the AUROC for a wrong first result."""
    losses, confidence, correct = [], [], []
    for part in parts:
        chances, picked = part.probabilities(temperature), lists.picked[part.members]
        losses += list(-np.log((chances * picked).sum(axis=1).clip(1e-9)))
        confidence += list(chances[:, 0])
        correct += list(picked[:, 0])
    return np.array(losses), auroc(np.array(confidence), np.array(correct, float)) or np.nan


def without(record: Record, new_items: set[str]) -> Record | None:
    """The list as it would be before those items existed."""
    if new_items.intersection(record["chosen"]):
        return None
    return record | {"candidates": [c for c in record["candidates"] if c["id"] not in new_items]}


def degraded(record: Record, random: np.random.Generator) -> Record:
    """The list with about half of its query's words left out."""
    query = record["query"]
    words = (query if isinstance(query, str) else query["text"]).split()
    return record | {"query": " ".join(w for w in words if random.random() < 0.5) or words[0]}


def measure(figures: Figures, data: DataSet, size: int) -> None:
    random = np.random.default_rng(0)
    with pyarrow.input_stream(data.file("train")) as stream:
        records = list(map(json.loads, stream.read().splitlines()))
    random.shuffle(records)
    items = sorted({id_ for record in records for id_ in record["chosen"]})
    new_items = set(random.choice(items, int(NEW_ITEM_SHARE * len(items)), replace=False))
    old = [each for record in records if (each := without(record, new_items))]
    usual = old[-JUDGED_LISTS:]

    plan = data.plan(Reader().dataset(old[:size], new_folder()))
    model = trained(plan)

    def embedded(some: list[Record]) -> EmbeddedLists:
        return model.embed(Lists.joined(list(Reader().dataset(some, new_folder())))).with_choice()

    fitting = embedded(old[size:][:FITTING_LISTS])
    cases = {
        "usual lists": embedded(usual),
        "new items": embedded(records[-JUDGED_LISTS:]),
        "degraded queries": embedded([degraded(record, random) for record in usual]),
    }

    def noiseless(lists: EmbeddedLists) -> list[SampledScores]:
        return [part.without_noise() for part in model.sample(model.featurise(lists))]

    plain_temperature, _ = fit_temperature(noiseless(fitting), fitting.picked)
    plain = {name: judged(noiseless(each), plain_temperature, each) for name, each in cases.items()}
    for noise, source in sources(model, plan.samples["train"]).items():
        fits = {scale: fit_temperature(source(fitting, scale), fitting.picked) for scale in SCALES}
        scale = min(fits, key=lambda each: fits[each][1].mean())
        label = f"{data.name}, {size:,} lists, noise in {noise}"
        figures.add(f"{label}: scale", scale)
        for name, lists in cases.items():
            losses, error_auroc = judged(source(lists, scale), fits[scale][0], lists)
            gains = plain[name][0] - losses
            figures.add(f"{label}, {name}: NLL saved", gains.mean())
            figures.add(f"{label}, {name}: its standard error", gains.std() / len(gains) ** 0.5)
            figures.add(f"{label}, {name}: error AUROC gained", error_auroc - plain[name][1])


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    with Figures(arguments.json) as figures:
        for data in find_sets(arguments.data):
            for size in TRAINING_LISTS if data.name in SETS else ():
                measure(figures, data, size)
