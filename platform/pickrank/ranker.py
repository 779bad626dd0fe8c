"""A loaded model: request in, reply out. The CLI, the server and MLflow all call this."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, Self

import numpy as np
import PIL.Image
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pickrank.bundle import MANIFEST, Bundle
from pickrank.calibrate import recalibrate
from pickrank.data.builder import DimCheck, ListsBuilder
from pickrank.data.contents import Contents
from pickrank.data.embedding import NO_ENCODER, Embedder
from pickrank.data.encoders import Role
from pickrank.data.formats.options import Data
from pickrank.data.lists import Lists
from pickrank.data.readers import Reader
from pickrank.data.records import Item, Record, ShownList, parse
from pickrank.errors import InputError
from pickrank.messages import (
    DEFAULT_COVERAGE,
    DEFAULT_SAMPLES,
    CoherenceReply,
    CoherenceRequest,
    InputUncertainty,
    ModelIdentity,
    RankOptions,
    RankReply,
    RankRequest,
    UncertaintyReply,
    UncertaintyRequest,
    Volume,
)
from pickrank.model.calibration import INTERVAL
from pickrank.model.gennorm import GenNorm
from pickrank.model.online import OnlineLearner
from pickrank.model.sampling import unit_samples
from pickrank.model.volume import gramian_volume
from pickrank.replies import Answer, answer, check_options
from pickrank.scoring import Scorer, content_keys
from pickrank.settings import Limits
from pickrank.storage import Location, scratch_folder

# A text, a vector, an image or its Path, or an object of the record format.
ItemLike = str | Mapping[str, Any] | ArrayLike | PIL.Image.Image | PathLike[str]
Ids = str | int | Sequence[str | int]

# A Python caller may name images by path. A request may not.
_HERE = Location(".")
_SAMPLES_PER_PASS = 256


class Ranker:
    """Ranks candidates for a query, and says how sure it is. Get one from `Ranker.load`."""

    def __init__(
        self,
        bundle: Bundle,
        name: str | None = None,
        version: str | None = None,
        embedder: Embedder | None = None,
    ) -> None:
        self._bundle = bundle
        self._scorer = Scorer(bundle, embedder)
        self._learner: OnlineLearner | None = None
        self._limits = Limits.from_environment()
        self.name = name or bundle.manifest.name
        self.version = version or bundle.digest

    @classmethod
    def load(cls, model: str | PathLike[str]) -> Self:
        """A bundle folder, NAME (its champion), NAME@alias, NAME/VERSION or a models:/ URI."""
        return cls(*load_bundle(model))

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"

    def rank(
        self,
        query: ItemLike,
        candidates: Sequence[ItemLike] | ArrayLike,
        *,
        top_n: int | None = None,
        samples: int = DEFAULT_SAMPLES,
        coverage: float = DEFAULT_COVERAGE,
        seed: int = 0,
        exact: bool = False,
        explore: float = 0.0,
    ) -> RankReply:
        """The same as `POST /v1/rank`."""
        request = {"query": query, "candidates": candidates, "top_n": top_n, "samples": samples}
        request |= {"coverage": coverage, "seed": seed, "exact": exact, "explore": explore}
        return self._answer(parse(RankRequest, request, folder=_HERE))

    def uncertainty(
        self,
        inputs: Sequence[ItemLike] | ArrayLike,
        *,
        role: Role = "query",
        return_samples: bool = False,
        samples: int = DEFAULT_SAMPLES,
        seed: int = 0,
    ) -> UncertaintyReply:
        """The same as `POST /v1/uncertainty`."""
        request = {"inputs": inputs, "role": role, "samples": samples, "seed": seed}
        return self._uncertainty(
            parse(UncertaintyRequest, request | {"return_samples": return_samples}, folder=_HERE)
        )

    def coherence(
        self,
        inputs: Sequence[ItemLike] | ArrayLike,
        *,
        role: Role = "query",
        samples: int = DEFAULT_SAMPLES,
        seed: int = 0,
    ) -> CoherenceReply:
        """The same as `POST /v1/coherence`."""
        request = {"inputs": inputs, "role": role, "samples": samples, "seed": seed}
        return self._coherence(parse(CoherenceRequest, request, folder=_HERE))

    def learn(
        self, query: ItemLike, candidates: Sequence[ItemLike] | ArrayLike, chosen: Ids
    ) -> dict[str, float]:
        """Takes one DPO step towards a pick. `chosen` holds ids, or positions where there are none.

        Returns `DPOTrainer.update`'s report. Probabilities are stale until `recalibrate`.
        """
        record = {"query": query, "candidates": candidates, "chosen": chosen}
        tensors = self._scorer.tensors(self._prepare(parse(Record, record, folder=_HERE)))
        temperature = self._bundle.manifest.calibration.softmax_temperature
        self._learner = self._learner or OnlineLearner(self._bundle.networks.head, temperature)
        report = self._learner.learn(tensors.take(torch.arange(1)).batch, tensors.labels)
        if report["pairs"]:
            self._use(self._bundle.with_head(self._learner.snapshot()), version="unsaved")
        return report

    def recalibrate(self, data: Data) -> None:
        """Fits probabilities and shortlists again, on lists that the model has not learned from."""
        reader = Reader(dim=self._scorer.dim, catalogue=self._bundle.catalogue)
        with scratch_folder() as spill:
            self._use(recalibrate(self._scorer, reader.corpus(data, spill)))

    def save(self, folder: str | PathLike[str]) -> None:
        """Writes a bundle, which `Ranker.load` and `pickrank register` take."""
        if self._bundle.manifest.calibration.is_stale:
            raise InputError("the weights have changed since calibration; call recalibrate first")
        self._bundle.save(folder)

    def _use(self, bundle: Bundle, version: str | None = None) -> None:
        self._bundle = bundle
        self._scorer = self._scorer.with_networks_of(bundle)
        self.version = version or bundle.digest

    @property
    def _identity(self) -> ModelIdentity:
        return ModelIdentity(name=self.name, version=self.version)

    def _prepare(self, shown: ShownList) -> Lists:
        builder = ListsBuilder(self._limits, self._scorer.dim, self._bundle.catalogue)
        builder.add(shown)
        return self._scorer.prepare(builder.build())

    def _answer(self, request: RankRequest) -> RankReply:
        return next(self._answer_each(self._prepare(request), request)).reply

    def _answer_each(self, prepared: Lists, options: RankOptions) -> Iterator[Answer]:
        sampler = self._bundle.manifest.calibration.sampler
        check_options(options, int(prepared.lengths.max()), self._limits, sampler)
        ranked_lists = self._scorer.rank_each(self._scorer.tensors(prepared))
        for start, ranked in zip(prepared.starts, ranked_lists, strict=True):
            yield answer(
                ranked, prepared.ids[start + ranked.order].tolist(), options, self._identity
            )

    def _uncertainty(self, request: UncertaintyRequest) -> UncertaintyReply:
        self._limits.check("candidates", len(request.inputs), "inputs")
        self._limits.check("samples", request.samples, "samples")
        if request.return_samples:
            values = len(request.inputs) * request.samples * self._scorer.dim
            self._limits.check("returned_values", values, "numbers (inputs × samples × length)")
        vectors = self._vectors(request.inputs, request.role)
        noise = self._scorer.noise(vectors, request.role)
        novelty = self._bundle.novelty[request.role](vectors).tolist()
        results = []
        for index, std in enumerate(_rms_std(noise)):
            results.append(result := InputUncertainty(index=index, std=std, novelty=novelty[index]))
            if request.return_samples:
                # A generator of its own, so that an input's samples do not depend on the others.
                generator = torch.Generator().manual_seed(request.seed)
                own = GenNorm(*(parameter[index] for parameter in noise))
                result.samples = unit_samples(own, request.samples, generator).tolist()
        return UncertaintyReply(model=self._identity, results=results)

    def _coherence(self, request: CoherenceRequest) -> CoherenceReply:
        self._limits.check("samples", request.samples, "samples")
        vectors = self._vectors(request.inputs, request.role)
        noise = self._scorer.noise(vectors[content_keys(vectors).argsort()], request.role)
        generator = torch.Generator().manual_seed(request.seed)
        counts = [len(part) for part in torch.arange(request.samples).split(_SAMPLES_PER_PASS)]
        volumes = torch.cat([gramian_volume(unit_samples(noise, n, generator)) for n in counts])
        volume = Volume(
            mean=float(volumes.mean()),
            std=float(volumes.std(correction=0)),
            interval=np.quantile(volumes, [(1 - INTERVAL) / 2, (1 + INTERVAL) / 2]).tolist(),
        )
        return CoherenceReply(model=self._identity, volume=volume, samples=request.samples)

    def _vectors(self, inputs: Sequence[Item], role: Role) -> Tensor:
        dim, encoder = self._scorer.dim, self._bundle.manifest.encoder
        given = {f"inputs[{n}]": item.embedding for n, item in enumerate(inputs) if item.embedding}
        DimCheck(dim).accept(given, "")
        contents = Contents.of([item.content for item in inputs], dim)
        if encoder:
            contents = self._scorer.embedder.contents(contents, encoder, role)
        elif len(rows := contents.unembedded):
            raise InputError(f"inputs[{rows[0]}]: {NO_ENCODER}")
        return torch.from_numpy(contents.vectors)

    def _warm_up(self) -> None:
        """Loads the pretrained models and runs every step once, ahead of the first request."""
        item: dict[str, Any] = {"text": "ready", "base_score": 0}
        if not self._bundle.manifest.encoder:
            item["embedding"] = np.ones(self._scorer.dim)
        self.rank(item, [item], samples=min(DEFAULT_SAMPLES, self._limits.samples))


def load_bundle(model: str | PathLike[str]) -> tuple[Bundle, str | None, str | None]:
    """With its name and version, if it is registered."""
    if is_bundle_folder(model):
        return Bundle.load(model), None, None
    # The one upward call: only a registry name needs MLflow.
    from pickrank.registry.versions import load_registered

    return load_registered(str(model))


def is_bundle_folder(model: str | PathLike[str]) -> bool:
    """A folder that only shares a registered model's name does not hide that model."""
    return not isinstance(model, str) or (Location.of(model) / MANIFEST).exists()


def _rms_std(noise: GenNorm) -> list[float]:
    return noise.std.square().mean(dim=1).sqrt().tolist()
