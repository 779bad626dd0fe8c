"""Running the pretrained models over lists, once for each distinct input."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pickrank.data.catalogue import Catalogue
from pickrank.data.contents import Contents, is_none
from pickrank.data.dataset import Corpus
from pickrank.data.lists import Lists
from pickrank.encoders.cache import Cache, MemoryCache
from pickrank.encoders.pretrained import (
    DEFAULT_ENCODER,
    DEFAULT_IMAGE_ENCODER,
    Encode,
    EncoderPin,
    ModelPin,
    Pretrained,
    Role,
    Rows,
    ScorePairs,
    Task,
)
from pickrank.errors import InputError
from pickrank.schema.images import Image
from pickrank.system.progress import with_bar

_BATCH = 256
NO_ENCODER = "has only text, but the model was trained on ready vectors; send its `embedding`"

# Inputs by their keys in the cache.
Batch = dict[bytes, Any]


@dataclass(frozen=True)
class Embedder:
    """Pretrained models behind a cache."""

    cache: Cache = field(default_factory=MemoryCache)
    models: Pretrained = field(default_factory=Pretrained)

    def lists(self, lists: Lists, pin: EncoderPin | None) -> Lists:
        """With a vector for every query and candidate."""
        lists = for_encoder(lists, pin)
        if lists.queries.embedded.all() and lists.items.embedded.all():
            return lists
        if pin is None:
            lists.refuse_contents(lambda contents: ~contents.embedded, NO_ENCODER)
        assert pin is not None
        try:
            queries = self.contents(lists.queries, pin, "query")
            items = self.contents(lists.items, pin, "candidate")
        except _OtherLengthError as error:
            lists.refuse_contents(lambda contents: contents.embedded, str(error))
            raise
        return replace(lists, queries=queries, items=items, encoder=pin)

    def catalogue(self, catalogue: Catalogue, pin: EncoderPin | None) -> Catalogue:
        contents = catalogue_contents(catalogue, pin)
        if pin:
            return Catalogue(catalogue.ids, self.contents(contents, pin, "candidate"), pin)
        if len(rows := contents.unembedded):
            raise InputError(f"the catalogue's item {catalogue.ids[rows[0]]!r} {NO_ENCODER}")
        return catalogue

    def contents(self, contents: Contents, pin: EncoderPin, role: Role) -> Contents:
        if not len(rows := contents.unembedded):
            return contents
        encoded = self.compute(Encode(pin, pin.prompt(role)), contents.inputs[rows].tolist())
        if contents.dim not in (0, length := encoded.shape[1]):
            raise _OtherLengthError(
                f"has {contents.dim} numbers, but {pin.name} gives {length}; use one encoder"
            )
        if len(rows) == len(contents):
            return replace(contents, vectors=encoded)
        vectors = contents.vectors.copy()
        vectors[rows] = encoded
        return replace(contents, vectors=vectors)

    def pair_scores(self, lists: Lists, pin: ModelPin) -> NDArray[np.float64]:
        """(C,) a cross-encoder's logits."""
        why = f"has no `text`, which the base ranker {pin.name} reads; add it"
        lists.refuse_contents(lambda contents: is_none(contents.texts), why)
        queries = lists.queries.texts[lists.query_of][lists.list_of]
        pairs = list(zip(queries, lists.items.texts[lists.item_of], strict=True))
        return self.compute(ScorePairs(pin), pairs).reshape(-1).astype(np.float64)

    def compute(self, task: Task, inputs: Sequence[Any]) -> Rows:
        """One row for each input, computing only those that the cache does not hold."""
        keys = cache_keys(task, inputs)
        done = self.cache.get(keys)
        missing = {key: value for key, value in zip(keys, inputs, strict=True) if key not in done}
        for batch in with_bar(batches(missing), f"Encoding {len(missing):,} new inputs"):
            done |= self.remember(batch, self.models.run(task, list(batch.values())))
        packed = bytearray().join(done[key] for key in keys)
        return np.frombuffer(packed, "<f4").reshape(len(keys), -1 if keys else 0)

    def remember(self, batch: Batch, rows: Rows) -> dict[bytes, bytes]:
        computed = dict(zip(batch, map(bytes, rows.astype("<f4")), strict=True))
        self.cache.put(computed)
        return computed

    def work_for(self, corpus: Corpus, pin: EncoderPin) -> Iterator[tuple[Task, Batch]]:
        """What embedding the corpus would compute, each input once, for others to work through."""
        seen: set[bytes] = set()

        def new(contents: Contents, role: Role) -> Iterator[tuple[Task, Batch]]:
            task, inputs = Encode(pin, pin.prompt(role)), contents.inputs[contents.unembedded]
            by_key = dict(zip(cache_keys(task, inputs.tolist()), inputs, strict=True))
            unseen = [key for key in by_key if key not in seen]
            seen.update(unseen)
            cached = self.cache.get(unseen)
            missing = {key: by_key[key] for key in unseen if key not in cached}
            return ((task, batch) for batch in batches(missing))

        if corpus.catalogue:
            yield from new(catalogue_contents(corpus.catalogue, pin), "candidate")
        for shard in corpus:
            lists = for_encoder(shard, pin)
            yield from new(lists.queries, "query")
            yield from new(lists.items, "candidate")


