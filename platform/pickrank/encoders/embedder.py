"""Pretrained models behind a cache, so that each distinct input is computed once."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pickrank.encoders.cache import Cache, MemoryCache
from pickrank.encoders.parts import SHORT_CHARACTERS
from pickrank.encoders.pretrained import Pretrained, Rows, ScorePairs, Task, as_read
from pickrank.schema.images import Image
from pickrank.system.pacing import between_slices, paced
from pickrank.system.progress import with_bar

_BATCH_SIZE = 256

# Inputs to a pretrained model, by their keys in the cache.
KeyedInputs = dict[bytes, Any]


@dataclass(frozen=True)
class Embedder:
    """Runs a task on the inputs that its cache does not hold."""

    cache: Cache = field(default_factory=MemoryCache)
    models: Pretrained = field(default_factory=Pretrained)

    def compute(self, task: Task, inputs: Sequence[Any]) -> list[bytes]:
        """Returns each input's row of output, as the bytes of little-endian float32."""
        inputs = [as_read(task, value) for value in paced(inputs)]
        keys = cache_keys(task, inputs)
        done = self.cache.get(keys)
        missing = {key: value for key, value in zip(keys, inputs, strict=True) if key not in done}
        batches: Iterable[KeyedInputs] = by_length(missing)
        if not between_slices.get():  # A server shows no progress for a request.
            batches = with_bar(list(batches), f"Encoding {len(missing):,} new inputs")
        for batch in batches:
            rows = self.models.run(task, list(batch.values()))
            done |= self.remember(batch, rows)
        return [done[key] for key in keys]

    def remember(self, keys: Iterable[bytes], rows: Rows) -> dict[bytes, bytes]:
        """Puts computed rows into the cache, and returns them by their keys."""
        computed = dict(zip(keys, (row.astype("<f4").tobytes() for row in rows), strict=True))
        self.cache.put(computed)
        return computed


def cache_keys(task: Task, inputs: Sequence[Any]) -> list[bytes]:
    """Hashes each input with its task. Users' caches hold these, so keep the tasks' class names."""
    # The prompt, and the tower if there are two. Otherwise both roles give the same vector.
    settings = [""]
    if not isinstance(task, ScorePairs):
        settings = [task.pin.prompt(task.role), *filter(None, [task.pin.task(task.role)])]
    settings += [task.pin.tuned.digest] if task.pin.tuned else []
    scope = type(task).__name__, task.pin.name, task.pin.revision, *settings
    named = (_named(task, value) for value in paced(inputs))
    return [hashlib.sha256(f"{scope}{value!a}".encode()).digest() for value in named]


def _named(task: Task, value: Any) -> Any:
    if isinstance(value, Image):
        return ["image", value.digest]
    if isinstance(task, ScorePairs) and len(value[1]) > SHORT_CHARACTERS:
        # Under the pair alone, a cache may hold the score of the text's start.
        return ["best part", *as_read(task, value)]
    return as_read(task, value)


def by_length(inputs: KeyedInputs) -> list[KeyedInputs]:
    """Splits inputs into batches of like length, which waste the least padding."""
    keys = sorted(inputs, key=lambda key: (len(str(inputs[key])), key))
    batches = (keys[start : start + _BATCH_SIZE] for start in range(0, len(keys), _BATCH_SIZE))
    return [{key: inputs[key] for key in batch} for batch in batches]


def as_matrix(rows: Iterable[bytes], count: int) -> Rows:
    """Joins `count` rows of float32 bytes into one (count, k) array."""
    return np.frombuffer(bytearray().join(rows), "<f4").reshape(count, -1 if count else 0)
