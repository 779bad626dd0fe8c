"""The items that logs and requests may name by id alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from pickrank.data.contents import Contents, Objects, objects
from pickrank.encoders.pretrained import EncoderPin
from pickrank.errors import InputError


@dataclass(frozen=True)
class Catalogue:
    """ids: (V,) distinct strings, one for each row of `contents`."""

    ids: Objects
    contents: Contents
    # The model that turned the texts and images into vectors, once one has.
    encoder: EncoderPin | None = None

    @classmethod
    def joined(cls, parts: Sequence["Catalogue"]) -> Self:
        """Where an id is in several, the last one's item counts."""
        if len({(part.encoder, part.contents.dim) for part in parts}) > 1:
            raise InputError("the data's catalogues come from different encoders; give --catalogue")
        items = {id_: p.contents.entry(row) for p in parts for id_, row in p.row_of.items()}
        contents = Contents.of(list(items.values()), parts[0].contents.dim)
        return cls(objects(items), contents, parts[0].encoder)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {id_: row for row, id_ in enumerate(self.ids)}
