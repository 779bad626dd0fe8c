"""The frozen pretrained models: text encoders and cross-encoders, pinned to a revision."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pickrank.errors import InputError, PickrankError, first_line

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# Models read a few hundred tokens. Cutting first keeps the tokenizer's work bounded.
MAX_CHARACTERS = 20_000

Role = Literal["query", "candidate"]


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

        # sentence-transformers lets its own models go without their owner.
        name = name if "/" in name else f"sentence-transformers/{name}"
        try:
            return cls(name=name, revision=resolve_revision(name).resolved)
        except Exception as error:
            raise InputError(
                f"cannot find the model {name!r} ({first_line(error)}); "
                "give a Hugging Face model name or a folder"
            ) from error

    def load(self, constructor: Callable[..., Any], device: str) -> Any:
        from transformers.utils import logging

        logging.disable_progress_bar()
        is_folder = Path(self.name).is_absolute()
        if is_folder and _folder_hash(Path(self.name)) != self.revision:
            raise PickrankError(
                f"{self.name} is missing or has changed; restore it, or train again"
            )
        try:
            revision = None if is_folder else self.revision
            return constructor(self.name, revision=revision, device=device)
        except (OSError, ValueError) as error:
            raise PickrankError(f"cannot load {self.name!r}: {first_line(error)}") from error


def _folder_hash(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not any(p.startswith(".") for p in path.relative_to(folder).parts):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


class _Pretrained:
    def __init__(self, pin: ModelPin, device: str = "cpu") -> None:
        self.pin = pin
        self.device = device
        # A fast tokenizer changes its own settings during a call.
        self._lock = threading.Lock()


class Encoder(_Pretrained):
    """A sentence-transformers model, loaded on first use."""

    @cached_property
    def model(self) -> Any:
        from sentence_transformers import SentenceTransformer

        return self.pin.load(SentenceTransformer, self.device)

    def prompt(self, role: Role) -> str:
        """What the model wants in front of a text in this role."""
        prompts = self.model.prompts
        names = ["query"] if role == "query" else ["document", "passage", "corpus"]
        return next(filter(None, map(prompts.get, [*names, self.model.default_prompt_name])), "")

    def encode(self, texts: Sequence[str], role: Role) -> NDArray[np.float32]:
        """Returns (len(texts), d) unit vectors."""
        with self._lock:
            vectors = self.model.encode(
                [text[:MAX_CHARACTERS] for text in texts],
                prompt=self.prompt(role),
                normalize_embeddings=True,
                show_progress_bar=False,
            )
        return np.asarray(vectors, np.float32)


class PairScorer(_Pretrained):
    """A cross-encoder, loaded on first use."""

    @cached_property
    def model(self) -> Any:
        from sentence_transformers import CrossEncoder

        return self.pin.load(CrossEncoder, self.device)

    def score(self, pairs: Sequence[tuple[str, str]]) -> NDArray[np.float32]:
        """Returns (len(pairs), 1) logits for (query, candidate) texts."""
        with self._lock:
            logits = self.model.predict(
                [(query[:MAX_CHARACTERS], text[:MAX_CHARACTERS]) for query, text in pairs],
                activation_fn=lambda logit: logit,
                show_progress_bar=False,
            )
        if logits.ndim != 1:
            raise InputError(f"{self.pin.name} gives several scores a pair; choose a reranker")
        return np.asarray(logits, np.float32)[:, None]
