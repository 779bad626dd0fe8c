"""The catalogue: the items that logs and requests may name by id alone."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pickrank.data.columns import Indices, Objects, is_none, objects
from pickrank.data.contents import Contents
from pickrank.data.mapped_vectors import MappedVectors
from pickrank.encoders.pins import EncoderPin
from pickrank.errors import InputError

# A model keeps the vectors and spreads of up to so many items ready. More stay in a mapped file.
MOST_HELD = 50_000


@dataclass(frozen=True)
class Catalogue:
    """V items by their ids. `ids` is (V,), with a distinct string for each row of `contents`.

    The last rows may be retired items, which a newer catalogue lacked. They are found by their ids,
    so that no request which names one fails. The whole catalogue, and its length, leave them out.
    """

    ids: Objects
    contents: Contents
    # The model that turned the texts and images into vectors, once one has.
    encoder: EncoderPin | None = None
    retired: int = 0

    @classmethod
    def joined(cls, parts: Sequence["Catalogue"]) -> Self:
        """Joins catalogues. Of an id in several, the last item counts, and any retirement."""
        encoders = {part.encoder for part in parts} - {None}
        if len(encoders) > 1 or len({part.contents.dim for part in parts} - {0}) > 1:
            raise InputError("the data's catalogues come from different encoders; give --catalogue")
        row_of = {id_: row for row, id_ in enumerate(id_ for part in parts for id_ in part.ids)}
        retired = {id_ for part in parts for id_ in part.ids[len(part) :]}
        ids = sorted(row_of, key=retired.__contains__)
        rows = np.fromiter(map(row_of.__getitem__, ids), np.int64)
        contents = _rows_of([part.contents for part in parts], rows)
        return cls(objects(ids), contents, next(iter(encoders), None), len(retired))

    def __len__(self) -> int:
        return len(self.ids) - self.retired

    def __getitem__(self, rows: Indices) -> "Catalogue":
        """Returns a catalogue of those rows, in which none is retired."""
        return Catalogue(self.ids[rows], _rows_of([self.contents], rows), self.encoder)

    @cached_property
    def current(self) -> "Catalogue":
        """The items that are not retired."""
        return self[np.arange(len(self))] if self.retired else self

    def succeeding(self, earlier: "Catalogue | None") -> "Catalogue":
        """Returns it with the items that only `earlier` has, as retired ones."""
        if not earlier:
            return self
        gone = earlier[np.flatnonzero([id_ not in self.row_of for id_ in earlier.ids])]
        is_other_encoder = len({self.encoder, gone.encoder} - {None}) > 1
        if is_other_encoder or self.contents.dim not in (0, gone.contents.dim):
            # Their vectors must be made again, which takes a text, an image or features.
            gone = gone[np.flatnonzero(~is_none(gone.contents.inputs))]
            no_vectors = Contents.embeddings.defaults(len(gone))
            gone = Catalogue(gone.ids, gone.contents.with_embeddings(no_vectors))
        return Catalogue.joined([self, replace(gone, retired=len(gone))]) if gone else self

    def with_retired(self, ids: Container[str]) -> "Catalogue":
        """Returns a catalogue in which those items are retired, and no others."""
        marks = np.fromiter(map(ids.__contains__, self.ids), bool, len(self.ids))
        return replace(self[marks.argsort(kind="stable")], retired=int(marks.sum()))

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {id_: row for row, id_ in enumerate(self.ids)}

    @cached_property
    def row_of_embedding(self) -> dict[bytes, int]:
        return {embedding: row for row, embedding in enumerate(self.contents.embeddings)}


def _rows_of(parts: Sequence[Contents], rows: Indices) -> Contents:
    """Returns rows of the joined parts. Many mapped vectors stay where they are."""
    vectors = [part.embeddings for part in parts]
    if len(rows) <= MOST_HELD or not any(isinstance(each, MappedVectors) for each in vectors):
        return (parts[0] if len(parts) == 1 else Contents.joined(parts))[rows]
    hollow = [part.with_columns(embeddings=np.empty(len(part), object)) for part in parts]
    contents = Contents.joined(hollow)[rows]
    contents = contents.with_columns(embeddings=MappedVectors.joined(vectors).only(rows))
    return contents.with_keys(np.concatenate([part.keys() for part in parts])[rows])
