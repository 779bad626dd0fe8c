"""The frozen pretrained models: encoders and cross-encoders, pinned to a revision."""

import hashlib
import json
import re
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.errors import InputError, PickrankError, first_line
from pickrank.schema.images import Image

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_IMAGE_ENCODER = "google/siglip-base-patch16-224"
# Models read a few hundred tokens. Cutting first keeps the tokenizer's work bounded.
MAX_CHARACTERS = 20_000
_IMAGES_PER_PASS = 16
_SETTINGS = "config_sentence_transformers.json"

Role = Literal["query", "candidate"]
Rows = NDArray[np.float32]


class ModelPin(BaseModel):
    """A hub model at one commit, or a folder with a hash of its files."""

    model_config = ConfigDict(frozen=True)

    name: str
    revision: str

    @classmethod
    def resolve(cls, name: str) -> Self:
        if Path(name).is_dir():
            return cls(name=str(Path(name).resolve()), revision=_folder_hash(Path(name)))
        from huggingface_hub import resolve_revision
        from huggingface_hub.utils import logging

        logging.set_verbosity_error()
        # sentence-transformers lets its own models go without their owner.
        name = name if "/" in name else f"sentence-transformers/{name}"
        try:
            return cls(name=name, revision=resolve_revision(name).resolved)
        except Exception as error:
            raise InputError(
                f"cannot find the model {name!r} ({first_line(error)}); "
                "give a Hugging Face model name or a folder"
            ) from error

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_absolute()

    def load(self, constructor: Callable[..., Any], device: str) -> Any:
        from transformers.utils import logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()
        if self.is_folder and _folder_hash(Path(self.name)) != self.revision:
            raise PickrankError(
                f"{self.name} is missing or has changed; restore it, or train again"
            )
        try:
            revision = None if self.is_folder else self.revision
            return constructor(self.name, revision=revision, device=device)
        except (OSError, ValueError) as error:
            raise PickrankError(f"cannot load {self.name!r}: {first_line(error)}") from error


class EncoderPin(ModelPin):
    """With what the model wants in front of a text in each role."""

    query_prompt: str = ""
    candidate_prompt: str = ""

    @classmethod
    def resolve(cls, name: str) -> Self:
        pin = super().resolve(name)
        settings = pin._settings()
        prompts = {key: value for key, value in settings.get("prompts", {}).items() if value}
        # The e5 models were trained with these, but only their model cards say so.
        if not prompts and re.search(r"\be5-(small|base|large)(?!-instruct)", Path(name).name):
            prompts = {"query": "query: ", "passage": "passage: "}

        def first(*keys: str) -> str:
            return next(
                filter(None, map(prompts.get, [*keys, settings.get("default_prompt_name")])), ""
            )

        found = {"query_prompt": first("query")}
        return pin.model_copy(
            update=found | {"candidate_prompt": first("document", "passage", "corpus")}
        )

    def prompt(self, role: Role) -> str:
        return self.query_prompt if role == "query" else self.candidate_prompt

    def _settings(self) -> dict[str, Any]:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

        with suppress(EntryNotFoundError, FileNotFoundError):
            path = Path(self.name, _SETTINGS)
            if not self.is_folder:
                path = Path(hf_hub_download(self.name, _SETTINGS, revision=self.revision))
            return dict(json.loads(path.read_bytes()))
        return {}


def _folder_hash(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not any(p.startswith(".") for p in path.relative_to(folder).parts):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


class Pretrained:
    """Runs pretrained models in this process, loading each on first use.

    A subclass that overrides `run` can run them anywhere else.
    """

    def __init__(self, device: str = "cpu", keep: int = 4) -> None:
        self.load = lru_cache(keep)(partial(_load, device=device))
        # A fast tokenizer changes its own settings during a call.
        self._lock = threading.Lock()

    def run(self, task: "Task", inputs: Sequence[Any]) -> Rows:
        """One row for each input."""
        with self._lock:
            return task.apply(self.load(task.pin), inputs)


def _load(pin: ModelPin, device: str) -> Any:
    from sentence_transformers import CrossEncoder, SentenceTransformer

    return pin.load(SentenceTransformer if isinstance(pin, EncoderPin) else CrossEncoder, device)


@dataclass(frozen=True)
class Encode:
    """Texts and images → (n, d) unit vectors."""

    pin: EncoderPin
    prompt: str

    def apply(self, model: Any, inputs: Sequence[str | Image]) -> Rows:
        encode = partial(model.encode, normalize_embeddings=True, show_progress_bar=False)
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
            "prompt": self.prompt,
        }
        # SigLIP reads its last position, so any other padding makes a vector depend on its batch.
        if getattr(getattr(model, "config", None), "model_type", "").startswith("siglip"):
            arguments["processing_kwargs"] = {"text": {"padding": "max_length"}}
        return arguments


def _as_text(model: Any, texts: Iterable[str]) -> list[Any]:
    """A model that also reads images would open a bare string that looks like a path or a URL."""
    return list(texts) if model.modalities == ["text"] else [{"text": text} for text in texts]


@dataclass(frozen=True)
class ScorePairs:
    """(query, candidate) texts → (n, 1) logits."""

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
    """Texts → (n, 1), the characters that must go from the start for the rest to be read."""

    pin: EncoderPin
    prompt: str

    def apply(self, model: Any, inputs: Sequence[str]) -> Rows:
        def excess(text: str) -> int:
            def fits(cut: int) -> bool:
                tokens = model.tokenizer(self.prompt + text[cut:], verbose=False)["input_ids"]
                return bool(len(tokens) <= model.max_seq_length)

            least = max(0, len(text) - MAX_CHARACTERS)
            return least if fits(least) else bisect_left(range(len(text)), True, least, key=fits)

        return np.array([[excess(text)] for text in inputs], np.float32)


Task = Encode | ScorePairs | Excess
