"""One pass over the data, for all that training needs to know and never the whole of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from pickrank.calibrate import CONFORMAL_SAMPLE, TEMPERATURE_SAMPLE
from pickrank.data.corpus import fingerprint
from pickrank.data.lists import Lists, Sample
from pickrank.data.splits import Splits, Splitter

# The most lists and candidates in each split's sample.
_SAMPLES = {
    "train": (8_192, 100_000),
    "validation": (4_096, 40_000),
    "temperature": TEMPERATURE_SAMPLE,
    "conformal": CONFORMAL_SAMPLE,
    "test": (5_000, 100_000),
}


@dataclass(frozen=True)
class Survey:
    # For each split: how many lists each shard has in it, and a sample of them.
    counts: dict[str, list[int]]
    samples: dict[str, Lists]
    fingerprint: str
    bytes_per_list: float
    fitted_until: float | None

    @classmethod
    def of(cls, shards: Iterable[Lists], splitter: Splitter) -> Self:
        counts: dict[str, list[int]] = {split: [] for split in Splits._fields}
        samples = {split: Sample(*_SAMPLES[split]) for split in Splits._fields}
        hashes, size, newest = [], 0, -np.inf
        for lists in shards:
            for split, rows in splitter(lists)._asdict().items():
                counts[split].append(len(rows))
                samples[split].add(lists, rows)
                if split != "test":
                    newest = np.fmax.reduce(lists.timestamps[rows], initial=newest)
            hashes.append(lists.hashes()[lists.offers_choice])
            size += lists.queries.vectors.nbytes + lists.items.vectors.nbytes + 24 * len(lists.ids)
        return cls(
            counts,
            {split: sample.lists for split, sample in samples.items()},
            fingerprint(hashes),
            size / max(sum(map(len, hashes)), 1),
            float(newest) if np.isfinite(newest) else None,
        )

    @property
    def sizes(self) -> dict[str, int]:
        return {split: sum(counts) for split, counts in self.counts.items()}
