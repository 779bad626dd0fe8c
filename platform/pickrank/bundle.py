"""A trained model on disk: `bundle.json` and `weights.safetensors`. Loading runs no pickle."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from pickrank.data.base import BaseRanker
from pickrank.data.encoders import ModelPin, Role
from pickrank.data.records import parse
from pickrank.errors import InputError, first_line
from pickrank.model.adapter import ProbabilisticAdapter
from pickrank.model.calibration import Calibration, Shortlister
from pickrank.model.head import ResidualHead
from pickrank.model.novelty import NoveltyIndex
from pickrank.storage import read_manifest, writing_folder

FORMAT_VERSION = 1
MANIFEST = "bundle.json"
WEIGHTS = "weights.safetensors"
ROLES: tuple[Role, Role] = ("query", "candidate")

_PARTS = ("examples", "held_out")
_SHORTLISTS = ("model", "softmax")
_UNCALIBRATED = Shortlister(torch.empty(0))


class Shapes(BaseModel):
    embedding_dim: int = Field(ge=1)
    hidden_dim: int = Field(ge=1)
    adapter_hidden_dim: int = Field(ge=1)
    adapter_layers: int = Field(ge=1)


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    name: str
    shapes: Shapes
    # None for a model that was trained on ready vectors.
    encoder: ModelPin | None
    base: BaseRanker
    calibration: Calibration = Calibration()
    recipe: dict[str, Any]
    data_fingerprint: str
    # The epoch that each stage kept. At 0, the head is the one that training started from.
    best_epochs: dict[str, int] = {}


class Networks(nn.Module):
    """Everything that gradient descent trains."""

    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self.head = ResidualHead(shapes.embedding_dim, shapes.hidden_dim)
        sizes = shapes.embedding_dim, shapes.adapter_hidden_dim, shapes.adapter_layers
        self.query_adapter = ProbabilisticAdapter(*sizes, dropout=0, parametrisation="std")
        self.candidate_adapter = ProbabilisticAdapter(*sizes, dropout=0, parametrisation="std")

    def adapter(self, role: Role) -> ProbabilisticAdapter:
        return self.query_adapter if role == "query" else self.candidate_adapter


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    networks: Networks
    novelty: dict[Role, NoveltyIndex]
    shortlister: Shortlister = _UNCALIBRATED
    # For the plain softmax that `evaluate` puts beside the model.
    softmax_shortlister: Shortlister = _UNCALIBRATED

    @cached_property
    def digest(self) -> str:
        """Stands in for the version number of a bundle that comes from no registry."""
        manifest = self.manifest.model_dump_json().encode()
        return hashlib.sha256(manifest + safetensors.torch.save(self._tensors())).hexdigest()[:12]

    def save(self, folder: Path) -> None:
        with writing_folder(folder) as scratch:
            (scratch / WEIGHTS).write_bytes(safetensors.torch.save(self._tensors()))
            (scratch / MANIFEST).write_text(self.manifest.model_dump_json(indent=2), "utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / MANIFEST
        manifest = parse(Manifest, read_manifest(path, FORMAT_VERSION), str(path))
        try:
            # Read, not mapped: the folder may be a download that is about to be removed.
            tensors = safetensors.torch.load((folder / WEIGHTS).read_bytes())
            for name, tensor in tensors.items():
                if not tensor.isfinite().all():
                    raise ValueError(f"{name} holds a NaN or an infinity")
            novelty = {
                role: NoveltyIndex(*(tensors.pop(f"novelty.{role}.{part}") for part in _PARTS))
                for role in ROLES
            }
            shortlisters = [Shortlister(tensors.pop(f"conformity.{of}")) for of in _SHORTLISTS]
            with torch.device("meta"):
                networks = Networks(manifest.shapes)
            networks.load_state_dict(tensors, assign=True)
        except (OSError, KeyError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
            raise InputError(
                f"{folder / WEIGHTS}: is damaged ({first_line(error)}); restore it, or train again"
            ) from error
        return cls(manifest, networks.requires_grad_(False).eval(), novelty, *shortlisters)

    def _tensors(self) -> dict[str, Tensor]:
        tensors = dict(self.networks.state_dict())
        shortlisters = self.shortlister, self.softmax_shortlister
        for of, shortlister in zip(_SHORTLISTS, shortlisters, strict=True):
            tensors[f"conformity.{of}"] = shortlister.conformity
        for role, index in self.novelty.items():
            tensors |= {f"novelty.{role}.{part}": getattr(index, part) for part in _PARTS}
        # A trained network's weights are views of one tensor, which safetensors refuses.
        return {name: tensor.clone() for name, tensor in tensors.items()}
