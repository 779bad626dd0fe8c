"""The catalogue: the items that logs and requests may name by id alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from pickrank.data.columns import Objects, objects
from pickrank.data.contents import Content, Contents
from pickrank.encoders.pins import EncoderPin
from pickrank.errors import InputError


@dataclass(frozen=True)
class Catalogue:
    """V items by their ids. `ids` is (V,), with a distinct string for each row of `contents`."""

    ids: Objects
    contents: Contents
    # The model that turned the texts and images into vectors, once one has.
    encoder: EncoderPin | None = None

    @classmethod
    def joined(cls, parts: Sequence["Catalogue"]) -> Self:
        """Joins catalogues. Where an id is in several, the last one's item counts."""
        encoders = {part.encoder for part in parts} - {None}
        if len(encoders) > 1 or len({part.contents.dim for part in parts} - {0}) > 1:
            raise InputError("the data's catalogues come from different encoders; give --catalogue")
        items: dict[str, Content] = {}
        for part in parts:
            items.update(zip(part.ids, part.contents, strict=True))
        return cls(objects(items), Contents.of(list(items.values())), next(iter(encoders), None))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {id_: row for row, id_ in enumerate(self.ids)}

    @cached_property
    def row_of_embedding(self) -> dict[bytes, int]:
        return {embedding: row for row, embedding in enumerate(self.contents.embeddings)}
