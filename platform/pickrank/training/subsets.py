"""Each split's lists: where they lie in the shards, and a sample that fits in memory."""

from collections.abc import Mapping

import numpy as np

from pickrank.data.columns import Indices
from pickrank.data.dataset import Dataset, DatasetInfo, Subset
from pickrank.data.hashing import fingerprint
from pickrank.data.lists import EmbeddedLists
from pickrank.data.reservoir import Reservoir, SampleSize
from pickrank.data.splits import SPLITS, Splits
from pickrank.evaluation.gate import TEST_SAMPLE
from pickrank.training.calibrate import CONFORMAL_SAMPLE, TEMPERATURE_SAMPLE

_SAMPLE_SIZES = {
    "train": SampleSize(8_192, 100_000),
    "validation": SampleSize(4_096, 40_000),
    "temperature": TEMPERATURE_SAMPLE,
    "conformal": CONFORMAL_SAMPLE,
    "test": TEST_SAMPLE,
}
# What a candidate takes in memory beside its vector and its signals: its indices and its label.
_BYTES_PER_CANDIDATE = 24


def sample_sizes(info: DatasetInfo) -> dict[str, SampleSize]:
    """Returns the most that each split's sample holds."""
    sizes = dict(_SAMPLE_SIZES)
    # Lists of the whole catalogue are long, but they share their items, which take the memory.
    for split in ("train", "validation", "temperature") if info.has_whole_catalogue else ():
        sizes[split] = SampleSize(sizes[split].lists, 4 * sizes[split].candidates)
    return sizes


def sample_of_all(embedded: Dataset) -> EmbeddedLists:
    """Returns a sample of the lists that offer a choice. Which those are depends on no pick."""
    reservoir = Reservoir[EmbeddedLists](_SAMPLE_SIZES["train"])
    for lists in map(EmbeddedLists.of, embedded):
        reservoir.add(lists, np.flatnonzero(lists.offers_choice))
    return reservoir.lists


def subsets_and_samples(
    embedded: Dataset, splits: Splits, sizes: Mapping[str, SampleSize], signal_dim: int
) -> tuple[dict[str, Subset], dict[str, EmbeddedLists], str]:
    """Returns each split's subset, each split's sample, and the fingerprint of all the lists.

    `splits` has an entry for each list that offers a choice, in order. It takes one pass.
    """
    rows: dict[str, list[Indices]] = {split: [] for split in SPLITS}
    reservoirs = {split: Reservoir[EmbeddedLists](sizes[split]) for split in SPLITS}
    hashes, total_bytes, total_lists = [], 0, max(len(splits), 1)
    for lists in map(EmbeddedLists.of, embedded):
        usable = np.flatnonzero(lists.offers_choice)
        own_splits, splits = np.split(splits, [len(usable)])
        for index, split in enumerate(SPLITS):
            rows[split].append(usable[own_splits == index])
            reservoirs[split].add(lists, rows[split][-1])
        hashes.append(lists.hashes()[usable])
        vectors = len(lists) + len(lists.items)
        total_bytes += 4 * lists.dim * vectors + (_BYTES_PER_CANDIDATE + 4 * signal_dim) * len(
            lists.ids
        )
    subsets = {s: Subset(embedded.shards, rows[s], total_bytes / total_lists) for s in SPLITS}
    samples = {split: reservoir.lists for split, reservoir in reservoirs.items()}
    return subsets, samples, fingerprint(hashes)
