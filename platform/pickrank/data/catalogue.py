"""The items that logs and requests may name by id alone."""

from dataclasses import dataclass
from functools import cached_property

from pickrank.data.contents import Contents, Objects
from pickrank.data.encoders import EncoderPin


@dataclass(frozen=True)
class Catalogue:
    """ids: (V,) distinct strings, one for each row of `contents`."""

    ids: Objects
    contents: Contents
    # The model that turned the texts and images into vectors, once one has.
    encoder: EncoderPin | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {id_: row for row, id_ in enumerate(self.ids)}
