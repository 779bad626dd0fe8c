"""Giving lists and catalogues their vectors."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from pickrank.data.best_parts import with_best_parts
from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import Objects, is_none, objects
from pickrank.data.contents import Contents
from pickrank.data.feature_vectors import FEATURE_DIM, feature_vectors
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.encoders.embedder import Embedder
from pickrank.encoders.parts import SHORT_CHARACTERS
from pickrank.encoders.pins import EncoderPin, ModelPin
from pickrank.encoders.pretrained import Encode, EncodeParts, ScorePairs, Task
from pickrank.errors import InputError
from pickrank.schema.records import Role

NO_ENCODER = (
    "has only text, but the model was trained on ready vectors or on features; send its "
    "`embedding` or its `features`"
)


NEEDS_TEXT = "has only a vector, but the model's encoder is tuned for queries; send its `text`"


def embed_lists(
    lists: Lists, pin: EncoderPin | None, embedder: Embedder, dim: int = 0
) -> EmbeddedLists:
    """Gives a vector to each query and item that has none yet. A long item's is its best part's.

    `dim` is the length for those that have only features, if nothing else shows it.
    """
    lists = for_encoder(lists, pin)
    if lists.queries.is_embedded and lists.items.is_embedded:
        return with_best_parts(EmbeddedLists.of(lists))
    if pin is None:
        lists.refuse_contents(
            lambda contents: ~contents.has_embedding & ~contents.is_empty, NO_ENCODER
        )
    dim = lists.dim or (0 if pin else dim)
    try:
        queries = embed_contents(lists.queries, pin, "query", embedder, dim)
        items = embed_contents(lists.items, pin, "candidate", embedder, dim)
    except _OtherLengthError as error:
        lists.refuse_contents(lambda contents: contents.has_embedding, str(error))
        raise
    return with_best_parts(EmbeddedLists.of(lists, queries=queries, items=items, encoder=pin))


def embed_catalogue(
    catalogue: Catalogue, pin: EncoderPin | None, embedder: Embedder, dim: int = 0
) -> Catalogue:
    """Gives a vector to each item that has none yet. `dim` is as in `embed_lists`."""
    pin = pin and pin.frozen
    contents = _catalogue_for_encoder(catalogue, pin)
    if not pin and len(ids := catalogue.ids[~contents.has_embedding & ~contents.is_empty]):
        raise InputError(f"the catalogue's item {ids[0]!r} {NO_ENCODER}")
    contents = embed_contents(
        contents, pin, "candidate", embedder, contents.dim or (0 if pin else dim)
    )
    return Catalogue(catalogue.ids, contents, pin or catalogue.encoder, catalogue.retired)


def embed_contents(
    contents: Contents, pin: EncoderPin | None, role: Role, embedder: Embedder, dim: int
) -> Contents:
    """Encodes the rows with no vector. `dim` is the length that they must have, or 0 for any.

    A row with only features gets its vector from those. Without an encoder, every row must be such.
    """
    if contents.is_embedded:
        return contents
    is_missing = ~contents.has_embedding
    embeddings, parts, by_features = contents.embeddings.copy(), contents.parts.copy(), is_missing
    if pin:
        encoded, parts[is_missing] = _encoded(contents.inputs[is_missing], pin, role, embedder)
        length = len(encoded[0]) // 4
        if dim not in (0, length):
            raise _OtherLengthError(
                f"has {dim} numbers, but {pin.name} gives {length}; use one encoder"
            )
        embeddings[is_missing], dim = encoded, length
        if not contents.features.columns:
            return contents.with_embeddings(embeddings, parts)
        by_features = is_missing & contents.is_empty & contents.features.has_any
    features = contents.features[by_features]
    embeddings[by_features] = objects(feature_vectors(features, dim or FEATURE_DIM))
    return contents.with_embeddings(embeddings, parts)


def item_vectors(pin: EncoderPin, embedder: Embedder, texts: list[str]) -> list[bytes]:
    """Returns the vectors that the texts would have as a catalogue's items."""
    return list(_encoded(objects(texts), pin, "candidate", embedder)[0])


