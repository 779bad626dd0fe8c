"""Each part of a run's lists: where they lie in the shards, and a sample that fits in memory."""

from collections.abc import Mapping

from pickrank.data.columns import Marks
from pickrank.data.dataset import DatasetInfo, Subset
from pickrank.data.hashing import Hashes, fingerprint
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.data.mapping import map_shards
from pickrank.data.outline import Outline
from pickrank.data.reservoir import SampleSize
from pickrank.evaluation.gate import TEST_SAMPLE

SAMPLE_OF_ALL = SampleSize(8_192, 100_000)
_SAMPLE_SIZES = {
    "train": SampleSize(8_192, 100_000),
    "held_out": SampleSize(4_096, 50_000),
    "heads": SampleSize(8_192, 100_000),
    "out_of_fold": SampleSize(15_000, 200_000),
    "test": TEST_SAMPLE,
}
# Some parts are at most so many lists of another. More would not change when a stage stops, or what
# the small adapters learn.
_BOUNDED = {
    "watched": ("watched", 15_000),
    "adapters": ("train", 30_000),
    "adapters_watched": ("validation", 5_000),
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


def subsets_and_samples(
    embedded: Outline, parts: Mapping[str, Marks], sizes: Mapping[str, SampleSize], signal_dim: int
) -> tuple[dict[str, Subset], dict[str, EmbeddedLists], str]:
    """Returns each part's subset, a sample of each that has a size, and the lists' fingerprint."""
    hashes, vector_bytes = zip(*map_shards(_hashes_and_bytes, embedded.shards), strict=True)
    per_list = sum(vector_bytes) / len(embedded.lengths)
    per_list += (_BYTES_PER_CANDIDATE + 4 * signal_dim) * embedded.lengths.mean()
    used = dict(parts) | {
        part: embedded.drawn(parts[source], SampleSize(most, 2**62))
        for part, (source, most) in _BOUNDED.items()
    }
    subsets = {
        part: Subset(embedded.shards, embedded.rows_of(marks), per_list)
        for part, marks in used.items()
    }
    drawn = embedded.lists({p: embedded.drawn(parts[p], size) for p, size in sizes.items()})
    return subsets, {p: EmbeddedLists.of(each) for p, each in drawn.items()}, fingerprint(hashes)


def _hashes_and_bytes(lists: Lists) -> tuple[Hashes, int]:
    return lists.hashes()[lists.offers_choice], 4 * lists.dim * (len(lists) + len(lists.items))
