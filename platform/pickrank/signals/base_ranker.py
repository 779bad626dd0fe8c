"""The base ranker: the order that is already in place, which the head learns to correct."""

from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from pickrank.data.dataset import Facts
from pickrank.data.embedding import Embedder
from pickrank.data.lists import Lists
from pickrank.encoders.pretrained import ModelPin
from pickrank.errors import InputError, suggest
from pickrank.nn.packed import list_log_softmax, list_max
from pickrank.system.progress import log, warn_of_bound

COSINE_SCALE = 1 / 0.05
# Logit gaps grow only logarithmically past this, so that one wild score keeps its rank but no more.
_LINEAR_RANGE = 30.0


class BaseRanker(BaseModel):
    """Which scores are the base, and the factor that turns them into logits."""

    model_config = ConfigDict(frozen=True)

    kind: Literal["cosine", "base_score", "cross_encoder"] = "cosine"
    cross_encoder: ModelPin | None = None
    scale: float = Field(COSINE_SCALE, gt=0, allow_inf_nan=False)

    @classmethod
    def choose(cls, name: str, facts: Facts) -> Self:
        if name == "auto":
            missing = facts.without_base_score
            name = "cosine" if missing else "base_score"
            if 0 < missing < facts.candidates:
                log.warning(f"{missing:,} candidates have no base_score, so the base is cosine")
        if name in ("cosine", "base_score"):
            return cls(kind="cosine" if name == "cosine" else "base_score")
        if "/" not in name and not Path(name).is_dir():
            cure = suggest(name, ["auto", "cosine", "base_score"])
            raise InputError(f"unknown base {name!r}; {cure} (or a cross-encoder, as owner/name)")
        return cls(kind="cross_encoder", cross_encoder=ModelPin.resolve(name))

    @property
    def name(self) -> str:
        return self.cross_encoder.name if self.cross_encoder else self.kind

    @property
    def cosine_weight(self) -> float:
        """How much the logit moves with the similarity. Other bases cannot be resampled."""
        return self.scale if self.kind == "cosine" else 0.0

    def scored(self, lists: Lists, embedder: Embedder) -> Lists:
        """The lists with this base's input."""
        if self.cross_encoder:
            return replace(lists, pair_scores=embedder.pair_scores(lists, self.cross_encoder))
        if self.kind == "base_score":
            why = "has no `base_score`, which is this model's base ranker; add it"
            lists.refuse(np.zeros(len(lists), bool), np.isnan(lists.base_scores), why)
        return lists

    def logits(self, lists: Lists, sims: Tensor) -> Tensor:
        """sims: (C,). Returns (C,) logits in the order of the base's scores."""
        if self.kind == "cosine":
            return sims * self.scale
        return _compress(self._half_gaps(lists), 2 * self.scale).float()

    def fitted(self, train: Lists) -> Self:
        """With the scale under which the base gives the picks the highest likelihood.

        The scale stays above zero, so that even a poor base keeps its order.
        """
        if self.kind == "cosine":
            return self
        gaps, list_of = self._half_gaps(train), torch.from_numpy(train.list_of)
        if not gaps.any():
            return self.model_copy(update={"scale": 1.0})
        labels = torch.from_numpy(train.labels).double()

        def log_likelihood(scale: float) -> float:
            return float(labels @ list_log_softmax(_compress(gaps, scale), list_of, len(train)))

        typical_gap = max(float(gaps[gaps != 0].abs().median()), 1e-300)
        scales: NDArray[np.float64] = np.geomspace(0.1, 30, 41) / typical_gap
        best = max(scales, key=log_likelihood)
        if best == scales[0]:
            warn_of_bound(f"the scale of {self.name}", "it says next to nothing about the picks")
        elif best == scales[-1]:
            warn_of_bound(f"the scale of {self.name}", "it foretells the picks suspiciously well")
        return self.model_copy(update={"scale": float(best) / 2})

    def _half_gaps(self, lists: Lists) -> Tensor:
        """(C,) half of each score's distance below its list's best: a whole one could overflow."""
        scores = lists.pair_scores if self.cross_encoder else lists.base_scores
        halves, list_of = torch.from_numpy(scores) / 2, torch.from_numpy(lists.list_of)
        return halves - list_max(halves, list_of, len(lists))[list_of]


def _compress(gaps: Tensor, scale: float) -> Tensor:
    return _LINEAR_RANGE * (gaps * (scale / _LINEAR_RANGE)).clamp_min(-1e300).asinh()
