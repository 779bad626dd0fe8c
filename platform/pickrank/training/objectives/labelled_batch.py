"""`LabelledBatch`: the lists that the heads train on, with a sample of each long one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pickrank.data.hashing import mix
from pickrank.data.lists import EmbeddedLists
from pickrank.model.manifest import Manifest
from pickrank.nn.batch import Batch
from pickrank.nn.frozen_heads import Singles
from pickrank.nn.pairs import positions
from pickrank.signals.featurise import featurise


@dataclass(frozen=True)
class LabelledBatch:
    """A batch with what its loss needs.

    Attributes:
        labels: (C,).
        biases: (L,) each list's position bias.
        numbers: (L,), which choose the dropout and the negatives.
        offsets: (C,) log-odds that the scores need not explain, or None if all are 0.
        chances: (C,) each candidate's chance of being in a step, or None if all are 1.
    """

    batch: Batch
    labels: Tensor
    biases: Tensor
    numbers: Tensor
    offsets: Tensor | None
    chances: Tensor | None = None

    @classmethod
    def of(cls, manifest: Manifest, start: Tensor, lists: EmbeddedLists, numbers: Tensor) -> Self:
        """`start` has the (1 + F,) linear weights that training starts from."""
        lists = lists.offered()
        batch, recipe = featurise(lists, manifest.base, manifest.signals), manifest.recipe
        biases, offsets = torch.from_numpy(manifest.position_bias.of_each(lists)), None
        if manifest.position_bias.largest > 0:
            # Position k is looked at with the chance k^−bias.
            offsets = -biases[batch.list_of].float() * positions(batch.list_of, len(batch)).log()
        chances = None
        is_softmax = recipe.loss in ("listwise", "softmax") and recipe.pairs == "unpicked"
        if recipe.negatives and is_softmax and len(lists):
            # The network is left out, as a poor choice of the hardest only adds noise.
            scores = (start[0] * batch.base_logits + batch.signals @ start[1:]).numpy()
            chances = _sampling_chances(lists, scores, recipe.negatives)
        return cls(batch, torch.from_numpy(lists.labels), biases, numbers, offsets, chances)

    def micro_batches(self, rows: Tensor | None, candidates: int) -> Iterator["LabelledBatch"]:
        for some in self.batch.micro_batches(rows, candidates):
            yield self._selected(self.batch.take(some), some, self.batch.members(some))

    def sampled(self, rows: Tensor, step: int, candidates: int) -> Iterator["LabelledBatch"]:
        """Gives those lists in micro-batches, with this step's sample of a long list."""
        if self.chances is None or not len(rows):
            return self.micro_batches(rows, candidates)
        members = self.batch.members(rows)
        list_of, chances = self.batch.list_of[members], self.chances[members]
        names = (self.numbers[list_of] << 20) + members - self.batch.starts[list_of]
        is_drawn = (
            torch.from_numpy(mix(names.numpy(), np.full(len(names), step)) / 2**64) <= chances
        )
        drawn = self._selected(self.batch.with_only(members[is_drawn]), rows, members[is_drawn])
        # A candidate that is drawn by chance stands for those that were not.
        offsets = -chances[is_drawn].log() + (0 if drawn.offsets is None else drawn.offsets)
        return replace(drawn, offsets=offsets).micro_batches(None, candidates)

    def _selected(self, batch: Batch, rows: Tensor, members: Tensor) -> "LabelledBatch":
        offsets = None if self.offsets is None else self.offsets[members]
        return LabelledBatch(
            batch, self.labels[members], self.biases[rows], self.numbers[rows], offsets
        )


def _sampling_chances(lists: EmbeddedLists, scores: Singles, negatives: int) -> Tensor | None:
    """Returns (C,) chances under which a long list brings about so many unpicked candidates.

    Half are those that score highest at the start, which hold most of the softmax. The rest are
    drawn anew in each step. This is the sampled softmax of Bengio and Senécal (2008), "Adaptive
    Importance Sampling to Accelerate Training of a Neural Probabilistic Language Model".
    """
    places, hardest = lists.places_among_lowest(scores), negatives // 2 or 1
    counts = np.bincount(lists.list_of, places >= 0)[lists.list_of]
    if counts.max() <= 2 * negatives:
        return None
    is_by_chance = (places >= hardest) & (counts > 2 * negatives)
    chances = np.where(is_by_chance, hardest / np.maximum(counts - hardest, 1), 1)
    return torch.from_numpy(chances.astype(np.float32))
