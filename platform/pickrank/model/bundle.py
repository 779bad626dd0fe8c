"""A trained model on disk: `bundle.json` and `weights.safetensors`. Loading runs no pickle."""

import hashlib
import json
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from pickrank.data.catalogue import Catalogue
from pickrank.data.contents import Contents, objects
from pickrank.data.ledger import Ledger, UnlistedTraining
from pickrank.data.position_bias import NO_BIAS, PositionBias
from pickrank.data.splits import Splitter
from pickrank.encoders.pretrained import EncoderPin, Role
from pickrank.errors import InputError, first_line
from pickrank.nn.adapter import ProbabilisticAdapter
from pickrank.nn.head import ResidualHead
from pickrank.schema.images import Image
from pickrank.schema.records import parse
from pickrank.signals.base_ranker import BaseRanker
from pickrank.system.storage import Location, Place, read_manifest, writing_folder
from pickrank.uncertainty.calibration import Calibration, Shortlister
from pickrank.uncertainty.novelty import NoveltyIndex

FORMAT_VERSION = 2
MANIFEST = "bundle.json"
WEIGHTS = "weights.safetensors"
ROLES: tuple[Role, Role] = ("query", "candidate")

_PARTS = ("examples", "held_out")
_LEDGER_COLUMNS = ("identities", "splits", "queries")
_SHORTLISTS = ("model", "softmax")
_UNCALIBRATED = Shortlister(torch.empty(0))


class Shapes(BaseModel):
    embedding_dim: int = Field(ge=1)
    hidden_dim: int = Field(ge=1)
    adapter_hidden_dim: int = Field(ge=1)
    adapter_layers: int = Field(ge=1)


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    # Of the files that it was read from. Saving always writes the newest.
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
    # What the recipe's `position_bias` came to.
    position_bias: PositionBias = NO_BIAS
    # The newest list that this model or a parent was fitted on, in seconds since 1970.
    fitted_until: float | None = None
    # How many of the novelty examples, from the first on, come from this run's data and not from a
    # parent's. Where nothing is said, all do.
    own_examples: dict[Role, int] = {}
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
    ledger: Ledger = field(default_factory=Ledger)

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
        return _digest(*self.files().values())

    def files(self) -> dict[str, bytes]:
        weights, unlisted = safetensors.torch.save(self._tensors()), self.ledger.unlisted
        manifest = self.manifest.model_dump() | {
            "format_version": FORMAT_VERSION,
            "unlisted_training": unlisted and unlisted.model_dump(),
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
        }
        return {WEIGHTS: weights, MANIFEST: json.dumps(manifest, indent=2).encode()}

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
        content_of = cache(content_of)
        fields = read_manifest(path, lambda: content_of(MANIFEST), FORMAT_VERSION)
        manifest = parse(Manifest, fields, path)
        unlisted: UnlistedTraining | None = None
        if manifest.format_version == 1:
            manifest, unlisted = _from_format_1(manifest)
        elif fields.get("unlisted_training"):
            unlisted = parse(UnlistedTraining, fields["unlisted_training"], path)
        try:
            tensors = safetensors.torch.load(content_of(WEIGHTS))
            for name, tensor in tensors.items():
                if not tensor.isfinite().all():
                    raise ValueError(f"{name} holds a NaN or an infinity")
            ledger = Ledger(unlisted=unlisted)
            if manifest.format_version > 1:
                if hashlib.sha256(content_of(WEIGHTS)).hexdigest() != fields["weights_sha256"]:
                    raise ValueError(f"its checksum differs from the one in {MANIFEST}")
                ledger = _take_ledger(tensors, unlisted)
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
        networks.requires_grad_(False).eval()
        bundle = cls(manifest, networks, novelty, model, plain, *catalogue, ledger)
        # Of the files as they are, so that an older bundle keeps the version that feedback names.
        vars(bundle)["digest"] = _digest(content_of(WEIGHTS), content_of(MANIFEST))
        return bundle

    def _tensors(self) -> dict[str, Tensor]:
        tensors = dict(self.networks.state_dict())
        shortlisters = self.shortlister, self.softmax_shortlister
        for of, shortlister in zip(_SHORTLISTS, shortlisters, strict=True):
            tensors[f"conformity.{of}"] = shortlister.conformity
        for role, index in self.novelty.items():
            tensors |= {f"novelty.{role}.{part}": getattr(index, part) for part in _PARTS}
        for name in _LEDGER_COLUMNS:
            column = getattr(self.ledger, name)
            # As signed numbers, which every reader of safetensors takes.
            tensors[f"ledger.{name}"] = torch.tensor(column.view(f"i{column.itemsize}"))
        if self.catalogue and self.catalogue_std is not None:
            tensors |= _catalogue_tensors(self.catalogue) | {"catalogue.std": self.catalogue_std}
        # A trained network's weights are views of one tensor, which safetensors refuses.
        return {name: tensor.clone() for name, tensor in tensors.items()}


def is_bundle_folder(model: str | PathLike[str]) -> bool:
    """A folder that only shares a registered model's name does not hide that model."""
    return not isinstance(model, str) or (Location.of(model) / MANIFEST).exists()


def _digest(weights: bytes, manifest: bytes) -> str:
    return hashlib.sha256(weights + manifest).hexdigest()[:12]


def _from_format_1(manifest: Manifest) -> tuple[Manifest, UnlistedTraining]:
    """Such a bundle has no ledger, and its position bias is the number in its recipe."""
    splitter, recipe = manifest.splitter, manifest.recipe
    if was_by_time := splitter.by == "time":
        # It may continue a model that was trained on undated lists, split by that day's default.
        splitter = Splitter(by="group", seed=recipe.get("split_seed", 0))
    unlisted = UnlistedTraining(
        splitter=splitter, was_by_time=was_by_time, fitted_until=manifest.fitted_until
    )
    bias = PositionBias.everywhere(recipe.get("position_bias", 0))
    return manifest.model_copy(update={"position_bias": bias}), unlisted


def _take_ledger(tensors: dict[str, Tensor], unlisted: UnlistedTraining | None) -> Ledger:
    identities, splits, queries = (tensors.pop(f"ledger.{n}").numpy() for n in _LEDGER_COLUMNS)
    return Ledger(identities.view(np.uint64), splits, queries.view(np.uint64), unlisted)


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
