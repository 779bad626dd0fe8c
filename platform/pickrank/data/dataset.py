"""Data of any size: shards that are loaded one at a time, and what is known of the whole."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict

from pickrank.data.catalogue import Catalogue
from pickrank.data.contents import Hashes, is_none
from pickrank.data.lists import Lists
from pickrank.encoders.pretrained import EncoderPin
from pickrank.errors import InputError

# Loads a shard. It can be pickled, and so called on another machine.
Shard = Callable[[], Lists]


class Facts(BaseModel):
    model_config = ConfigDict(frozen=True)

    lists: int = 0
    candidates: int = 0
    without_base_score: int = 0
    dim: int = 0
    has_images: bool = False
    is_embedded: bool = True
    encoder: EncoderPin | None = None

    def including(self, lists: Lists) -> "Facts":
        if self.dim and lists.dim and self.dim != lists.dim:
            raise InputError(
                f"{lists.places[0]}: from here on vectors have {lists.dim} numbers, not "
                f"{self.dim}; use one encoder for all"
            )
        sides = lists.queries, lists.items
        # Vectors from two encoders cannot be used together, so some must be made again.
        is_mixed = len({self.encoder, lists.encoder} - {None}) > 1
        is_embedded = not is_mixed and all(side.embedded.all() for side in sides)
        return Facts(
            lists=self.lists + len(lists),
            candidates=self.candidates + len(lists.ids),
            without_base_score=self.without_base_score + int(np.isnan(lists.base_scores).sum()),
            dim=self.dim or lists.dim,
            has_images=self.has_images or not all(is_none(side.images).all() for side in sides),
            is_embedded=self.is_embedded and is_embedded,
            encoder=self.encoder or lists.encoder,
        )


@dataclass(frozen=True)
class Corpus:
    shards: Sequence[Shard]
    facts: Facts
    catalogue: Catalogue | None = None

    def __iter__(self) -> Iterator[Lists]:
        return (load() for load in self.shards)


def fingerprint(list_hashes: Iterable[Hashes]) -> str:
    """Of a set of lists, whatever their order or format."""
    return hashlib.sha256(np.sort(np.concatenate(list(list_hashes))).tobytes()).hexdigest()
