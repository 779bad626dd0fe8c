"""From lists to a `Batch`, by computing a model's signals."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pickrank.data.dataset import Shard
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.data.mapping import map_shards
from pickrank.encoders.embedder import as_matrix
from pickrank.errors import InputError, PickrankError, quote, suggest
from pickrank.nn.batch import Batch
from pickrank.signals import BASIC_SIGNALS, SIGNALS
from pickrank.signals.base_ranker import BaseRanker
from pickrank.signals.signal import Signal
from pickrank.system.pacing import paced
from pickrank.system.progress import log


def check_needs(lists: Lists, signals: Sequence[Signal]) -> None:
    """Raises an InputError for the first list that lacks what a signal needs."""
    for signal in signals:
        signal.check(lists)


def unmet_needs(shards: Sequence[Shard], signals: Sequence[Signal]) -> dict[str, InputError]:
    """Returns the first such error of each signal that has one, by its name."""
    needy, unmet = [signal for signal in signals if signal.needs], dict[str, InputError]()
    for own in map_shards(partial(_unmet, needy), shards) if needy else ():
        unmet = own | unmet
    return unmet


def _unmet(signals: Sequence[Signal], lists: Lists) -> dict[str, InputError]:
    errors = {}
    for signal in signals:
        try:
            signal.check(lists)
        except InputError as error:
            errors[signal.name] = error
    return errors


def signals_named(names: str) -> list[Signal]:
    """Returns those that a recipe's `signals` allows: "auto", "basic", or names with commas."""
    if names == "auto":
        return SIGNALS
    wanted = set(names.replace(",", " ").split()) - {"basic"}
    optional = [signal.name for signal in SIGNALS[len(BASIC_SIGNALS) :]]
    for name in wanted.difference(optional):
        cure = suggest(name, ["auto", "basic", *optional])
        raise InputError(f"recipe: signals cannot be {quote(name)}; {cure}")
    return [signal for signal in SIGNALS if signal.name in wanted or signal.name not in optional]


def fit_signals(
    signals: Sequence[Signal], sample: EmbeddedLists, unmet: Mapping[str, InputError]
) -> tuple[Signal, ...]:
    """Returns the signals that apply to the data, fitted on a sample of its lists."""
    for signal in (signal for signal in signals if signal.name in unmet):
        log.info(f"The model goes without {signal}: {unmet[signal.name]}")
    fitted = (signal.fit(sample) for signal in signals if signal.name not in unmet)
    return tuple(signal for signal in fitted if signal is not None)


def featurise(lists: EmbeddedLists, base: BaseRanker, signals: Sequence[Signal]) -> Batch:
    """Returns what the networks see of the lists. Training and serving both call this."""
    withheld = lists.withheld > 0 if lists.withheld.any() else None
    logits, columns = _columns(lists.offered(), base, signals)
    if withheld is not None:
        members, offered = lists.offered_members, (logits, columns)
        logits = logits.new_full((len(withheld),), float(logits.min()) - 1)
        columns = np.zeros((len(withheld), columns.shape[1]), np.float32)
        logits[members], columns[members] = offered
    query_keys = lists.queries.embeddings[lists.query_of].tolist()
    has_folds = len(lists) and not np.isnan(lists.head_folds).any()
    return Batch(
        queries=torch.from_numpy(as_matrix(query_keys, len(query_keys))),
        items=torch.from_numpy(lists.items.matrix()),
        item_of=torch.from_numpy(lists.item_of),
        list_of=torch.from_numpy(lists.list_of),
        base_logits=logits,
        signals=torch.from_numpy(columns),
        base_levels=base.levels(lists),
        folds=torch.from_numpy(lists.head_folds).long() if has_folds else None,
        withheld=None if withheld is None else torch.from_numpy(withheld),
        boosts=torch.from_numpy(lists.boosts) if lists.boosts.any() else None,
        retrieved=torch.from_numpy(lists.is_retrieved) if lists.is_retrieved.any() else None,
        newcomers=torch.from_numpy(lists.is_newcomer) if lists.is_newcomer.any() else None,
        query_keys=query_keys,
        item_keys=lists.items.embeddings.tolist(),
    )


def _columns(
    lists: EmbeddedLists, base: BaseRanker, signals: Sequence[Signal]
) -> tuple[Tensor, np.ndarray]:
    """Returns the base's (C,) logits, and the (C, F) signals."""
    values = {base.name: _computed(base, lists, {})}
    columns = np.empty((len(lists.ids), sum(signal.width for signal in signals)), np.float32)
    start = 0
    for signal in paced(signals):
        values[signal.name] = _computed(signal, lists, values)
        end = start + signal.width
        columns[:, start:end] = values[signal.name].numpy().reshape(len(columns), end - start)
        start = end
    if not (np.isfinite(columns).all() and np.isfinite(values[base.name].numpy()).all()):
        faulty = next(s for s in (base, *signals) if not values[s.name].isfinite().all())
        raise PickrankError(f"{faulty} gave a NaN or an infinity")
    return values[base.name], columns


def _computed(signal: Signal, lists: EmbeddedLists, earlier: Mapping[str, Tensor]) -> Tensor:
    """Runs a signal, and names it if it is at fault. The head would fail on it less clearly."""
    if signal.name in earlier:
        raise PickrankError(f"two signals are named {signal.name}")
    shape = (len(lists.ids),) if signal.width == 1 else (len(lists.ids), signal.width)
    values = signal.compute(lists, earlier).float() if len(lists) else torch.empty(shape)
    if values.shape != shape:
        raise PickrankError(f"{signal} gave the shape {tuple(values.shape)}, not {shape}")
    return values
