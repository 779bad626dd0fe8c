"""`Ranker`: a model as Python programs see it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import PIL.Image
import torch
from numpy.typing import ArrayLike

from pickrank.errors import InputError, suggest
from pickrank.model.answering import answer, answer_all, as_lists
from pickrank.model.input_uncertainty import input_coherence, input_uncertainty
from pickrank.model.model import Model
from pickrank.nn.online import OnlineLearner
from pickrank.registry.names import ModelReference
from pickrank.schema.parsing import Context, Schema, parse
from pickrank.schema.records import Record, Role
from pickrank.schema.replies import CoherenceReply, ModelIdentity, RankReply, UncertaintyReply
from pickrank.schema.requests import (
    DEFAULT_COVERAGE,
    DEFAULT_SAMPLES,
    CoherenceRequest,
    RankOptions,
    RankRequest,
    UncertaintyRequest,
)
from pickrank.settings import Limits
from pickrank.stored.bundle import bundle_files, digest, is_bundle_folder, load_bundle, save_bundle
from pickrank.system.storage import Location, scratch_folder

if TYPE_CHECKING:
    from pickrank.ingest.options import Data

# A text, a vector, an image or its Path, or an object of the record format.
ItemLike = str | Mapping[str, Any] | ArrayLike | PIL.Image.Image | PathLike[str]
Items = Sequence[ItemLike] | ArrayLike


class Ranker:
    """Ranks candidates for a query, and says how sure it is. Get one from `Ranker.load`.

    A query or a candidate is a text, a vector, a Pillow image or its `Path`, or a dict as in the
    record format, such as `{"id": "k1"}` for an item of the catalogue. A call with wrong input
    raises `InputError`.

    Example:
        >>> from pickrank import Ranker
        >>> ranker = Ranker.load("support/1")
        >>> reply = ranker.rank("I forgot my password", ["Track an order", "Reset your password"])
        >>> [result.index for result in reply.results]
        [1, 0]
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._limits = Limits.from_environment()
        self._learner: OnlineLearner | None = None

    @classmethod
    def load(cls, model: str | PathLike[str]) -> Self:
        """Loads a model. An alias is resolved once, so the ranker does not follow it.

        Args:
            model: A bundle folder, NAME (its champion), NAME@alias, NAME/VERSION or a models:/ URI.
        """
        return cls(load_model(model))

    @property
    def name(self) -> str:
        """The model's name."""
        return self._model.identity.name

    @property
    def version(self) -> str:
        """The model's number in the registry, or else a hash of its bundle."""
        return self._model.identity.version

    def __str__(self) -> str:
        return str(self._model)

    def rank(
        self,
        query: ItemLike | None = None,
        candidates: Items | None = None,
        *,
        history: Sequence[str | int | Mapping[str, Any]] | None = None,
        exclude: Sequence[str | int] | None = None,
        filter: Mapping[str, Any] | None = None,
        top_n: int | None = None,
        samples: int = DEFAULT_SAMPLES,
        coverage: float = DEFAULT_COVERAGE,
        seed: int = 0,
        exact: bool = False,
        explore: float = 0.0,
        precision: float | None = None,
        explain: bool = False,
    ) -> RankReply:
        """Orders the candidates, as `POST /v1/rank` does.

        Args:
            query: What the candidates are ranked for. It may be left out if training had none.
                `{"id": "k1"}` asks for items like that one.
            candidates: One or more. One with no id goes by its position, from 0. Left out, they
                come from the model's catalogue.
            history: What this user picked before, oldest first, as ids or as items.
            exclude: The ids of items to leave out.
            filter: Keeps the items whose features match every key: a value, any of a list, or a
                range such as `{"max": 20}`.
            top_n: How many results to return. By default, all.
            samples: The number of Monte-Carlo samples. With 0, there is no uncertainty.
            coverage: How often the shortlist should hold the pick.
            seed: Selects the Monte-Carlo draws.
            exact: Whether to run the heads on every sampled vector, which is slow.
            explore: The chance that one draw of the scores gives the order, and not their mean.
            precision: The share of answers that must be right. The reply then has a `decision`.
            explain: Whether each result gets `contributions`: what each input adds to its score.

        Returns:
            A reply whose `results` are best first, and whose `uncertainty` has the confidence, the
            shortlist and the novelty. Its `model_dump()` is the route's JSON.

        Example:
            >>> reply = ranker.rank("Where is my parcel?", ["Track an order", "Close my account"])
            >>> round(sum(result.probability for result in reply.results), 6)
            1.0
            >>> reply.uncertainty.confidence == reply.results[0].probability
            True
        """
        request = self._parse(
            RankRequest,
            query=query,
            candidates=candidates,
            history=history,
            exclude=exclude,
            filter=filter,
            top_n=top_n,
            samples=samples,
            coverage=coverage,
            seed=seed,
            exact=exact,
            explore=explore,
            precision=precision,
            explain=explain,
        )
        return answer(self._model, request, self._limits)

    def rank_many(
        self, requests: Iterable[str | Mapping[str, Any]], **options: Any
    ) -> list[RankReply]:
        """Ranks many lists in one call, which is faster than calling `rank` for each.

        Args:
            requests: Each is a dict with `query`, `candidates` and `history` as `rank` takes them,
                or only a query's text, for which the whole catalogue is ranked.
            **options: The options of `rank`, such as `top_n`. They hold for every list.

        Returns:
            A reply for each request, in order.

        Example:
            >>> candidates = ["Track an order", "Reset your password"]
            >>> queries = ["Where is my parcel?", "I forgot my password"]
            >>> requests = [{"query": query, "candidates": candidates} for query in queries]
            >>> [reply.results[0].index for reply in ranker.rank_many(requests, top_n=1)]
            [0, 1]
        """
        narrowing = {name: options.pop(name) for name in ("exclude", "filter") if name in options}
        for name in options.keys() - RankOptions.model_fields.keys():
            raise TypeError(f"unknown option {name!r}; {suggest(name, RankOptions.model_fields)}")
        if isinstance(requests, str | Mapping):
            raise InputError("rank_many takes a list of requests; for one, call rank")
        options, parsed = self._parse(RankOptions, **options).model_dump() | narrowing, []
        context = Context(self._limits, Location("."))
        for number, each in enumerate(requests):
            fields = dict(each) if isinstance(each, Mapping) else {"query": each}
            for name in fields.keys() & options.keys():
                raise InputError(f"requests[{number}].{name}: give it to rank_many as a keyword")
            parsed.append(parse(RankRequest, fields | options, f"requests[{number}]", context))
        return answer_all(self._model, parsed, self._limits)

    def uncertainty(
        self,
        inputs: Items,
        *,
        role: Role = "query",
        return_samples: bool = False,
        samples: int = DEFAULT_SAMPLES,
        seed: int = 0,
    ) -> UncertaintyReply:
        """Says how unsure the model is of each input, as `POST /v1/uncertainty` does.

        Args:
            inputs: One or more queries or candidates.
            role: Which of those two they are.
            return_samples: Whether to return each input's sampled unit vectors.
            samples: How many of those.
            seed: Selects the draws.

        Returns:
            A reply whose `results` have each input's `std`, and its `novelty` from 0 to 1.

        Example:
            >>> reply = ranker.uncertainty(["I forgot my password", "Mitochondria make ATP"])
            >>> familiar, strange = reply.results
            >>> familiar.novelty < strange.novelty
            True
        """
        request = self._parse(
            UncertaintyRequest,
            inputs=inputs,
            role=role,
            return_samples=return_samples,
            samples=samples,
            seed=seed,
        )
        return input_uncertainty(self._model, request, self._limits)

    def coherence(
        self,
        inputs: Items,
        *,
        role: Role = "query",
        samples: int = DEFAULT_SAMPLES,
        seed: int = 0,
    ) -> CoherenceReply:
        """Says how alike a few inputs are, as `POST /v1/coherence` does.

        Args:
            inputs: From 2 to 8 queries or candidates.
            role: Which of those two they are.
            samples: The number of Monte-Carlo samples.
            seed: Selects the draws.

        Returns:
            A reply whose `volume` is near 0 for inputs that mean the same, and near 1 for
            unrelated ones.

        Example:
            >>> alike = ranker.coherence(["Reset my password", "I forgot my password"])
            >>> apart = ranker.coherence(["Reset my password", "Where is my parcel?"])
            >>> alike.volume.mean < apart.volume.mean
            True
        """
        request = self._parse(
            CoherenceRequest, inputs=inputs, role=role, samples=samples, seed=seed
        )
        return input_coherence(self._model, request, self._limits)

    def learn(
        self,
        query: ItemLike,
        candidates: Items | None = None,
        chosen: str | int | Sequence[str | int] = (),
    ) -> dict[str, float]:
        """Takes one DPO step towards a pick. Probabilities are then stale until `recalibrate`.

        Args:
            query: The query that was shown.
            candidates: The candidates that were shown. Left out, they are the whole catalogue.
            chosen: The ids of the picks, or their positions if the candidates have no ids.

        Returns:
            The report of `DPOTrainer.update`.

        Example:
            >>> learner = Ranker.load("support/1")
            >>> learner.learn("It broke", ["Track an order", "Return it"], chosen=1)["pairs"]
            1
            >>> learner.version
            'unsaved'
        """
        model = self._model
        record = self._parse(Record, query=query, candidates=candidates, chosen=chosen)
        lists = model.embed(as_lists(model, record, self._limits))
        self._learner = self._learner or OnlineLearner(model.networks.heads, _online_beta(model))
        report = self._learner.learn(model.featurise(lists), torch.from_numpy(lists.labels))
        if report["pairs"]:
            self._model = model.with_heads(self._learner.snapshot())
        return report

    def recalibrate(self, data: "Data") -> None:
        """Fits the probabilities, the shortlists, `relevance`, `no_pick` and the promise anew.

        Args:
            data: Lists with picks that the model has not learned from, in any form that
                `pickrank.train` takes apart from `feedback:NAME`. A few hundred are enough.

        Example:
            >>> learner = Ranker.load("support/1")
            >>> learner.recalibrate("examples/support.jsonl")
            >>> learner.save("recalibrated")
            >>> Ranker.load("recalibrated").version == learner.version
            True
        """
        # Imported here, so that a program that only ranks starts sooner.
        from pickrank.ingest.reader import Reader
        from pickrank.training.refreshing import recalibrated

        dim, catalogue = self._model.dim, self._model.catalogue
        reader = Reader(dim=dim, catalogue=catalogue, limits=self._limits, purpose="measure")
        with scratch_folder() as spill:
            dataset = self._model.histories_for(reader.dataset(data, spill), spill)
            model = recalibrated(self._model, dataset)
        identity = ModelIdentity(name=self.name, version=digest(bundle_files(model)))
        self._model = replace(model, identity=identity)

    def save(self, folder: str | PathLike[str]) -> None:
        """Writes the model as a bundle, which `Ranker.load` and `pickrank register` take.

        Args:
            folder: A folder that is new or empty, or such an s3:// URI.
        """
        if self._model.calibration.is_stale:
            raise InputError("the weights have changed since calibration; call recalibrate first")
        save_bundle(self._model, folder)

    def _parse(self, schema: type[Schema], **values: Any) -> Schema:
        # Unlike a request over HTTP, a Python caller may name images by their paths.
        return parse(schema, values, context=Context(self._limits, Location(".")))


def load_model(model: Ranker | str | PathLike[str]) -> Model:
    """Returns the model of a ranker, of a bundle folder, or of a name in the registry."""
    if isinstance(model, Ranker):
        return model._model
    if is_bundle_folder(model):
        return load_bundle(model)
    # Imported here, because only a name needs MLflow, which is slow to import.
    from pickrank.registry.versions import Registry

    reference = ModelReference.parse(str(model))
    registry = Registry()
    return registry.model(registry.resolve(reference))


def _online_beta(model: Model) -> float:
    """Returns one over the temperature, so that a pick counts the same whatever the scores' scale.

    Heads that are still the base have no scale of their own yet, and take the recipe's.
    """
    if model.networks.heads.is_base:
        return model.manifest.recipe.beta
    return 1 / model.calibration.probabilities.temperature
