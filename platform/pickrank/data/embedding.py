"""Running the pretrained models over lists, once for each distinct input."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from pickrank.data.cache import DiskCache
from pickrank.data.encoders import Encoder, ModelPin, PairScorer, Role
from pickrank.data.lists import Contents, Lists
from pickrank.data.records import Item
from pickrank.errors import InputError
from pickrank.progress import log, with_bar

Input = TypeVar("Input", str, tuple[str, str])
Rows = NDArray[np.float32]

_CHUNK = 256
_NO_ENCODER = "has only text, but the model was trained on ready vectors; send its `embedding`"


def needs_encoder(lists: Lists) -> bool:
    return bool(len(lists.queries.unembedded) or len(lists.items.unembedded))


def embed(lists: Lists, encoder: Encoder | None, cache: DiskCache | None = None) -> Lists:
    """The lists with a vector for every query and candidate."""
    if encoder and lists.encoder and lists.encoder != encoder.pin:
        lists = _without_encoded_vectors(lists)
    if not needs_encoder(lists):
        return lists
    if encoder is None:
        _refuse_where(lists, _NO_ENCODER, lambda contents: ~contents.embedded)
    assert encoder is not None

    done: dict[bytes, bytes] = {}

    def fill(contents: Contents, role: Role) -> Rows:
        rows = contents.unembedded
        if not len(rows):
            return contents.vectors
        encoded = _encode(contents.texts[rows].tolist(), role, encoder, done, cache)
        if len(rows) == len(contents):
            return encoded
        vectors = contents.vectors.copy()
        vectors[rows] = encoded
        return vectors

    if lists.dim and lists.dim != (dim := encoder.model.get_embedding_dimension()):
        why = f"has {lists.dim} numbers, but {encoder.pin.name} gives the texts {dim}"
        _refuse_where(lists, f"{why}; use one encoder for both", lambda contents: contents.embedded)
    return replace(
        lists,
        queries=replace(lists.queries, vectors=fill(lists.queries, "query")),
        items=replace(lists.items, vectors=fill(lists.items, "candidate")),
        encoder=encoder.pin,
    )


def embed_items(items: Sequence[Item], role: Role, encoder: Encoder | None, dim: int) -> Rows:
    """Returns (len(items), dim) vectors for items that stand in no list."""
    vectors = np.zeros((len(items), dim), np.float32)
    texts = {}
    for row, item in enumerate(items):
        if item.embedding is None:
            texts[row] = item.text or ""
        elif (length := len(item.embedding) // 4) == dim:
            vectors[row] = np.frombuffer(item.embedding, "<f4")
        else:
            raise InputError(
                f"inputs[{row}].embedding: has {length} numbers; the model takes {dim}"
            )
    if texts:
        if encoder is None:
            raise InputError(f"inputs[{min(texts)}]: {_NO_ENCODER}")
        vectors[list(texts)] = _encode(list(texts.values()), role, encoder, {}, None)
    return vectors


def cross_encode(lists: Lists, scorer: PairScorer, cache: DiskCache | None) -> NDArray[np.float64]:
    """Returns the cross-encoder's (C,) logits."""
    why = f"has no `text`, which the base ranker {scorer.pin.name} reads; add it"
    _refuse_where(lists, why, lambda contents: contents.textless)
    queries = lists.queries.texts[lists.query_of][lists.list_of]
    pairs = list(zip(queries, lists.items.texts[lists.item_of], strict=True))
    logits = _compute_once(pairs, scorer.score, _scope(scorer.pin), {}, cache, "text pairs")
    return logits[:, 0].astype(np.float64)


def _encode(
    texts: list[str],
    role: Role,
    encoder: Encoder,
    done: dict[bytes, bytes],
    cache: DiskCache | None,
) -> Rows:
    scope = f"{_scope(encoder.pin)} {encoder.prompt(role)}"
    encode = partial(encoder.encode, role=role)
    return _compute_once(texts, encode, scope, done, cache, f"{role} texts")


def _compute_once(
    inputs: Sequence[Input],
    compute: Callable[[Sequence[Input]], Rows],
    scope: str,
    done: dict[bytes, bytes],
    cache: DiskCache | None,
    noun: str,
) -> Rows:
    """One row for each input, computing only those that neither `done` nor the cache holds."""
    keys = [hashlib.sha256(json.dumps([scope, value]).encode()).digest() for value in inputs]
    if cache:
        done |= cache.get(keys)
    missing = {key: value for key, value in zip(keys, inputs, strict=True) if key not in done}
    # Like lengths together waste the least padding, and the order no longer follows the input's.
    todo = sorted(missing, key=lambda key: (len("".join(missing[key])), key))
    if cache:
        log.info(f"{len(set(keys)):,} distinct {noun}, {len(todo):,} of them new")
    for start in with_bar(range(0, len(todo), _CHUNK), f"Encoding {noun}"):
        chunk = todo[start : start + _CHUNK]
        rows = compute([missing[key] for key in chunk]).astype("<f4")
        computed = dict(zip(chunk, map(bytes, rows), strict=True))
        done |= computed
        if cache:
            cache.put(computed)
    packed = bytearray().join(done[key] for key in keys)
    return np.frombuffer(packed, "<f4").reshape(len(keys), -1)


def _scope(pin: ModelPin) -> str:
    return f"{pin.name}@{pin.revision}"


def _refuse_where(lists: Lists, why: str, mark: Callable[[Contents], NDArray[np.bool_]]) -> None:
    lists.refuse(mark(lists.queries)[lists.query_of], mark(lists.items)[lists.item_of], why)


def _without_encoded_vectors(lists: Lists) -> Lists:
    """Another encoder's vectors mean nothing to this one: go back to the texts."""
    assert lists.encoder is not None
    why = f"has no text, and its vector belongs with {lists.encoder.name}; use that encoder"
    _refuse_where(lists, why, lambda contents: contents.textless)

    def emptied(contents: Contents) -> Contents:
        return replace(contents, vectors=contents.vectors[:, :0])

    return replace(lists, queries=emptied(lists.queries), items=emptied(lists.items), encoder=None)
