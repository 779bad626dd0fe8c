"""Each part of a run's lists: where they lie in the shards, and a sample that fits in memory."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from pickrank.data.columns import Indices
from pickrank.data.dataset import Dataset, DatasetInfo, Subset
from pickrank.data.hashing import fingerprint
from pickrank.data.lists import EmbeddedLists
from pickrank.data.reservoir import Reservoir, SampleSize
from pickrank.evaluation.gate import TEST_SAMPLE

_SAMPLE_SIZES = {
    "train": SampleSize(8_192, 100_000),
    "held_out": SampleSize(4_096, 50_000),
    "heads": SampleSize(8_192, 100_000),
    "out_of_fold": SampleSize(15_000, 200_000),
    "test": TEST_SAMPLE,
}
# What a candidate takes in memory beside its vector and its signals: its indices and its label.
_BYTES_PER_CANDIDATE = 24


def sample_sizes(info: DatasetInfo) -> dict[str, SampleSize]:
    """Returns the most that each part's sample holds."""
    sizes = dict(_SAMPLE_SIZES)
    # Lists of the whole catalogue are long, but they share their items, which take the memory.
    for part in sizes.keys() - {"test"} if info.has_whole_catalogue else ():
        sizes[part] = SampleSize(sizes[part].lists, 4 * sizes[part].candidates)
    return sizes


def sample_of_all(embedded: Dataset) -> EmbeddedLists:
    """Returns a sample of the lists that offer a choice. Which those are depends on no pick."""
    reservoir = Reservoir[EmbeddedLists](_SAMPLE_SIZES["train"])
    for lists in map(EmbeddedLists.of, embedded):
        reservoir.add(lists, np.flatnonzero(lists.offers_choice))
    return reservoir.lists


def subsets_and_samples(
    embedded: Dataset,
    parts: Mapping[str, NDArray[np.bool_]],
    sizes: Mapping[str, SampleSize],
    signal_dim: int,
) -> tuple[dict[str, Subset], dict[str, EmbeddedLists], str]:
    """Returns each part's subset, a sample of each that has a size, and the lists' fingerprint.

    A part marks some of the lists that offer a choice, in order. It takes one pass.
    """
    rows: dict[str, list[Indices]] = {part: [] for part in parts}
    reservoirs = {part: Reservoir[EmbeddedLists](size) for part, size in sizes.items()}
    hashes, total_bytes, start = [], 0, 0
    for lists in map(EmbeddedLists.of, embedded):
        usable = np.flatnonzero(lists.offers_choice)
        own, start = slice(start, start + len(usable)), start + len(usable)
        for part, is_in in parts.items():
            rows[part].append(usable[is_in[own]])
        for part, reservoir in reservoirs.items():
            reservoir.add(lists, rows[part][-1])
        hashes.append(lists.hashes()[usable])
        total_bytes += 4 * lists.dim * (len(lists) + len(lists.items))
        total_bytes += (_BYTES_PER_CANDIDATE + 4 * signal_dim) * len(lists.ids)
    subsets = {part: Subset(embedded.shards, rows[part], total_bytes / start) for part in parts}
    samples = {part: reservoir.lists for part, reservoir in reservoirs.items()}
    return subsets, samples, fingerprint(hashes)
