"""A data set of any size: shards that are loaded one at a time, and what is known of the whole."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from pydantic import BaseModel, ConfigDict

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Indices, is_none
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.encoders.pins import EncoderPin
from pickrank.errors import InputError

# Loads one shard's lists. It can be pickled, and so called on another machine.
Shard = Callable[[], Lists]


class DatasetInfo(BaseModel):
    """What is known of a data set without loading it."""

    model_config = ConfigDict(frozen=True)

    lists: int = 0
    candidates: int = 0
    without_base_score: int = 0
    dim: int = 0
    has_images: bool = False
    has_whole_catalogue: bool = False
    needs_encoder: bool = False
    is_embedded: bool = True
    encoder: EncoderPin | None = None

    def including(self, lists: Lists) -> "DatasetInfo":
        """Returns what is known once another shard is added."""
        sides = lists.queries, lists.items
        own = DatasetInfo(
            lists=len(lists),
            candidates=len(lists.ids),
            without_base_score=int(np.isnan(lists.base_scores).sum()),
            dim=lists.dim,
            has_images=not all(is_none(side.images).all() for side in sides),
            has_whole_catalogue=bool(lists.is_whole_catalogue.any()),
            needs_encoder=any(side.needs_encoder for side in sides),
            is_embedded=all(side.is_embedded and not side.has_parts for side in sides),
            encoder=lists.encoder,
        )
        return self.joined(own, lists.places[0] if lists else "")

    def joined(self, later: "DatasetInfo", place: str) -> "DatasetInfo":
        """Adds what is known of the lists from `place` on."""
        if self.dim and later.dim and self.dim != later.dim:
            raise InputError(
                f"{place}: from here on vectors have {later.dim} numbers, not {self.dim}; use one "
                "encoder for all"
            )
        # Vectors from two encoders cannot be used together, so some must be made again.
        is_mixed = len({self.encoder, later.encoder} - {None}) > 1
        return DatasetInfo(
            lists=self.lists + later.lists,
            candidates=self.candidates + later.candidates,
            without_base_score=self.without_base_score + later.without_base_score,
            dim=self.dim or later.dim,
            has_images=self.has_images or later.has_images,
            has_whole_catalogue=self.has_whole_catalogue or later.has_whole_catalogue,
            needs_encoder=self.needs_encoder or later.needs_encoder or is_mixed,
            is_embedded=self.is_embedded and later.is_embedded and not is_mixed,
            encoder=self.encoder or later.encoder,
        )


class Source(ABC):
    """Lists that pickrank stored itself, to which the flags for users' files do not apply."""

    @abstractmethod
    def __iter__(self) -> Iterator[Lists]: ...


@dataclass(frozen=True)
class Dataset(Source):
    """All the lists of a job. Iterating over it loads each shard in turn."""

    shards: Sequence[Shard]
    info: DatasetInfo
    catalogue: Catalogue | None = None

    def __iter__(self) -> Iterator[Lists]:
        return (load() for load in self.shards)

    @property
    def dim(self) -> int:
        """The length of the vectors that it has so far, or 0 if there are none."""
        return self.info.dim or (self.catalogue.contents.dim if self.catalogue else 0)

    def with_silence_as_no_pick(self) -> "Dataset":
        return replace(self, shards=[partial(_silence_as_no_pick, load) for load in self.shards])

    def with_choice(self) -> Iterator[Lists]:
        """Gives the lists that prefer some candidate to another, and raises if none does."""
        first_place, is_found = "", False
        for lists in self:
            first_place = first_place or lists.places[0]
            if len(kept := lists.with_choice()):
                is_found = True
                yield kept
        if not is_found:
            raise InputError(
                f"none of the {self.info.lists:,} lists, from {first_place} on, prefers one "
                "candidate to another; name the picks in `chosen` or --clicks, or give each "
                "candidate a `label`"
            )


def _silence_as_no_pick(load: Shard) -> Lists:
    return load().with_silence_as_no_pick()


@dataclass(frozen=True)
class Subset:
    """The lists of one split. Iterating over it loads them a shard at a time."""

    # Shards whose lists are embedded, and the rows of each that are in this split.
    shards: Sequence[Shard]
    rows: list[Indices]
    # Roughly the memory that a list takes in training.
    bytes_per_list: float

    def __len__(self) -> int:
        return sum(map(len, self.rows))

    def __iter__(self) -> Iterator[EmbeddedLists]:
        for load, rows in zip(self.shards, self.rows, strict=True):
            if len(rows):
                yield EmbeddedLists.of(load()[rows])
