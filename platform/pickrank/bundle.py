"""A trained model on disk: `bundle.json` and `weights.safetensors`. Loading runs no pickle."""

import hashlib
import json
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, Self

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from pickrank.data.base import BaseRanker
from pickrank.data.catalogue import Catalogue
from pickrank.data.contents import Contents, objects
from pickrank.data.encoders import EncoderPin, Role
from pickrank.data.images import Image
from pickrank.data.records import parse
from pickrank.data.splits import Splitter
from pickrank.errors import InputError, first_line
from pickrank.model.adapter import ProbabilisticAdapter
from pickrank.model.calibration import Calibration, Shortlister
from pickrank.model.head import ResidualHead
from pickrank.model.novelty import NoveltyIndex
from pickrank.storage import Location, Place, read_manifest, writing_folder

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
    encoder: EncoderPin | None
    base: BaseRanker
    calibration: Calibration = Calibration()
    recipe: dict[str, Any]
    data_fingerprint: str
    splitter: Splitter = Splitter()
    # The newest list that this model or a parent was fitted on, in seconds since 1970.
    fitted_until: float | None = None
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
    catalogue: Catalogue | None = None
    # (V, d) the candidate adapter's spread for each of the catalogue's items.
    catalogue_std: Tensor | None = None

    def with_head(self, head: ResidualHead) -> Self:
        networks = deepcopy(self.networks)
        networks.head = head
        calibration = self.manifest.calibration.model_copy(update={"is_stale": True})
        manifest = self.manifest.model_copy(update={"calibration": calibration})
        return replace(self, networks=networks, manifest=manifest)

    def with_catalogue(self, embedded: Catalogue | None) -> Self:
        if not embedded:
            return replace(self, catalogue=None, catalogue_std=None)
        parts = torch.from_numpy(embedded.contents.vectors).split(4096)
        std = torch.cat([self.networks.candidate_adapter.std(part) for part in parts])
        return replace(self, catalogue=embedded, catalogue_std=std)

    @cached_property
    def digest(self) -> str:
        """Stands in for the version number of a bundle that comes from no registry."""
        return hashlib.sha256(b"".join(self.files().values())).hexdigest()[:12]

    def files(self) -> dict[str, bytes]:
        manifest = self.manifest.model_dump_json(indent=2).encode()
        return {WEIGHTS: safetensors.torch.save(self._tensors()), MANIFEST: manifest}

    def save(self, folder: Place) -> None:
        with writing_folder(Location.of(folder)) as scratch:
            for name, content in self.files().items():
                (scratch / name).write_bytes(content)

    @classmethod
    def load(cls, folder: Place) -> Self:
        folder = Location.of(folder)
        return cls.read(lambda name: (folder / name).read_bytes(), str(folder))

    @classmethod
    def read(cls, content_of: Callable[[str], bytes], folder: str) -> Self:
        """From wherever `content_of` finds a bundle's files. `folder` names that in errors."""
        path = f"{folder}/{MANIFEST}"
        fields = read_manifest(path, lambda: content_of(MANIFEST), FORMAT_VERSION)
        manifest = parse(Manifest, fields, path)
        try:
            tensors = safetensors.torch.load(content_of(WEIGHTS))
            for name, tensor in tensors.items():
                if not tensor.isfinite().all():
                    raise ValueError(f"{name} holds a NaN or an infinity")
            novelty = {
                role: NoveltyIndex(*(tensors.pop(f"novelty.{role}.{part}") for part in _PARTS))
                for role in ROLES
            }
            model, plain = (Shortlister(tensors.pop(f"conformity.{of}")) for of in _SHORTLISTS)
            catalogue = _take_catalogue(tensors, manifest.encoder)
            with torch.device("meta"):
                networks = Networks(manifest.shapes)
            networks.load_state_dict(tensors, assign=True)
        except (OSError, KeyError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
            raise InputError(
                f"{folder}/{WEIGHTS}: is damaged ({first_line(error)}); restore it, or train again"
            ) from error
        return cls(
            manifest, networks.requires_grad_(False).eval(), novelty, model, plain, *catalogue
        )

    def _tensors(self) -> dict[str, Tensor]:
        tensors = dict(self.networks.state_dict())
        shortlisters = self.shortlister, self.softmax_shortlister
        for of, shortlister in zip(_SHORTLISTS, shortlisters, strict=True):
            tensors[f"conformity.{of}"] = shortlister.conformity
        for role, index in self.novelty.items():
            tensors |= {f"novelty.{role}.{part}": getattr(index, part) for part in _PARTS}
        if self.catalogue and self.catalogue_std is not None:
            tensors |= _catalogue_tensors(self.catalogue) | {"catalogue.std": self.catalogue_std}
        # A trained network's weights are views of one tensor, which safetensors refuses.
        return {name: tensor.clone() for name, tensor in tensors.items()}


def is_bundle_folder(model: str | PathLike[str]) -> bool:
    """A folder that only shares a registered model's name does not hide that model."""
    return not isinstance(model, str) or (Location.of(model) / MANIFEST).exists()


def _catalogue_tensors(catalogue: Catalogue) -> dict[str, Tensor]:
    """Ids, texts and images' hashes and paths go in as the bytes of a JSON list."""
    contents = catalogue.contents
    images = [
        i and [i.digest, i.source if isinstance(i.source, str) else None] for i in contents.images
    ]
    entries = json.dumps([catalogue.ids.tolist(), contents.texts.tolist(), images]).encode()
    return {
        "catalogue.entries": torch.frombuffer(bytearray(entries), dtype=torch.uint8),
        "catalogue.vectors": torch.from_numpy(contents.vectors),
    }


def _take_catalogue(
    tensors: dict[str, Tensor], encoder: EncoderPin | None
) -> tuple[Catalogue | None, Tensor | None]:
    if "catalogue.entries" not in tensors:
        return None, None
    ids, texts, images = json.loads(tensors.pop("catalogue.entries").numpy().tobytes())
    vectors = tensors.pop("catalogue.vectors").numpy()
    contents = Contents(
        objects(texts), objects(image and Image(*image) for image in images), vectors
    )
    return Catalogue(objects(ids), contents, encoder), tensors.pop("catalogue.std")
