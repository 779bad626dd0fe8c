"""The history signal's arithmetic: many lists' candidates against their picks, in blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.columns import Indices, Marks, members_of
from pickrank.data.hashing import Hashes
from pickrank.system.cached import cached_property
from pickrank.system.pacing import paced

Singles = NDArray[np.float32]

OWN_WIDTH = 11
# A token is a feature's index, times this, plus a hash of its value.
TOKENS_PER_FEATURE = 2**24
# The pairs of a candidate and a pick in one block, whose arrays then stay in the CPU's cache.
_BLOCK_PAIRS = 2**16
# How fast a pick fades, with each later pick, in the sums of the same item and in that of cosines.
_DECAYS = np.array([1, 0.97, 0.8, 0.9], np.float32)


@dataclass(frozen=True)
class Runs:
    """R runs of numbers, packed end to end."""

    values: NDArray[Any]
    lengths: Indices

    @cached_property
    def starts(self) -> Indices:
        return np.asarray(self.lengths.cumsum() - self.lengths)

    @property
    def run_of(self) -> Indices:
        return np.arange(len(self.lengths)).repeat(self.lengths)

    def __getitem__(self, rows: Indices) -> "Runs":
        lengths = self.lengths[rows]
        return Runs(self.values[members_of(self.starts[rows], lengths)], lengths)

    def where(self, is_kept: Marks) -> "Runs":
        """Returns the same runs with only the marked numbers."""
        if is_kept.all():
            return self
        lengths = np.bincount(self.run_of[is_kept], minlength=len(self.lengths))
        return Runs(self.values[is_kept], lengths)

    def padded(self) -> tuple[NDArray[Any], Marks]:
        """Returns the runs as rows that end together, and which cells are theirs."""
        is_own = np.arange(self.lengths.max())[::-1] < self.lengths[:, None]
        cells = np.zeros(is_own.shape, self.values.dtype)
        cells[is_own] = self.values
        return cells, is_own


@dataclass(frozen=True)
class Described:
    """Some items by their identities, their short unit vectors and their features' tokens."""

    identities: Hashes
    vectors: NDArray[Any]
    tokens: Runs

    @classmethod
    def joined(cls, parts: Sequence["Described"]) -> Self:
        tokens = [part.tokens for part in parts]
        return cls(
            np.concatenate([part.identities for part in parts]),
            np.concatenate([part.vectors for part in parts]),
            Runs(*map(np.concatenate, zip(*((t.values, t.lengths) for t in tokens), strict=True))),
        )

    def __len__(self) -> int:
        return len(self.identities)

    def __getitem__(self, rows: Indices) -> "Described":
        vectors = self.vectors[rows].astype(np.float32, copy=False)
        return Described(self.identities[rows], vectors, self.tokens[rows])


def likeness(
    shown: Described, candidates: Runs, picks: Described, histories: Runs, features: int
) -> Singles:
    """Returns `OWN_WIDTH + features` columns for each entry of `candidates`.

    Each list has a run of rows of `shown`, and a run of rows of `picks`, oldest first.
    """
    values = np.zeros((len(candidates.values), OWN_WIDTH + features), np.float32)
    for rows in paced(_blocks(candidates.lengths, histories.lengths)):
        own, earlier = candidates[rows], histories[rows]
        members = members_of(candidates.starts[rows], own.lengths)
        values[members, :OWN_WIDTH] = _by_item_and_vector(shown, own, picks, earlier)
        if features:
            values[members, OWN_WIDTH:] = _by_field(shown, own, picks, earlier, features)
    return values


def _blocks(lengths: Indices, counts: Indices) -> Iterator[Indices]:
    """Gives the lists that have picks, so that those of a block need little padding."""
    rows = np.flatnonzero(counts)
    classes = (64 * np.log2(lengths[rows]).astype(int)) + (2 * np.log2(counts[rows])).astype(int)
    for each in np.unique(classes).tolist():
        alike = rows[classes == each]
        step = max(1, _BLOCK_PAIRS // int(lengths[alike].max() * counts[alike].max()))
        yield from (alike[start : start + step] for start in range(0, len(alike), step))


def _by_item_and_vector(shown: Described, own: Runs, picks: Described, earlier: Runs) -> Singles:
    """Returns 11 columns. Time is counted in picks, as a request's history has no times."""
    (members, is_member), (entries, is_entry) = own.padded(), earlier.padded()
    weights = _DECAYS ** np.arange(entries.shape[1], dtype=np.float32)[::-1, None]
    is_same = shown.identities[members][..., None] == picks.identities[entries][:, None]
    is_same &= is_entry[:, None]
    theirs = picks.vectors[entries] * is_entry[..., None]
    cosines = shown.vectors[members] @ theirs.transpose(0, 2, 1)
    # How far each pick is a rival of the candidate: milk for milk, and not for bread.
    is_rival = np.square(np.maximum(cosines, 0))
    is_rival[is_same] = 1
    rivals = is_rival.sum(axis=2)
    # Few candidates were picked before, so only those are followed through the history.
    is_repeat, since_rivals = is_same.any(axis=2), np.zeros(rivals.shape, np.float32)
    same, rivalry = is_same[is_repeat].astype(np.float32), is_rival[is_repeat]
    later = rivalry[:, ::-1].cumsum(axis=1)[:, ::-1] - rivalry
    since_rivals[is_repeat] = np.vecdot(same, np.exp2(-later))
    sums = np.zeros((*rivals.shape, 3), np.float32)
    sums[is_repeat] = same @ weights[:, :3]
    times, counts = sums[..., 0], earlier.lengths[:, None]
    summed = cosines @ weights[:, [0, 3]]
    columns = [
        np.broadcast_to(np.log1p(counts) / 2, times.shape),
        is_repeat,
        np.log1p(times),
        np.log1p(sums[..., 1]),
        2 * sums[..., 2],
        2 * since_rivals,
        3 * times / (1 + rivals),
        np.log1p(rivals),
        4 * summed[..., 0] / (counts + 1),
        4 * summed[..., 1] / (is_entry @ weights[:, 3:] + 1),
        2 * cosines.max(axis=2, where=is_entry[:, None], initial=-1),
    ]
    return np.stack(columns, axis=2, dtype=np.float32)[is_member]


def _by_field(
    shown: Described, own: Runs, picks: Described, earlier: Runs, features: int
) -> NDArray[np.float64]:
    """Returns a column for each feature: how many picks share a candidate's values."""
    ours, theirs = shown.tokens[own.values], picks.tokens[earlier.values]
    candidate_of, list_of = ours.run_of, own.run_of
    picked = np.sort(earlier.run_of.repeat(theirs.lengths) << 32 | theirs.values)
    sought = list_of[candidate_of] << 32 | ours.values
    matches = picked.searchsorted(sought, side="right") - picked.searchsorted(sought)
    cells, size = (
        candidate_of * features + ours.values // TOKENS_PER_FEATURE,
        len(list_of) * features,
    )
    # An item with many tags would match more by chance alone.
    shares = np.bincount(cells, matches, size) / np.sqrt(np.bincount(cells, minlength=size).clip(1))
    lengths = earlier.lengths[list_of, None] + 1
    return np.asarray(np.log1p(8 * shares.reshape(-1, features) / lengths))
