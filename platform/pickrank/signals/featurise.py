"""From lists to a `Batch`, by computing a model's signals."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pickrank.data.lists import EmbeddedLists
from pickrank.nn.batch import Batch
from pickrank.signals import SIGNALS
from pickrank.signals.base_ranker import BaseRanker
from pickrank.signals.signal import Signal


def fit_signals(train: EmbeddedLists) -> tuple[Signal, ...]:
    """Returns each registered signal that applies to these lists, fitted on them."""
    fitted = (signal.fit(train) for signal in SIGNALS)
    return tuple(signal for signal in fitted if signal is not None)


def featurise(lists: EmbeddedLists, base: BaseRanker, signals: Sequence[Signal]) -> Batch:
    """Returns what the networks see of the lists. Training and serving both call this."""
    values: dict[str, Tensor] = {}
    for signal in (base, *signals):
        values[signal.name] = signal.compute(lists, values).float()
    base_logits = values.pop(base.name)
    queries = torch.from_numpy(lists.queries.matrix())
    return Batch(
        queries=queries.index_select(0, torch.from_numpy(lists.query_of)),
        items=torch.from_numpy(lists.items.matrix()),
        item_of=torch.from_numpy(lists.item_of),
        list_of=torch.from_numpy(lists.list_of),
        base_logits=base_logits,
        signals=torch.column_stack(list(values.values())),
    )
