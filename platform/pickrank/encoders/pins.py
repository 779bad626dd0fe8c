"""Pretrained models pinned to a revision, so that the same name always gives the same vectors."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator

from pickrank.encoders.tuned import TunedWeights
from pickrank.errors import InputError, PickrankError, first_line
from pickrank.schema.records import Role

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_IMAGE_ENCODER = "google/siglip-base-patch16-224"
SETTINGS_FILE = "config_sentence_transformers.json"
_E5_NAME = re.compile(r"\be5-(small|base|large)(?!-instruct)")
_TOWER_NAMES = {
    "query_task": ("query", "question", "qry", "QRY"),
    "candidate_task": ("document", "doc", "passage", "answer", "DOC", "DOCPOS"),
}


_StoredWeights = Annotated[
    TunedWeights,
    PlainValidator(lambda value: TunedWeights(value) if isinstance(value, str) else value),
    PlainSerializer(lambda weights: weights.digest),
]


class ModelPin(BaseModel):
    """A hub model at one commit, or a folder with a hash of its files."""

    model_config = ConfigDict(frozen=True)

    name: str
    revision: str
    # What fine-tuning changed. An encoder uses it only for queries.
    tuned: _StoredWeights | None = Field(None, exclude_if=lambda weights: weights is None)

    @classmethod
    def resolve(cls, name: str) -> Self:
        """Pins a folder to its files as they are now, or a hub name to its newest commit."""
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

    def __str__(self) -> str:
        return f"{self.name} (tuned, {self.tuned.digest[:8]})" if self.tuned else self.name

    @property
    def frozen(self) -> Self:
        return self.with_weights(None) if self.tuned else self

    def with_weights(self, tuned: TunedWeights | None) -> Self:
        return self.model_copy(update={"tuned": tuned})

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_absolute()

    def check_files(self) -> None:
        if self.is_folder and _folder_hash(Path(self.name)) != self.revision:
            raise PickrankError(
                f"{self.name} is missing or has changed; restore it, or train again"
            )

    def file(self, name: str) -> Path | None:
        """Returns one of the model's files, or None if it has no such file."""
        if self.is_folder:
            return path if (path := Path(self.name, name)).is_file() else None
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

        with suppress(EntryNotFoundError, FileNotFoundError):
            in_repository = str(PurePosixPath(name))
            return Path(hf_hub_download(self.name, in_repository, revision=self.revision))
        return None

    def json_file(self, name: str) -> Any:
        return json.loads(path.read_bytes()) if (path := self.file(name)) else None


class EncoderPin(ModelPin):
    """A pinned encoder, with the prompt and the tower that it has for each role."""

    query_prompt: str = ""
    candidate_prompt: str = ""
    # sentence-transformers' `task` for each role, which chooses the tower in an encoder with two.
    # It is empty where it would change nothing, and in pins of bundle format 1.
    query_task: str = ""
    candidate_task: str = ""

    def reads_images(self) -> bool:
        has_clip = any("CLIP" in module["type"] for module in self.json_file("modules.json") or ())
        return has_clip or "vision_config" in (self.json_file("config.json") or {})

    @classmethod
    def resolve(cls, name: str) -> Self:
        pin = super().resolve(name)
        settings = pin.json_file(SETTINGS_FILE) or {}
        prompts = {key: value for key, value in settings.get("prompts", {}).items() if value}
        # The e5 models were trained with these, but only their model cards say so.
        if not prompts and (_E5_NAME.search(Path(name).name) or pin._is_copy_of_e5()):
            prompts = {"query": "query: ", "passage": "passage: "}

        def first(*keys: str) -> str:
            for key in (*keys, settings.get("default_prompt_name")):
                if key in prompts:
                    return str(prompts[key])
            return ""

        found = {
            "query_prompt": first("query"),
            "candidate_prompt": first("document", "passage", "corpus"),
        }
        return pin.model_copy(update=found | pin._tasks())

    def for_role(self, role: Role) -> Self:
        return self if role == "query" else self.frozen

    def prompt(self, role: Role) -> str:
        return self.query_prompt if role == "query" else self.candidate_prompt

    def task(self, role: Role) -> str:
        return self.query_task if role == "query" else self.candidate_task

    def _is_copy_of_e5(self) -> bool:
        """Whether it is a folder that its model card or its config shows to be e5."""
        if not self.is_folder:
            return False
        card = self.file("README.md")
        if card and b'start with "query: " or "passage: "' in card.read_bytes():
            return True
        source = (self.json_file("config.json") or {}).get("_name_or_path") or ""
        return bool(_E5_NAME.search(source))

    def _tasks(self) -> dict[str, str]:
        """Returns each role's task, if a module of the encoder treats the two differently."""
        for module in self.json_file("modules.json") or ():
            folder, kind = PurePosixPath(module.get("path", "")), module.get("type", "")
            if kind.endswith((".Router", ".Asym")):
                config = self.json_file(f"{folder}/router_config.json")
                config = config or self.json_file(f"{folder}/config.json") or {}
                # The keys of `route_mappings` are written as "('query', 'text')".
                mappings = config.get("parameters", {}).get("route_mappings") or ()
                routes = {*config.get("structure", ()), *re.findall(r"\w+", " ".join(mappings))}
                return {
                    key: next((name for name in names if name in routes), "")
                    for key, names in _TOWER_NAMES.items()
                }
        return {}


def _folder_hash(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not any(p.startswith(".") for p in path.relative_to(folder).parts):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
