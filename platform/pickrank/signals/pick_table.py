"""`PickTable`: what is popular, what is picked again, and what is picked together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.data.arrays import Array
from pickrank.data.columns import Indices, Marks, Objects
from pickrank.data.hashing import Hashes
from pickrank.data.sparse import Matrix, Singles, Sparse, matrix_of, strongest
from pickrank.signals.known_items import found_among

# Three half-lives as shares of the log's span, and the longest that each may be, in days.
_HALF_LIVES = (1 / 100, 3), (1 / 25, 14), (1 / 4, 90)
# EASE is items × items, so it takes only the commonest.
_EASE_ITEMS, _EASE_RIDGE, _EASE_NEIGHBOURS = 3_000, 300.0, 200
# A pick is followed by the user's next so many. Each item keeps its strongest followers.
_WINDOW, _FOLLOWERS, _BACKWARDS = 12, 60, 0.5
_NEWEST_OF_USER = 1_000


@dataclass(frozen=True)
class Picks:
    """P picks, by the hashes of their users and of their items' ids. A time may be NaN."""

    users: Hashes
    items: Hashes
    times: NDArray[np.float64]
    # For a live pick: the hashes of the ids that it was picked from, if it was picked from a list.
    shown: Objects | None = None

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: Indices | Marks) -> "Picks":
        shown = None if self.shown is None else self.shown[rows]
        return Picks(self.users[rows], self.items[rows], self.times[rows], shown)

    @property
    def half_lives(self) -> tuple[float, ...]:
        """Those that suit a log of this length, in seconds."""
        dated = self.times[~np.isnan(self.times) & ~is_stray(self.times)]
        span = float(np.ptp(np.quantile(dated, [0.01, 1]))) if len(dated) else 0
        return tuple(min(max(share * span, 3_600), days * 86_400) for share, days in _HALF_LIVES)


class PickTable(BaseModel):
    """V items, sorted by the hashes of their ids.

    A user counts once for an item, at their newest pick of it, so no one can make it popular alone.
    """

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    identities: Array = Array(np.empty(0, np.int64))
    half_lives: tuple[float, ...] = ()
    # The time of the newest pick, in seconds since 1970.
    until: float = 0.0
    # (V, 5) its users under each half-life; all its users; and those who picked it again.
    counts: Array = Array(np.empty((0, 5), np.float32))
    # (V, V) each: EASE (Steck, 2019), and how often one item is picked soon after another.
    ease: Sparse = Sparse()
    followers: Sparse = Sparse()

    @classmethod
    def of(
        cls, picks: Picks, identities: Hashes, half_lives: tuple[float, ...], links: bool = True
    ) -> Self:
        """`identities` must have every pick's item. Without `links` it only counts."""
        picks = picks[np.lexsort((picks.items, picks.times, picks.users))]
        size = len(identities)
        until = float(np.nanmax(picks.times[~is_stray(picks.times)], initial=0))
        user_of, item_of = (
            np.unique(picks.users, return_inverse=True)[1],
            identities.searchsorted(picks.items),
        )
        _, from_end, times = np.unique(
            (user_of * size + item_of)[::-1], return_index=True, return_counts=True
        )
        newest = len(item_of) - 1 - from_end
        ages = np.nan_to_num(until - picks.times[newest]).clip(0)
        weights = [*(np.exp2(-ages / each) for each in half_lives), None, times > 1]
        counts = np.column_stack([np.bincount(item_of[newest], each, size) for each in weights])
        if not links:
            user_of, item_of = user_of[:0], item_of[:0]
        is_recent = (
            user_of.searchsorted(user_of, "right") - np.arange(len(user_of)) <= _NEWEST_OF_USER
        )
        user_of, item_of = user_of[is_recent], item_of[is_recent]
        return cls(
            identities=Array(identities.view(np.int64)),
            half_lives=half_lives,
            until=until,
            counts=Array(counts.astype(np.float32)),
            ease=Sparse.of(_ease(user_of, item_of, size)),
            followers=Sparse.of(_followers(user_of, item_of, size)),
        )

    def __len__(self) -> int:
        return len(self.identities)

    @property
    def hashes(self) -> Hashes:
        return self.identities.values.view(np.uint64)

    def rows(self, id_hashes: Hashes) -> Indices:
        return found_among(self.hashes, id_hashes)

    def including(self, other: "PickTable") -> "PickTable":
        """Adds other picks' counts. The links are those of the table that has more picks."""
        identities, until = np.union1d(self.hashes, other.hashes), max(self.until, other.until)
        counts = np.zeros((len(identities), 5), np.float32)
        for each in (self, other):
            decays = np.exp2((each.until - until) / np.array([*self.half_lives, np.inf, np.inf]))
            others = (other if each is self else self).counts.values.sum(axis=0)
            decays = refilled(decays, each.counts.values.sum(axis=0), others)
            counts[identities.searchsorted(each.hashes)] += each.counts.values * decays
        linked = max(
            self, other, key=lambda t: (bool(len(t.followers.values)), t.counts.values[:, 3].sum())
        )
        places = identities.searchsorted(linked.hashes)
        return PickTable(
            identities=Array(identities.view(np.int64)),
            half_lives=self.half_lives,
            until=until,
            counts=Array(counts),
            ease=linked.ease.moved(places, len(identities)),
            followers=linked.followers.moved(places, len(identities)),
        )

    @property
    def popularity(self) -> Singles:
        """(V,) what is popular now."""
        return np.asarray(self.counts.values[:, 1] + 1e-3 * self.counts.values[:, 2])

    @cached_property
    def columns(self) -> Singles:
        """(V + 1, 6) numbers that do not grow with the log. The last row is an unknown item's."""
        counts = np.vstack([self.counts.values, np.zeros(5, np.float32)])
        users, again, picked = counts[:, 3], counts[:, 4], max(int((counts[:, 3] > 0).sum()), 1)
        shares = np.log(0.05 + picked * counts[:, :4] / counts[:, :4].sum(axis=0).clip(1e-9))
        repeats = (again + 5 * again.sum() / max(users.sum(), 1)) / (users + 5)
        return np.column_stack([shares / 1.5, 5 * repeats, users == 0]).astype(np.float32)


