"""A model as Python programs see it."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Self

import PIL.Image
import torch
from numpy.typing import ArrayLike

from pickrank.data.embedding import Embedder
from pickrank.data.readers.options import Data
from pickrank.data.readers.reader import Reader
from pickrank.encoders.pretrained import Role
from pickrank.errors import InputError
from pickrank.model.bundle import Bundle
from pickrank.model.model import Responder
from pickrank.nn.online import OnlineLearner
from pickrank.schema.records import Record, parse
from pickrank.schema.requests import (
    DEFAULT_COVERAGE,
    DEFAULT_SAMPLES,
    CoherenceReply,
    CoherenceRequest,
    RankReply,
    RankRequest,
    UncertaintyReply,
    UncertaintyRequest,
)
from pickrank.system.storage import Location, scratch_folder
from pickrank.training.calibrate import recalibrate

# A text, a vector, an image or its Path, or an object of the record format.
ItemLike = str | Mapping[str, Any] | ArrayLike | PIL.Image.Image | PathLike[str]
Ids = str | int | Sequence[str | int]

# A Python caller may name images by path. A request may not.
_HERE = Location(".")


class Ranker:
    """Ranks candidates for a query, and says how sure it is. Get one from `Ranker.load`."""

    def __init__(self, responder: Responder) -> None:
        self._responder = responder
        self._learner: OnlineLearner | None = None

    @classmethod
    def load(cls, model: str | PathLike[str]) -> Self:
        """A bundle folder, NAME (its champion), NAME@alias, NAME/VERSION or a models:/ URI."""
        return cls(Responder.load(model))

    @property
    def name(self) -> str:
        return self._responder.name

    @property
    def version(self) -> str:
        """Its number in the registry, or else a hash of its bundle."""
        return self._responder.version

    def __str__(self) -> str:
        return str(self._responder)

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
        return self._responder.rank(parse(RankRequest, request, folder=_HERE))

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
        return self._responder.uncertainty(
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
        return self._responder.coherence(parse(CoherenceRequest, request, folder=_HERE))

    def learn(
        self, query: ItemLike, candidates: Sequence[ItemLike] | ArrayLike, chosen: Ids
    ) -> dict[str, float]:
        """Takes one DPO step towards a pick. `chosen` holds ids, or positions where there are none.

        Returns `DPOTrainer.update`'s report. Probabilities are stale until `recalibrate`.
        """
        record = {"query": query, "candidates": candidates, "chosen": chosen}
        model, bundle = self._responder, self._responder.bundle
        tensors = model.scorer.tensors(model.prepare(parse(Record, record, folder=_HERE)))
        self._learner = self._learner or OnlineLearner(bundle.networks.head, _online_beta(bundle))
        report = self._learner.learn(tensors.take(torch.arange(1)).batch, tensors.labels)
        if report["pairs"]:
            learned = bundle.with_head(self._learner.snapshot())
            self._responder = model.with_networks_of(learned, "unsaved")
        return report

    def recalibrate(self, data: Data) -> None:
        """Fits probabilities and shortlists again, on lists that the model has not learned from."""
        scorer = self._responder.scorer
        reader = Reader(dim=scorer.dim, catalogue=scorer.bundle.catalogue)
        with scratch_folder() as spill:
            bundle = recalibrate(scorer, reader.corpus(data, spill))
        self._responder = self._responder.with_networks_of(bundle, bundle.digest)

    def save(self, folder: str | PathLike[str]) -> None:
        """Writes a bundle, which `Ranker.load` and `pickrank register` take."""
        if self._responder.bundle.manifest.calibration.is_stale:
            raise InputError("the weights have changed since calibration; call recalibrate first")
        self._responder.bundle.save(folder)


def _online_beta(bundle: Bundle) -> float:
    """One over the temperature, so that a pick counts the same whatever the scores' scale.

    A head that is still the base has no scale of its own yet, and takes its recipe's.
    """
    if bundle.networks.head.is_base:
        return float(bundle.manifest.recipe["beta"])
    return 1 / bundle.manifest.calibration.softmax_temperature


def responder_of(model: Ranker | str | PathLike[str], embedder: Embedder) -> Responder:
    """For a function that takes a model either loaded or by name."""
    if isinstance(model, Ranker):
        return Responder(model._responder.bundle, model.name, model.version, embedder)
    return Responder.load(model, embedder)
