"""A bundle: a model on disk, as a JSON manifest, weights and items. Loading runs no pickle."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from pickrank.data.arrays import Array
from pickrank.data.ledger import Ledger, UnlistedTraining
from pickrank.encoders.tuned import TunedWeights
from pickrank.errors import InputError, first_line
from pickrank.model.manifest import Manifest
from pickrank.model.model import Model
from pickrank.nn.networks import Networks
from pickrank.sampling.novelty import NoveltyIndex
from pickrank.schema.parsing import parse
from pickrank.schema.records import ROLES
from pickrank.schema.replies import ModelIdentity
from pickrank.stored.catalogue_file import catalogue_file, read_catalogue
from pickrank.stored.older_bundles import NEVER_RELEASED, take_older_catalogue, upgraded
from pickrank.system.shared_files import Content, pieces, shared
from pickrank.system.storage import Location, Place, read_manifest, writing_folder

FORMAT_VERSION = 6
MANIFEST = "bundle.json"
WEIGHTS = "weights.safetensors"
# Only in a bundle whose encoder or cross-encoder is tuned. The manifest has its SHA-256.
TUNED = "tuned.safetensors"
# Only in a bundle with a catalogue. The manifest has its SHA-256.
CATALOGUE = "catalogue.arrow"

# A bundle's files by their names.
BundleFiles = Mapping[str, Content]

# In the manifest, an array is an object with this one key, and its name among the weights.
_TENSOR = "tensor"
_NOVELTY_PARTS = ("examples", "held_out")
_LEDGER_COLUMNS = ("identities", "splits", "folds", "queries")


class StoredFiles(dict[str, Content]):
    """A bundle's files, each of which is read in pieces when it is first asked for."""

    def __init__(self, read: Callable[[str], Iterable[Content]]) -> None:
        self._read = read

    @classmethod
    def of(cls, folder: Location) -> Self:
        return cls(lambda name: pieces((folder / name).open()))

    def __missing__(self, name: str) -> Content:
        if name == CATALOGUE:
            sha256 = json.loads(bytes(self[MANIFEST]))["catalogue_sha256"]
            return self.setdefault(name, shared(sha256, lambda: self._read(name)))
        return self.setdefault(name, b"".join(self._read(name)))


def is_bundle_folder(model: str | PathLike[str]) -> bool:
    """Whether the model is named by a folder. One that merely shares a model's name is not."""
    return not isinstance(model, str) or (Location.of(model) / MANIFEST).exists()


def save_bundle(model: Model, folder: Place) -> None:
    """Writes a new folder, whole or not at all."""
    with writing_folder(Location.of(folder)) as scratch:
        for name, content in bundle_files(model).items():
            (scratch / name).write_bytes(content)


def load_bundle(folder: Place) -> Model:
    location = Location.of(folder)
    return read_bundle(StoredFiles.of(location), str(location))


def bundle_files(model: Model) -> BundleFiles:
    """Returns the model's files, in the newest format. The manifest comes last."""
    tensors, unlisted = _tensors(model), model.ledger.unlisted

    def stored_apart(array: Array) -> dict[str, str]:
        name = f"arrays.{len(tensors)}"
        tensors[name] = torch.tensor(array.values)
        return {_TENSOR: name}

    fields = json.loads(json.dumps(model.manifest.model_dump(), default=stored_apart))
    weights = safetensors.torch.save(tensors)
    manifest = {
        "format_version": FORMAT_VERSION,
        **fields,
        "unlisted_training": unlisted.model_dump() if unlisted else None,
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
    }
    files: dict[str, Content] = {}
    if model.manifest.tuned:
        files[TUNED] = model.manifest.tuned.content
    if model.catalogue:
        files[CATALOGUE] = catalogue_file(model.catalogue)
        manifest["catalogue_sha256"] = hashlib.sha256(files[CATALOGUE]).hexdigest()
    return files | {WEIGHTS: weights, MANIFEST: json.dumps(manifest, indent=2).encode()}


def digest(files: BundleFiles) -> str:
    """Returns the hash that stands for the version of a model that comes from no registry."""
    return hashlib.sha256(b"".join([files[WEIGHTS], files[MANIFEST]])).hexdigest()[:12]


def manifest_of(files: BundleFiles) -> Manifest:
    """Reads the manifest of a bundle that is known to be sound, and builds no network."""
    tensors = safetensors.torch.load(bytes(files[WEIGHTS]))
    stored = upgraded(_with_arrays(json.loads(bytes(files[MANIFEST])), tensors), tensors)
    return _with_tuned(parse(Manifest, stored, MANIFEST), files, TUNED)


