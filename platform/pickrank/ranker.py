"""A loaded model: request in, reply out. The CLI, the server and MLflow all call this."""

import random
import uuid
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pickrank.bundle import MANIFEST, Bundle
from pickrank.data.cache import DiskCache
from pickrank.data.embedding import embed_items
from pickrank.data.encoders import Role
from pickrank.data.lists import Lists, ListsBuilder
from pickrank.data.records import Item, parse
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
    Result,
    Uncertainty,
    UncertaintyReply,
    UncertaintyRequest,
    Volume,
)
from pickrank.model.calibration import INTERVAL
from pickrank.model.gennorm import GenNorm
from pickrank.model.sampling import unit_samples
from pickrank.model.volume import gramian_volume
from pickrank.scoring import RankedList, Scorer, content_keys
from pickrank.settings import Limits

# A text, a vector, or an object of the record format.
ItemLike = str | Mapping[str, Any] | ArrayLike


class Ranker:
    """Ranks candidates for a query, and says how sure it is. Get one from `Ranker.load`."""

    def __init__(self, bundle: Bundle, name: str | None = None, version: str | None = None) -> None:
        self._bundle = bundle
        self._scorer = Scorer(bundle)
        self._limits = Limits.from_environment()
        self.name = name or bundle.manifest.name
        self.version = version or bundle.digest
        self._identity = ModelIdentity(name=self.name, version=self.version)

    @classmethod
    def load(cls, model: str | PathLike[str]) -> Self:
        """A bundle folder, NAME (its champion), NAME@alias, NAME/VERSION or a models:/ URI."""
        if is_bundle_folder(model):
            return cls(Bundle.load(Path(model)))
        # The one upward call: only a registry name needs MLflow.
        from pickrank.registry.versions import load_registered

        return cls(*load_registered(str(model)))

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
        return self._answer(parse(RankRequest, request))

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
            parse(UncertaintyRequest, request | {"return_samples": return_samples})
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
        return self._coherence(parse(CoherenceRequest, request))

    def _answer(self, request: RankRequest) -> RankReply:
        builder = ListsBuilder(self._limits, self._scorer.dim)
        builder.add(request)
        return next(self._answer_each(builder.build(), request))

    def _answer_each(
        self, lists: Lists, options: RankOptions, cache: DiskCache | None = None
    ) -> Iterator[RankReply]:
        self._limits.check("samples", options.samples, "samples")
        if options.explore and not options.samples:
            raise InputError("explore draws by probability, so `samples` must be above 0")
        if options.exact:
            draws = int(lists.lengths.max()) * options.samples
            self._limits.check("exact_draws", draws, "exact draws (candidates × samples)")
        tensors = self._scorer.tensors(self._scorer.prepare(lists, cache))
        for start, ranked in zip(lists.starts, self._scorer.rank_each(tensors), strict=True):
            yield self._reply(ranked, lists.ids[start + ranked.order].tolist(), options)

    def _reply(self, ranked: RankedList, ids: list[str], options: RankOptions) -> RankReply:
        request_id = uuid.uuid4().hex
        columns = {"index": ranked.order.tolist(), "id": ids, "score": ranked.scores.tolist()}
        shown, uncertainty = list(range(len(ids))), None
        if options.samples:
            calibration = self._bundle.manifest.calibration
            sampler = "exact" if options.exact else calibration.sampler
            sampled = ranked.sample(calibration.noise_scale, sampler, options.samples, options.seed)
            probabilities = ranked.probabilities(sampled)
            intervals = sampled.rank_intervals(calibration.temperature, options.seed)
            columns["probability"] = probabilities.tolist()
            columns["score_std"] = sampled.deviations.square().mean(dim=0).sqrt().tolist()
            columns["rank_interval"] = intervals.tolist()
            if options.explore and (chance := random.Random(request_id)).random() < options.explore:
                shown.insert(0, shown.pop(chance.choices(shown, columns["probability"])[0]))
            size, note = self._bundle.shortlister.size(probabilities, options.coverage)
            uncertainty = Uncertainty(
                confidence=probabilities[shown[0]],
                shortlist=ids[:size],
                coverage=options.coverage,
                query_std=calibration.noise_scale * ranked.query_std,
                novelty=ranked.novelty,
                samples=options.samples,
                note=note,
            )
        results = [
            Result(**{name: column[row] for name, column in columns.items()})
            for row in shown[: options.top_n]
        ]
        return RankReply(
            request_id=request_id, model=self._identity, results=results, uncertainty=uncertainty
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
        return torch.from_numpy(embed_items(inputs, role, self._scorer.encoder, self._scorer.dim))

    def _warm_up(self) -> None:
        """Loads the pretrained models and runs every step once, ahead of the first request."""
        item: dict[str, Any] = {"text": "ready", "base_score": 0}
        if not self._scorer.encoder:
            item["embedding"] = np.ones(self._scorer.dim)
        self.rank(item, [item], samples=min(DEFAULT_SAMPLES, self._limits.samples))


_SAMPLES_PER_PASS = 256


def is_bundle_folder(model: str | PathLike[str]) -> bool:
    """A folder that only shares a registered model's name does not hide that model."""
    return not isinstance(model, str) or (Path(model) / MANIFEST).exists()


def _rms_std(noise: GenNorm) -> list[float]:
    return noise.std.square().mean(dim=1).sqrt().tolist()
