"""What queries and candidates are made of: a text, an image or a vector."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.columns import (
    MEDIA,
    TEXT,
    VECTOR,
    Column,
    Indices,
    Marks,
    Objects,
    Rows,
    Table,
    distinct_rows,
    is_none,
    objects,
)
from pickrank.data.hashing import Hashes, stable_hashes
from pickrank.data.typed_features import FEATURES, Features
from pickrank.encoders.embedder import as_matrix
from pickrank.schema.images import Image
from pickrank.schema.records import Item
from pickrank.system.cached import cached_property

_BYTES_PER_FEATURE = 8


class Contents(Table):
    """A table of V queries or items. Every column is (V,), with None where absent."""

    texts = Column("content", TEXT, "text")
    images = Column("content", MEDIA, "image")
    # Unit vectors: those that the user gave, and later those from the encoder too.
    embeddings = Column("content", VECTOR, "embedding")
    # A query's features, or a catalogue's for its item. A candidate's own are a column of `Lists`.
    features = Column("content", FEATURES, "features")
    # The vectors of a long text's parts, end to end, until a query has chosen among them.
    parts = Column("content", VECTOR, "parts")

    @classmethod
    def of(cls, items: Sequence[Item]) -> Self:
        """Returns the rows of records' queries or items. One with no content has the empty text."""
        return cls.from_columns(
            texts=objects("" if item.is_bare else item.text for item in items),
            images=objects(item.image for item in items),
            embeddings=objects(item.embedding for item in items),
            features=Features.of([item.features for item in items]),
        )

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> tuple[Self, list[Indices]]:
        """Returns each distinct content of the parts once, and where each part's rows now stand."""
        contents, row_of = cls.joined(parts).distinct()
        return contents, np.split(row_of, np.cumsum([len(part) for part in parts[:-1]]))

    def __getitem__(self, rows: Rows) -> Self:
        some = super().__getitem__(rows)
        if "_keys" in self.__dict__:
            some.__dict__["_keys"] = self._keys[rows]
        return some

    def distinct(self) -> tuple[Self, Indices]:
        """Returns each content once, in the order first seen, and (V,) each row's place there."""
        if len(self) == 1:
            return self, np.zeros(1, np.int64)
        of_features = [self.features.hashes()] if self.features.columns else []
        keys = self.texts, self.images, self.embeddings, self.parts, *of_features
        firsts, row_of = distinct_rows(*keys)
        return self[firsts], row_of

    def with_embeddings(self, embeddings: Objects, parts: Objects | None = None) -> Self:
        parts = Contents.parts.defaults(len(self)) if parts is None else parts
        return self.with_columns(embeddings=embeddings, parts=parts)

    @property
    def dim(self) -> int:
        """The length of the vectors, or 0 if there are none."""
        return len(next(filter(None, self.embeddings), b"")) // 4

    @property
    def has_embedding(self) -> Marks:
        return ~is_none(self.embeddings)

    @property
    def is_embedded(self) -> bool:
        return all(self.embeddings.tolist())

    @property
    def has_parts(self) -> bool:
        return any(self.parts.tolist())

    @property
    def is_empty(self) -> Marks:
        """(V,) whether it has no content but perhaps features. Its text is then the empty one."""
        return np.asarray((self.texts == "") & is_none(self.images))

    @property
    def needs_encoder(self) -> bool:
        return bool((~self.has_embedding & ~self.is_empty).any())

    @property
    def inputs(self) -> Objects:
        """(V,) what an encoder reads: the image, else the text, else None."""
        return np.where(is_none(self.images), self.texts, self.images)

    @property
    def inline_bytes(self) -> int:
        """Roughly the memory that the texts, the images and the features take."""
        images = (image.source or "" for image in filter(None, self.images))
        of_features = _BYTES_PER_FEATURE * len(self) * len(self.features.columns)
        return sum(map(len, filter(None, self.texts))) + sum(map(len, images)) + of_features

    def matrix(self) -> NDArray[np.float32]:
        """Returns the vectors as a new (V, d) array. Every row must have one."""
        return as_matrix(self.embeddings.tolist(), len(self))

    def keys(self) -> Hashes:
        """Returns (V,) hashes of the input, features or vector. Embedding does not change them."""
        return self._keys

    def with_keys(self, keys: Hashes) -> Self:
        """Returns it with the keys that it is known to have, which take long to compute."""
        known = self.with_columns()
        known.__dict__["_keys"] = keys
        return known

    @cached_property
    def _keys(self) -> Hashes:
        keys, by_features = np.empty(len(self), np.uint64), np.zeros(len(self), bool)
        if self.features.columns and (by_features := self.is_empty).any():
            by_features &= self.features.has_any
            keys[by_features] = self.features[by_features].stable_hashes()
        others = zip(self.inputs[~by_features], self.embeddings[~by_features], strict=True)
        keys[~by_features] = stable_hashes(
            vector if each is None else (each.digest if type(each) is Image else each).encode()
            for each, vector in others
        )
        return keys


# The columns that are stored as JSON where the vectors are stored as bytes.
DESCRIBED_COLUMNS = [column for column in Contents.declared if column.kind is not VECTOR]
