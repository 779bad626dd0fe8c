"""One version of a model: checked request in, reply out. `Ranker`, the CLI and servers call it."""

from collections.abc import Iterator, Sequence
from copy import copy
from os import PathLike
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pickrank.data.builder import DimCheck, ListsBuilder
from pickrank.data.contents import Contents
from pickrank.data.embedding import NO_ENCODER, Embedder
from pickrank.data.lists import Lists
from pickrank.encoders.pretrained import Role
from pickrank.errors import InputError
from pickrank.model.answering import Answer, answer
from pickrank.model.bundle import Bundle, is_bundle_folder
from pickrank.model.scoring import Scorer, content_keys
from pickrank.nn.gennorm import GenNorm
from pickrank.schema.records import Item, ShownList, parse
from pickrank.schema.requests import (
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
from pickrank.settings import Limits
from pickrank.uncertainty.calibration import INTERVAL
from pickrank.uncertainty.sampling import unit_samples
from pickrank.uncertainty.volume import gramian_volume

_SAMPLES_PER_PASS = 256


class Responder:
    """It never changes, so a reply's numbers belong to the version that the reply names."""

    def __init__(
        self,
        bundle: Bundle,
        name: str | None = None,
        version: str | None = None,
        embedder: Embedder | None = None,
    ) -> None:
        self.scorer = Scorer(bundle, embedder)
        self.name = name or bundle.manifest.name
        self.version = version or bundle.digest
        self._limits = Limits.from_environment()

    @classmethod
    def load(cls, model: str | PathLike[str], embedder: Embedder | None = None) -> Self:
        if is_bundle_folder(model):
            return cls(Bundle.load(model), embedder=embedder)
        # The one upward call: only a registry name needs MLflow.
        from pickrank.registry.versions import load_registered

        return cls(*load_registered(str(model)), embedder)

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"

    @property
    def bundle(self) -> Bundle:
        return self.scorer.bundle

    @property
    def identity(self) -> ModelIdentity:
        return ModelIdentity(name=self.name, version=self.version)

    def with_networks_of(self, bundle: Bundle, version: str) -> Self:
        changed = copy(self)
        changed.scorer, changed.version = self.scorer.with_networks_of(bundle), version
        return changed

    def prepare(self, shown: ShownList) -> Lists:
        builder = ListsBuilder(self._limits, self.scorer.dim, self.bundle.catalogue)
        builder.add(shown)
        return self.scorer.prepare(builder.build())

    def rank(self, request: RankRequest) -> RankReply:
        return next(self.answer_each(self.prepare(request), request)).reply

    def answer_each(self, prepared: Lists, options: RankOptions) -> Iterator[Answer]:
        self.check(options, int(prepared.lengths.max()))
        ranked_lists = self.scorer.rank_each(self.scorer.tensors(prepared))
        for start, ranked in zip(prepared.starts, ranked_lists, strict=True):
            ids = prepared.ids[start + ranked.order].tolist()
            yield answer(ranked, ids, options, self.identity)

    def check(self, options: RankOptions, longest_list: int = 1) -> None:
        """With the model's own sampler, the default count of samples is always allowed."""
        self._limits.check("samples", options.samples, "samples")
        if options.explore and not options.samples:
            raise InputError("explore draws by probability, so `samples` must be above 0")
        is_exact = self.bundle.manifest.calibration.sampler == "exact"
        if options.exact or (is_exact and options.samples > DEFAULT_SAMPLES):
            draws = longest_list * options.samples
            self._limits.check("exact_draws", draws, "exact draws (candidates × samples)")

    def uncertainty(self, request: UncertaintyRequest) -> UncertaintyReply:
        self._limits.check("candidates", len(request.inputs), "inputs")
        self._limits.check("samples", request.samples, "samples")
        if request.return_samples:
            values = len(request.inputs) * request.samples * self.scorer.dim
            self._limits.check("returned_values", values, "numbers (inputs × samples × length)")
        vectors = self._vectors(request.inputs, request.role)
        noise = self.scorer.noise(vectors, request.role)
        novelty = self.bundle.novelty[request.role](vectors).tolist()
        results = []
        for index, std in enumerate(_rms_std(noise)):
            results.append(result := InputUncertainty(index=index, std=std, novelty=novelty[index]))
            if request.return_samples:
                # A generator of its own, so that an input's samples do not depend on the others.
                generator = torch.Generator().manual_seed(request.seed)
                own = GenNorm(*(parameter[index] for parameter in noise))
                result.samples = unit_samples(own, request.samples, generator).tolist()
        return UncertaintyReply(model=self.identity, results=results)

    def coherence(self, request: CoherenceRequest) -> CoherenceReply:
        self._limits.check("samples", request.samples, "samples")
        vectors = self._vectors(request.inputs, request.role)
        noise = self.scorer.noise(vectors[content_keys(vectors).argsort()], request.role)
        generator = torch.Generator().manual_seed(request.seed)
        counts = [len(part) for part in torch.arange(request.samples).split(_SAMPLES_PER_PASS)]
        volumes = torch.cat([gramian_volume(unit_samples(noise, n, generator)) for n in counts])
        volume = Volume(
            mean=float(volumes.mean()),
            std=float(volumes.std(correction=0)),
            interval=np.quantile(volumes, [(1 - INTERVAL) / 2, (1 + INTERVAL) / 2]).tolist(),
        )
        return CoherenceReply(model=self.identity, volume=volume, samples=request.samples)

    def _vectors(self, inputs: Sequence[Item], role: Role) -> Tensor:
        dim, encoder = self.scorer.dim, self.bundle.manifest.encoder
        given = {f"inputs[{n}]": item.embedding for n, item in enumerate(inputs) if item.embedding}
        DimCheck(dim).accept(given, "")
        contents = Contents.of([item.content for item in inputs], dim)
        if encoder:
            contents = self.scorer.embedder.contents(contents, encoder, role)
        elif len(rows := contents.unembedded):
            raise InputError(f"inputs[{rows[0]}]: {NO_ENCODER}")
        return torch.from_numpy(contents.vectors)

    def warm_up(self) -> None:
        """Loads the pretrained models and runs every step once, ahead of the first request."""
        item: dict[str, Any] = {"text": "ready", "base_score": 0}
        if not self.bundle.manifest.encoder:
            item["embedding"] = np.ones(self.scorer.dim)
        samples = min(DEFAULT_SAMPLES, self._limits.samples)
        self.rank(parse(RankRequest, {"query": item, "candidates": [item], "samples": samples}))


def _rms_std(noise: GenNorm) -> list[float]:
    return noise.std.square().mean(dim=1).sqrt().tolist()