def _encoded(
    inputs: Objects, pin: EncoderPin, role: Role, embedder: Embedder
) -> tuple[Objects, Objects]:
    """Returns each input's vector, and its `parts`. The vector of several parts is their mean."""
    vectors, parts = np.empty((2, len(inputs)), object)
    for task, rows in _tasks(inputs, pin, role):
        outputs = embedder.compute(task, inputs[rows].tolist())
        if isinstance(task, EncodeParts):
            vectors[rows], parts[rows] = map(objects, zip(*map(_unpacked, outputs), strict=True))
        else:
            vectors[rows] = objects(outputs)
    return vectors, parts


def model_inputs(
    lists: Lists, pin: EncoderPin | None, cross_encoder: ModelPin | None
) -> Iterator[tuple[Task, list[Any]]]:
    """Gives what the pretrained models would compute of the lists."""
    if pin:
        own = for_encoder(lists, pin)
        yield from _unencoded(own.queries, pin, "query")
        yield from _unencoded(own.items, pin, "candidate")
    if cross_encoder:
        yield ScorePairs(cross_encoder), [pair for pair in lists.text_pairs() if None not in pair]


def catalogue_inputs(catalogue: Catalogue, pin: EncoderPin) -> Iterator[tuple[Task, list[Any]]]:
    return _unencoded(_catalogue_for_encoder(catalogue, pin), pin, "candidate")


def _unencoded(contents: Contents, pin: EncoderPin, role: Role) -> Iterator[tuple[Task, list[Any]]]:
    inputs = contents.inputs[~contents.has_embedding]
    return ((task, inputs[rows].tolist()) for task, rows in _tasks(inputs, pin, role))


def for_encoder(lists: Lists, pin: EncoderPin | None) -> Lists:
    """Drops vectors that came from another encoder, since they mean nothing to this one."""
    if not pin or lists.encoder == pin or not (lists.encoder or pin.tuned):
        return lists
    if lists.encoder and lists.encoder.frozen != pin.frozen:
        lists.refuse_contents(lambda contents: is_none(contents.inputs), _foreign(lists.encoder))
        queries, items = _without_vectors(lists.queries), _without_vectors(lists.items)
        return Lists.of(lists, queries=queries, items=items, encoder=None)
    # The two differ only by tuning, which leaves the items' vectors as they are.
    why = NEEDS_TEXT if pin.tuned or not lists.encoder else _foreign(lists.encoder)
    lists.refuse_contents(lambda side: is_none(side.inputs) & (side is lists.queries), why)
    return Lists.of(lists, queries=_without_vectors(lists.queries), encoder=pin)


class _OtherLengthError(InputError):
    """Ready vectors differ in length from those that the encoder gives."""


def _tasks(inputs: Objects, pin: EncoderPin, role: Role) -> Iterator[tuple[Encode, list[int]]]:
    """Gives the tasks that encode the inputs, each with its rows."""
    rows: dict[type[Encode], list[int]] = defaultdict(list)
    for row, value in enumerate(inputs.tolist()):
        is_long = role == "candidate" and isinstance(value, str) and len(value) > SHORT_CHARACTERS
        rows[EncodeParts if is_long else Encode].append(row)
    return ((kind(pin, role), own) for kind, own in rows.items())


def _unpacked(row: bytes) -> tuple[bytes, bytes | None]:
    """Returns the vector and the `parts` of a text, from its row of `EncodeParts`."""
    numbers, vectors = np.frombuffer(row, "<f4"), row[4:]
    if numbers[0] == 1:
        return vectors, None
    total = numbers[1:].reshape(int(numbers[0]), -1).sum(axis=0)
    return (total / np.linalg.norm(total)).tobytes(), vectors


def _catalogue_for_encoder(catalogue: Catalogue, pin: EncoderPin | None) -> Contents:
    if not pin or not catalogue.encoder or catalogue.encoder.frozen == pin.frozen:
        return catalogue.contents
    if is_none(catalogue.contents.inputs).any():
        raise InputError(f"an item of the catalogue {_foreign(catalogue.encoder)}")
    return _without_vectors(catalogue.contents)


def _foreign(pin: EncoderPin) -> str:
    return f"has no text, and its vector belongs with {pin}; use that encoder"


def _without_vectors(contents: Contents) -> Contents:
    return contents.with_embeddings(Contents.embeddings.defaults(len(contents)))