def read_bundle(files: BundleFiles, folder: str) -> Model:
    """Reads a bundle. `folder` names the place of its files in errors."""
    path, reading = f"{folder}/{MANIFEST}", WEIGHTS
    stored = read_manifest(path, lambda: bytes(files[MANIFEST]), FORMAT_VERSION)
    if (stored_as := int(stored["format_version"])) in NEVER_RELEASED:
        raise InputError(
            f"{path}: has format version {stored_as}, which no release wrote; train again"
        )
    try:
        tensors = safetensors.torch.load(bytes(files[WEIGHTS]))
        for name, tensor in tensors.items():
            if not tensor.isfinite().all():
                raise ValueError(f"{name} holds a NaN or an infinity")
        if stored_as > 1 and hashlib.sha256(files[WEIGHTS]).hexdigest() != stored["weights_sha256"]:
            raise ValueError(f"its checksum differs from the one in {MANIFEST}")
        stored = upgraded(_with_arrays(stored, tensors), tensors)
        unlisted = None
        if stored.get("unlisted_training"):
            unlisted = parse(UnlistedTraining, stored["unlisted_training"], path)
        ledger = _take_ledger(tensors, unlisted) if stored_as > 1 else Ledger(unlisted=unlisted)
        manifest = parse(Manifest, stored, path)
        manifest = _with_tuned(manifest, files, f"{folder}/{TUNED}")
        # Of the files as they are, so that an older bundle keeps the version that feedback names.
        identity = ModelIdentity(name=manifest.name, version=digest(files))
        encoder = manifest.encoder and manifest.encoder.frozen
        catalogue = take_older_catalogue(tensors, encoder)
        model = _model(identity, manifest, ledger, tensors)
        if "catalogue_sha256" in stored:
            reading = CATALOGUE
            catalogue = read_catalogue(files[CATALOGUE], encoder)
        return replace(model, catalogue=catalogue)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{folder}/{reading}: is damaged ({first_line(error)}); restore it, or train again"
        ) from error


def _with_tuned(manifest: Manifest, files: BundleFiles, path: str) -> Manifest:
    """Puts the content of the tuned weights into the pin that names them."""
    if not manifest.tuned:
        return manifest
    with suppress(OSError, KeyError):
        if (weights := TunedWeights.of_file(bytes(files[TUNED]))) == manifest.tuned:
            return manifest.with_weights(weights)
    raise InputError(f"{path}: is missing or damaged; restore it, or train again")


def _tensors(model: Model) -> dict[str, Tensor]:
    tensors = dict(model.networks.state_dict())
    for role, index in model.novelty.items():
        for part in _NOVELTY_PARTS:
            tensors[f"novelty.{role}.{part}"] = getattr(index, part)
    for name in _LEDGER_COLUMNS:
        column = getattr(model.ledger, name)
        # As signed numbers, which every reader of safetensors takes.
        tensors[f"ledger.{name}"] = torch.tensor(column.view(f"i{column.itemsize}"))
    if model.catalogue_std is not None:
        tensors["catalogue.std"] = model.catalogue_std
    # A trained network's weights are views of one tensor, which safetensors refuses.
    return {name: tensor.clone() for name, tensor in tensors.items()}


def _model(
    identity: ModelIdentity, manifest: Manifest, ledger: Ledger, tensors: dict[str, Tensor]
) -> Model:
    """Takes each part out of `tensors`. What is left must be exactly the networks' weights."""
    novelty = {}
    for role in ROLES:
        examples, held_out = (tensors.pop(f"novelty.{role}.{part}") for part in _NOVELTY_PARTS)
        novelty[role] = NoveltyIndex(examples, held_out)
    catalogue_std = tensors.pop("catalogue.std", None)
    with torch.device("meta"):
        networks = Networks(manifest.shapes, manifest.signal_dim)
    networks.load_state_dict(tensors, assign=True)
    return Model(
        identity=identity,
        manifest=manifest,
        networks=networks.requires_grad_(False).eval(),
        novelty=novelty,
        catalogue_std=catalogue_std,
        ledger=ledger,
    )


def _with_arrays(stored: Any, tensors: dict[str, Tensor]) -> Any:
    """Takes the manifest's arrays out of `tensors`, and puts them where the manifest names them."""
    if isinstance(stored, list):
        return [_with_arrays(value, tensors) for value in stored]
    if not isinstance(stored, dict):
        return stored
    if stored.keys() == {_TENSOR}:
        return Array(tensors.pop(stored[_TENSOR]).numpy())
    return {key: _with_arrays(value, tensors) for key, value in stored.items()}


def _take_ledger(tensors: dict[str, Tensor], unlisted: UnlistedTraining | None) -> Ledger:
    identities, splits, folds, queries = (
        tensors.pop(f"ledger.{n}").numpy() for n in _LEDGER_COLUMNS
    )
    return Ledger(identities.view(np.uint64), splits, folds, queries.view(np.uint64), unlisted)