class _OtherLengthError(InputError):
    """Ready vectors differ in length from those that the encoder gives."""


def choose_encoder(
    corpus: Corpus, name: str | None, prompts: dict[str, str | None] | None = None
) -> EncoderPin | None:
    """The one named, else the one that the data was prepared with, else a default if needed."""
    facts, items = corpus.facts, corpus.catalogue and corpus.catalogue.contents
    if not name and not facts.encoder:
        if facts.is_embedded and (not items or items.embedded.all()):
            return None
        has_images = facts.has_images or (items and not is_none(items.images).all())
        name = DEFAULT_IMAGE_ENCODER if has_images else DEFAULT_ENCODER
    pin = EncoderPin.resolve(name) if name else facts.encoder
    assert pin is not None
    return pin.model_copy(update={k: v for k, v in (prompts or {}).items() if v is not None})


def cache_keys(task: Task, inputs: Sequence[Any]) -> list[bytes]:
    scope = type(task).__name__, task.pin.name, task.pin.revision, getattr(task, "prompt", "")
    named = (["image", value.digest] if isinstance(value, Image) else value for value in inputs)
    return [hashlib.sha256(f"{scope}{value!a}".encode()).digest() for value in named]


def batches(inputs: Batch) -> list[Batch]:
    """Like lengths together waste the least padding, and the order no longer follows the log's."""
    keys = sorted(inputs, key=lambda key: (len(str(inputs[key])), key))
    parts = (keys[start : start + _BATCH] for start in range(0, len(keys), _BATCH))
    return [{key: inputs[key] for key in part} for part in parts]


def for_encoder(lists: Lists, pin: EncoderPin | None) -> Lists:
    """Another encoder's vectors mean nothing to this one, so they go back to their inputs."""
    if not pin or not lists.encoder or lists.encoder == pin:
        return lists
    lists.refuse_contents(lambda contents: is_none(contents.inputs), _foreign(lists.encoder))
    queries, items = _unembedded(lists.queries), _unembedded(lists.items)
    return replace(lists, queries=queries, items=items, encoder=None)


def catalogue_contents(catalogue: Catalogue, pin: EncoderPin | None) -> Contents:
    if not pin or not catalogue.encoder or catalogue.encoder == pin:
        return catalogue.contents
    if is_none(catalogue.contents.inputs).any():
        raise InputError(f"an item of the catalogue {_foreign(catalogue.encoder)}")
    return _unembedded(catalogue.contents)


def _foreign(pin: EncoderPin) -> str:
    return f"has no text, and its vector belongs with {pin.name}; use that encoder"


def _unembedded(contents: Contents) -> Contents:
    return replace(contents, vectors=contents.vectors[:, :0])
