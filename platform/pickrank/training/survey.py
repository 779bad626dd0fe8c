"""One pass over the data, for all that training needs to know and never the whole of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from pickrank.data.contents import Indices
from pickrank.data.dataset import fingerprint
from pickrank.data.lists import Lists, Sample
from pickrank.data.splits import SPLITS, Splits
from pickrank.evaluation.gate import TEST_SAMPLE
from pickrank.training.calibrate import CONFORMAL_SAMPLE, TEMPERATURE_SAMPLE

# The most lists and candidates in each split's sample.
_SAMPLES = {
    "train": (8_192, 100_000),
    "validation": (4_096, 40_000),
    "temperature": TEMPERATURE_SAMPLE,
    "conformal": CONFORMAL_SAMPLE,
    "test": TEST_SAMPLE,
}


@dataclass(frozen=True)
class Survey:
    # For each split: the rows of each shard that are in it, and a sample of those lists.
    rows: dict[str, list[Indices]]
    samples: dict[str, Lists]
    fingerprint: str
    bytes_per_list: float

    @classmethod
    def of(cls, shards: Iterable[Lists], splits: Splits) -> Self:
        """`splits` has an entry for each list that offers a choice, in order."""
        rows: dict[str, list[Indices]] = {split: [] for split in SPLITS}
        samples = {split: Sample(*_SAMPLES[split]) for split in SPLITS}
        hashes, size = [], 0
        for lists in shards:
            usable = np.flatnonzero(lists.offers_choice)
            own, splits = np.split(splits, [len(usable)])
            for index, split in enumerate(SPLITS):
                rows[split].append(usable[own == index])
                samples[split].add(lists, rows[split][-1])
            hashes.append(lists.hashes()[usable])
            size += lists.queries.vectors.nbytes + lists.items.vectors.nbytes + 24 * len(lists.ids)
        return cls(
            rows,
            {split: sample.lists for split, sample in samples.items()},
            fingerprint(hashes),
            size / max(sum(map(len, hashes)), 1),
        )

    @property
    def sizes(self) -> dict[str, int]:
        return {split: sum(map(len, rows)) for split, rows in self.rows.items()}
