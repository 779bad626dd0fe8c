"""Real data for the benchmarks, and models trained on it as `pickrank train --in-process` does."""

import io
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from numpy.typing import NDArray

from pickrank.data.contents import Contents
from pickrank.data.dataset import Dataset, Source
from pickrank.data.embedding import embed_lists
from pickrank.data.encoder_choice import choose_encoder
from pickrank.data.histories import with_histories
from pickrank.data.lists import EmbeddedLists, Lists
from pickrank.encoders.cache import DiskCache
from pickrank.encoders.embedder import Embedder
from pickrank.evaluation.ranking_metrics import NDCG, PerList, ranking_metrics
from pickrank.ingest.options import Data
from pickrank.ingest.reader import Reader
from pickrank.model.manifest import Manifest
from pickrank.model.model import Model
from pickrank.recipe import make_recipe
from pickrank.schema.requests import SCORES_ONLY
from pickrank.system.storage import Location
from pickrank.training.pipeline import Plan, plan_training, train_model
from pickrank.training.stages import InProcessRunner
from pickrank.training.trainer import Epoch
from pickrank.training.tuning import better_plan, tune
from traffic import in_base64

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
EMBEDDER = Embedder(DiskCache.at_home())
_SCRATCH = tempfile.TemporaryDirectory(prefix="pickrank-benchmark-")


def new_folder() -> Location:
    """Empty, and removed when the benchmark ends."""
    return Location(tempfile.mkdtemp(dir=_SCRATCH.name))


@dataclass(frozen=True)
class DataSet:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process reads the files for itself, once."""
        return data_set_at, (self.folder,)

    def file(self, stem: str) -> Path | None:
        return next(self.folder.glob(f"{stem}.jsonl*"), None)

    def dataset(self, *stems: str) -> Dataset:
        files = [self.file(stem) or self.folder / f"{stem}.jsonl" for stem in stems]
        return Reader({"catalogue": self.file("catalogue")}).dataset(files, new_folder())

    def embedded(self, *stems: str) -> EmbeddedLists:
        """The files' lists in order, each with the history that the earlier ones give it."""
        dataset = with_histories(self.dataset(*stems), new_folder())
        return embed_lists(Lists.joined(list(dataset)), choose_encoder(dataset, None), EMBEDDER)

    @cached_property
    def is_test(self) -> NDArray[np.bool_]:
        """Marks the test file's lists among those of both files."""
        return np.repeat([False, True], [self.dataset(s).info.lists for s in ("train", "test")])

    @cached_property
    def both(self) -> EmbeddedLists:
        return self.embedded("train", "test")

    @cached_property
    def test(self) -> EmbeddedLists:
        return self.both.where(self.is_test).with_choice()

    @property
    def is_plain_text(self) -> bool:
        with pyarrow.input_stream(self.file("train")) as stream:
            first = json.loads(io.BufferedReader(stream).readline())
        return all(isinstance(each, str) or "text" in each for each in first["candidates"])

    def as_labels(self, stem: str) -> list[dict[str, str]]:
        """The file as rows of a text and its category, which is blank where none was picked."""
        lists = self.embedded(stem)
        categories = np.full(len(lists), "", object)
        categories[lists.list_of[lists.picked]] = lists.ids[lists.picked]
        pairs = zip(lists.queries.texts[lists.query_of], categories, strict=True)
        return [{"text": text, "category": category} for text, category in pairs]

    def plan(self, dataset: Dataset | None = None, **keys: Any) -> Plan:
        dataset, recipe = dataset or self.dataset("train"), make_recipe(keys)
        return plan_training(self.name, dataset, recipe, None, EMBEDDER, new_folder())


@cache
def data_set_at(folder: Path) -> DataSet:
    return DataSet(folder)


def with_catalogue_of(train: Dataset, rows: list[dict[str, Any]]) -> EmbeddedLists:
    """Reads rows of a text and a category as lists of the training data's whole catalogue."""
    read = Reader(catalogue=train.catalogue, purpose="measure").dataset(rows, new_folder())
    return embed_lists(Lists.joined(list(read)), choose_encoder(train, None), EMBEDDER)


def tuned(data: DataSet, **keys: Any) -> Plan:
    """The plan that `--tune` leaves."""
    dataset, recipe = data.dataset("train"), make_recipe(keys)

    def plan_with(manifest: Manifest | None = None) -> Plan:
        return plan_training(data.name, dataset, recipe, None, EMBEDDER, new_folder(), manifest)

    return better_plan(frozen := plan_with(), tune(frozen, InProcessRunner(), _say), plan_with)


def _say(epoch: Epoch, _: object) -> None:
    print(epoch.stage, epoch.number, epoch.metrics, file=sys.stderr)


def trained(plan: Plan) -> Model:
    return replace(train_model(plan, InProcessRunner()), embedder=EMBEDDER)


def fit(
    data: Data, parent: Model | None = None, catalogue: Data | None = None, **keys: Any
) -> Model:
    dataset = Reader({"catalogue": catalogue}).dataset(data, new_folder())
    return trained(
        plan_training("bench", dataset, make_recipe(keys), parent, EMBEDDER, new_folder())
    )


def ndcg_of(model: Model, lists: Lists) -> PerList:
    scores = model.rank(model.featurise(model.embed(lists)), SCORES_ONLY).scores
    return ranking_metrics(scores, lists.labels, lists.list_of)[NDCG]


@dataclass(frozen=True)
class Ready(Source):
    """Lists with their vectors as a DATA, so that nothing has to encode the same texts again."""

    lists: Lists

    def __iter__(self) -> Iterator[Lists]:
        return iter([Lists.of(self.lists)])


def as_records(lists: Lists) -> list[dict[str, Any]]:
    """With their vectors, so that nothing has to encode the same texts again."""

    def items(side: Contents) -> list[dict[str, Any]]:
        pairs = zip(side.texts, side.matrix(), strict=True)
        return [{"text": text, "embedding": in_base64(vector)} for text, vector in pairs]

    queries, candidates = items(lists.queries), items(lists.items)
    return [
        {
            "query": queries[lists.query_of[row]],
            "candidates": [candidates[item] for item in lists.item_of[start:end]],
            "chosen": [str(at) for at in np.flatnonzero(lists.labels[start:end])],
            "group": lists.groups[row],
        }
        for row, (start, end) in enumerate(zip(lists.starts, lists.lengths.cumsum(), strict=True))
    ]


def find_sets(folders: list[Path], with_features: bool = False) -> list[DataSet]:
    """Of the sets inside a folder, those whose candidates have no text count only on request."""
    inner = [DataSet(place) for folder in folders for place in sorted(folder.glob("*/"))]
    inner = [data for data in inner if data.file("train") and (with_features or data.is_plain_text)]
    if not (sets := [*(data for data in map(DataSet, folders) if data.file("train")), *inner]):
        raise SystemExit(f"no train.jsonl under {folders[0]}; name the data with --data DIR")
    return sets
