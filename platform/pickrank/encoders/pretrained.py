"""Running a pretrained model: encoding texts and images, and scoring pairs of texts."""

import math
import threading
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pickrank.encoders.pins import DEFAULT_IMAGE_ENCODER, EncoderPin, ModelPin
from pickrank.errors import InputError
from pickrank.schema.images import Image
from pickrank.schema.records import Role

# Models read a few hundred tokens. Cutting first keeps the tokenizer's work bounded.
MAX_CHARACTERS = 20_000
_IMAGES_PER_PASS = 16

# (n, k): a row of a model's output for each input.
Rows = NDArray[np.float32]


class Pretrained:
    """Runs pretrained models in this process, loading each on first use.

    A subclass that overrides `run` can run them anywhere else.
    """

    def __init__(self, device: str = "cpu", keep: int = 4) -> None:
        self.load = lru_cache(keep)(partial(_load, device=device))
        # A fast tokenizer changes its own settings during a call.
        self._lock = threading.Lock()

    def run(self, task: "Task", inputs: Sequence[Any]) -> Rows:
        """Returns one row for each input."""
        with self._lock:
            return task.apply(self.load(task.pin), inputs)


def _load(pin: ModelPin, device: str) -> Any:
    from sentence_transformers import CrossEncoder, SentenceTransformer

    return pin.load(SentenceTransformer if isinstance(pin, EncoderPin) else CrossEncoder, device)


@dataclass(frozen=True)
class Encode:
    """The task of turning texts and images into (n, d) unit vectors."""

    pin: EncoderPin
    role: Role

    def apply(self, model: Any, inputs: Sequence[str | Image]) -> Rows:
        encode = partial(model.encode, normalize_embeddings=True, show_progress_bar=False)
        if task := self.pin.task(self.role):
            encode = partial(encode, task=task)
        texts = {n: v[:MAX_CHARACTERS] for n, v in enumerate(inputs) if isinstance(v, str)}
        images = [(n, value) for n, value in enumerate(inputs) if isinstance(value, Image)]
        if images and not model.supports("image"):
            raise InputError(f"{self.pin.name} reads no images; use {DEFAULT_IMAGE_ENCODER}")
        vectors = {}
        if texts:
            vectors = dict(zip(texts, encode(**self._text_arguments(model, texts)), strict=True))
        for start in range(0, len(images), _IMAGES_PER_PASS):
            part = dict(images[start : start + _IMAGES_PER_PASS])
            vectors |= zip(part, encode([image.decode() for image in part.values()]), strict=True)
        return np.array([vectors[n] for n in range(len(inputs))], np.float32)

    def _text_arguments(self, model: Any, texts: dict[int, str]) -> dict[str, Any]:
        arguments: dict[str, Any] = {
            "inputs": _as_text(model, texts.values()),
            "prompt": self.pin.prompt(self.role),
        }
        # SigLIP reads its last position, so any other padding makes a vector depend on its batch.
        if getattr(getattr(model, "config", None), "model_type", "").startswith("siglip"):
            arguments["processing_kwargs"] = {"text": {"padding": "max_length"}}
        return arguments


def _as_text(model: Any, texts: Iterable[str]) -> list[Any]:
    """Marks texts as such, or a model that reads images would open one that looks like a path."""
    return list(texts) if model.modalities == ["text"] else [{"text": text} for text in texts]


@dataclass(frozen=True)
class ScorePairs:
    """The task of giving (query, candidate) pairs of texts a cross-encoder's (n, 1) logits."""

    pin: ModelPin

    def apply(self, model: Any, inputs: Sequence[tuple[str, str]]) -> Rows:
        logits = model.predict(
            [(query[:MAX_CHARACTERS], text[:MAX_CHARACTERS]) for query, text in inputs],
            activation_fn=lambda logit: logit,
            show_progress_bar=False,
        )
        if logits.ndim != 1:
            raise InputError(f"{self.pin.name} gives several scores a pair; choose a reranker")
        return np.asarray(logits, np.float32)[:, None]


@dataclass(frozen=True)
class Excess:
    """The task of counting, (n, 1), the characters to cut from a text's start so that it fits."""

    pin: EncoderPin
    role: Role

    def apply(self, model: Any, inputs: Sequence[str]) -> Rows:
        def excess(text: str) -> int:
            def fits(cut: int) -> bool:
                return _fits(model, self.pin.prompt(self.role) + text[cut:])

            least = max(0, len(text) - MAX_CHARACTERS)
            return least if fits(least) else bisect_left(range(len(text)), True, least, key=fits)

        return np.array([[excess(text)] for text in inputs], np.float32)


@dataclass(frozen=True)
class IsCut:
    """The task of marking, (n, 1), the texts that the encoder does not read to their end."""

    pin: EncoderPin
    role: Role

    def apply(self, model: Any, inputs: Sequence[str]) -> Rows:
        prompt = self.pin.prompt(self.role)
        marks = [len(text) > MAX_CHARACTERS or not _fits(model, prompt + text) for text in inputs]
        return np.array(marks, np.float32)[:, None]


def _fits(model: Any, text: str) -> bool:
    # Static embeddings have no limit, and no tokenizer that can be called.
    if model.max_seq_length in (None, math.inf):
        return True
    return bool(len(model.tokenizer(text, verbose=False)["input_ids"]) <= model.max_seq_length)


Task = Encode | ScorePairs | Excess | IsCut