def is_stray(times: NDArray[np.float64]) -> Marks:
    """Marks the few times that lie long after all the others, as a mistyped year does."""
    if not len(dated := times[~np.isnan(times)]):
        return np.zeros(len(times), bool)
    first, last = np.quantile(dated, [0.01, 0.99], method="lower")
    return np.asarray(times > last + max((last - first) / 4, 86_400))


def refilled(decays: Any, old: Any, new: Any) -> Any:
    """Slows the decay of old counts to what new ones replace.

    After a quiet spell, the first pick would otherwise be all that is popular.
    """
    return np.maximum(decays, 1 - new / np.maximum(old, 1e-9))


def _ease(user_of: Indices, item_of: Indices, size: int) -> Matrix:
    from scipy.linalg.lapack import spotrf, spotri

    picked = matrix_of(
        np.ones(len(item_of)), user_of, item_of, (int(user_of.max(initial=0)) + 1, size)
    )
    picked.data[:] = 1
    users = np.bincount(picked.indices, minlength=size)
    common = np.argsort(-users, kind="stable")[: min(_EASE_ITEMS, int((users > 1).sum()))]
    if len(common) < 2:
        return matrix_of(np.empty(0), item_of[:0], item_of[:0], (size, size))
    picked = picked[:, common]
    gram = (picked.T @ picked).toarray(order="F")
    gram[np.diag_indices_from(gram)] += _EASE_RIDGE
    # LAPACK fills only the upper triangle.
    weights = spotri(spotrf(gram, overwrite_a=True)[0], overwrite_c=True)[0]
    diagonal = weights.diagonal().copy()
    np.fill_diagonal(weights, 0)
    weights = np.ascontiguousarray((weights + weights.T) / -diagonal)
    count = min(_EASE_NEIGHBOURS, len(common))
    kept = np.argpartition(np.abs(weights), -count, axis=1)[:, -count:]
    values = np.take_along_axis(weights, kept, axis=1).ravel()
    return matrix_of(values, common.repeat(count), common[kept.ravel()], (size, size))


def _followers(user_of: Indices, item_of: Indices, size: int) -> Matrix:
    """Takes picks that are sorted by user and time. Its memory grows only with their number."""
    pairs = matrix_of(np.empty(0), item_of[:0], item_of[:0], (size, size))
    for gap in range(1, _WINDOW + 1):
        at = np.flatnonzero((user_of[gap:] == user_of[:-gap]) & (item_of[gap:] != item_of[:-gap]))
        pairs += matrix_of(
            np.full(len(at), gap**-0.5), item_of[at], item_of[at + gap], (size, size)
        )
    scale = (np.bincount(item_of, minlength=size) + 5.0) ** -0.5
    both = (pairs + _BACKWARDS * pairs.T).tocsr()
    both.data *= scale[both.indices] * scale.repeat(np.diff(both.indptr))
    return strongest(both, _FOLLOWERS)
