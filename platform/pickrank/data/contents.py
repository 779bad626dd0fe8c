"""What queries and candidates are made of: a text, an image or a vector."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pickrank.data.columns import (
    MEDIA,
    TEXT,
    VECTOR,
    Column,
    Indices,
    Objects,
    declared_on,
    is_none,
)
from pickrank.data.hashing import Hashes, stable_hashes
from pickrank.encoders.embedder import as_matrix
from pickrank.schema.images import Image
from pickrank.schema.records import Item

# One row of `Contents`, as a tuple. Equal rows are equal tuples, which is how repeats are found.
Content = tuple[Any, ...]


@dataclass(frozen=True)
class Contents:
    """A table of V distinct queries or items. Every column is (V,), with None where absent."""

    texts = Column("content", TEXT, "text")
    images = Column("content", MEDIA, "image")
    # Unit vectors: those that the user gave, and later those from the encoder too.
    embeddings = Column("content", VECTOR, "embedding")
    # A query's features, or a catalogue's for its item. A candidate's own are a column of `Lists`.
    features = Column("content", TEXT, "features")
    # The vectors of a long text's parts, end to end, until a query has chosen among them.
    parts = Column("content", VECTOR, "parts")

    columns: Mapping[str, Objects]

    def __post_init__(self) -> None:
        self.__dict__.update(self.columns)

    @classmethod
    def of(cls, rows: Sequence[Content]) -> Self:
        values = zip(*rows, strict=True) if rows else [()] * len(CONTENT_COLUMNS)
        return cls(
            {c.name: c.kind.array(each) for c, each in zip(CONTENT_COLUMNS, values, strict=True)}
        )

    @classmethod
    def from_columns(cls, **given: Objects) -> Self:
        """Makes a table of some columns, in which the others are absent."""
        count = len(next(iter(given.values())))
        return cls({c.name: given.get(c.name, c.defaults(count)) for c in CONTENT_COLUMNS})

    @classmethod
    def merged(cls, parts: Sequence["Contents"]) -> tuple[Self, list[Indices]]:
        """Returns each distinct content of the parts once, and where each part's rows now stand."""
        row_of: dict[Content, int] = {}
        new_rows = []
        for part in parts:
            rows = [row_of.setdefault(content, len(row_of)) for content in part]
            new_rows.append(np.array(rows, np.int64))
        return cls.of(list(row_of)), new_rows

    def __len__(self) -> int:
        return len(self.texts)

    def __iter__(self) -> Iterator[Content]:
        return zip(*self.columns.values(), strict=True)

    def __getitem__(self, rows: Indices) -> "Contents":
        return Contents({name: values[rows] for name, values in self.columns.items()})

    def row(self, row: int) -> Content:
        return tuple(values[row] for values in self.columns.values())

    def with_embeddings(self, embeddings: Objects, parts: Objects | None = None) -> "Contents":
        parts = Contents.parts.defaults(len(self)) if parts is None else parts
        return Contents({**self.columns, "embeddings": embeddings, "parts": parts})

    @property
    def dim(self) -> int:
        """The length of the vectors, or 0 if there are none."""
        return len(next(filter(None, self.embeddings), b"")) // 4

    @property
    def has_embedding(self) -> NDArray[np.bool_]:
        return ~is_none(self.embeddings)

    @property
    def is_embedded(self) -> bool:
        return all(self.embeddings.tolist())

    @property
    def has_parts(self) -> bool:
        return any(self.parts.tolist())

    @property
    def is_empty(self) -> NDArray[np.bool_]:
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
        """Roughly the memory that the texts and the images take."""
        return sum(map(inline_bytes, self.texts, self.images, self.features))

    def matrix(self) -> NDArray[np.float32]:
        """Returns the vectors as a new (V, d) array. Every row must have one."""
        return as_matrix(self.embeddings.tolist(), len(self))

    def keys(self) -> Hashes:
        """Returns (V,) hashes of the input, features or vector. Embedding does not change them."""
        named = []
        for value, embedding, features in zip(
            self.inputs, self.embeddings, self.features, strict=True
        ):
            if isinstance(value, Image):
                value = value.digest
            elif value == "" and features not in (None, "{}"):
                value = features
            named.append(embedding if value is None else value.encode())
        return stable_hashes(named)


CONTENT_COLUMNS = declared_on(Contents)
# The columns that are stored as JSON where the vectors are stored as bytes.
DESCRIBED_COLUMNS = [column for column in CONTENT_COLUMNS if column.kind is not VECTOR]


def content_of(item: Item) -> Content:
    """Returns the row of a record's query or item."""
    return "" if item.is_bare else item.text, item.image, item.embedding, item.features, None


def inline_bytes(text: str | None, image: Image | None, features: str | None) -> int:
    return len(text or "") + len(features or "") + (len(image.source or "") if image else 0)
