"""The base ranker: the order that is already in place, which the head learns to correct."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from pickrank.data.columns import Column
from pickrank.data.contents import Contents
from pickrank.data.dataset import DatasetInfo
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.encoders.embedder import Embedder, as_matrix
from pickrank.encoders.pins import ModelPin
from pickrank.encoders.pretrained import ScorePairs
from pickrank.errors import InputError, suggest
from pickrank.nn.packed import list_log_softmax, list_max
from pickrank.signals.signal import Signal
from pickrank.system.progress import log, warn_of_bound

COSINE_SCALE = 1 / 0.05
# Logit gaps grow only logarithmically past this, so that one wild score keeps its rank but no more.
_LINEAR_RANGE = 30.0


class BaseRanker(Signal):
    """The first signal: which scores are the base, and the factor that turns them into logits.

    Its logits are not an input of the head's MLP. The head adds to them, and DPO takes them as
    its reference.
    """

    name: ClassVar[str] = "base"

    kind: Literal["cosine", "base_score", "cross_encoder", "none"] = "cosine"
    cross_encoder: ModelPin | None = None
    scale: float = Field(COSINE_SCALE, gt=0, allow_inf_nan=False)
    # The median score in training.
    centre: float = 0.0

    @classmethod
    def choose(cls, name: str, info: DatasetInfo) -> Self:
        """Returns the base that a recipe names. "auto" is `base_score` if none lacks one."""
        if name == "auto":
            missing = info.without_base_score
            name = "cosine" if missing else "base_score"
            if 0 < missing < info.candidates:
                log.warning(f"{missing:,} candidates have no base_score, so the base is cosine")
        if name in ("cosine", "base_score"):
            return cls(kind="cosine" if name == "cosine" else "base_score")
        if "/" not in name and not Path(name).is_dir():
            cure = suggest(name, ["auto", "cosine", "base_score"])
            raise InputError(f"unknown base {name!r}; {cure} (or a cross-encoder, as owner/name)")
        return cls(kind="cross_encoder", cross_encoder=ModelPin.resolve(name))

    def __str__(self) -> str:
        return (
            f"the base ranker {self.cross_encoder.name}"
            if self.cross_encoder
            else "the base ranker"
        )

    @property
    def source(self) -> str:
        """Where the scores come from, as a recipe names it."""
        return self.cross_encoder.name if self.cross_encoder else self.kind

    @property
    def needs(self) -> tuple[Column[Any], ...]:
        if self.kind in ("cosine", "none"):
            return ()
        return (Contents.texts,) if self.cross_encoder else (Lists.base_scores,)

    @property
    def cosine_slope(self) -> float:
        return self.scale if self.kind == "cosine" else 0.0

    def with_scores(self, lists: EmbeddedLists, embedder: Embedder) -> EmbeddedLists:
        """Checks that the lists have what it needs, and runs the cross-encoder if there is one."""
        self.check(lists)
        if not self.cross_encoder or not len(lists):
            return lists
        pairs = lists.text_pairs()
        logits = as_matrix(embedder.compute(ScorePairs(self.cross_encoder), pairs), len(pairs))
        return lists.with_columns(pair_scores=logits[:, 0].astype(np.float64))

    def compute(self, lists: EmbeddedLists, earlier: Mapping[str, Tensor]) -> Tensor:
        """Returns (C,) logits that are in the same order as the base's scores."""
        if self.kind == "none":
            return torch.zeros(len(lists.ids))
        if self.kind == "cosine":
            return lists.cosines * self.scale
        return _compress(self._half_gaps(lists), 2 * self.scale)

    def levels(self, lists: Lists) -> Tensor | None:
        """Returns (C,) logits around the centre, if those of `compute` depend on the list."""
        if self.kind in ("cosine", "none"):
            return None
        return _compress(self._halves(lists) - self.centre / 2, 2 * self.scale).float()

    def fit(self, train: EmbeddedLists) -> Self:
        """Returns it with the scale under which the base gives the picks the highest likelihood.

        The scale stays above zero, so that even a poor base keeps its order.
        """
        if self.kind == "cosine":
            return self if has_cosines(train) else self.model_copy(update={"kind": "none"})
        gaps, list_of = self._half_gaps(train), torch.from_numpy(train.list_of)
        centre = 2 * float(self._halves(train).median())
        if not gaps.any():
            return self.model_copy(update={"scale": 1.0, "centre": centre})
        labels = torch.from_numpy(train.labels).double()

        def log_likelihood(scale: float) -> float:
            logits = _compress(gaps, scale)
            return float(labels @ list_log_softmax(logits, list_of, len(train)))

        typical_gap = max(float(gaps[gaps != 0].abs().median()), 1e-300)
        scales: NDArray[np.float64] = np.geomspace(0.1, 30, 41) / typical_gap
        best = max(scales, key=log_likelihood)
        if self.kind == "base_score" and reversed_lists(train).any():
            log.warning("base_score seems reversed: higher must be better, so negate a distance")
        if best == scales[0]:
            warn_of_bound(f"the scale of {self.source}", "it says next to nothing about the picks")
        elif best == scales[-1]:
            warn_of_bound(f"the scale of {self.source}", "it foretells the picks suspiciously well")
        return self.model_copy(update={"scale": float(best) / 2, "centre": centre})

    def _half_gaps(self, lists: Lists) -> Tensor:
        """Returns (C,) half of each score's gap to its list's best. A whole one could overflow."""
        halves, list_of = self._halves(lists), torch.from_numpy(lists.list_of)
        return halves - list_max(halves, list_of, len(lists))[list_of]

    def _halves(self, lists: Lists) -> Tensor:
        return torch.from_numpy(lists.pair_scores if self.cross_encoder else lists.base_scores) / 2


def has_cosines(lists: Lists) -> bool:
    """Whether both sides have some content. The cosine of features alone means nothing."""
    return not (lists.queries.is_empty.all() or lists.items.is_empty.all())


def reversed_lists(lists: Lists) -> NDArray[np.bool_]:
    """Marks the lists, (L,), whose picks have lower base scores than their other candidates.

    It marks none unless those clearly outnumber the opposite ones, as they do if the scores are
    distances.
    """
    # Ranks, so that no wild score decides. Equal scores share one.
    ranks = np.unique(lists.base_scores, return_inverse=True)[1].astype(float)
    ranks[np.isnan(lists.base_scores)] = np.nan
    mean_ranks = np.add.reduceat(ranks, lists.starts) / lists.lengths
    covariances = np.add.reduceat((ranks - mean_ranks[lists.list_of]) * lists.picked, lists.starts)
    backwards, forwards = (covariances < -1e-6).sum(), (covariances > 1e-6).sum()
    # A one-sided sign test at 5%, and a margin so that a huge, useless base is not called reversed.
    is_reversed = backwards - forwards > 1.64 * (backwards + forwards) ** 0.5
    return np.asarray((covariances < -1e-6) & is_reversed & (backwards > 1.2 * forwards))


def _compress(gaps: Tensor, scale: float) -> Tensor:
    """Scales gaps into logits, linearly near 0 and logarithmically far from it."""
    return _LINEAR_RANGE * (gaps * (scale / _LINEAR_RANGE)).clamp(-1e300, 1e300).asinh()
