"""Real data for the benchmarks, and models trained on it as `pickrank train --in-process` does."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pickrank.data.cache import DiskCache
from pickrank.data.embedding import embed, needs_encoder
from pickrank.data.encoders import DEFAULT_ENCODER, Encoder, ModelPin
from pickrank.data.lists import Lists
from pickrank.data.readers import read_lists
from pickrank.training.pipeline import Plan
from pickrank.training.recipe import make_recipe


@dataclass(frozen=True)
class DataSet:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    def file(self, stem: str) -> Path | None:
        return next(self.folder.glob(f"{stem}.jsonl*"), None)

    def read(self, stem: str) -> Lists:
        return read_lists(self.file(stem) or self.folder / f"{stem}.jsonl")

    @cached_property
    def train(self) -> Lists:
        return self.read("train")

    @cached_property
    def test(self) -> Lists:
        return self.read("test").with_choice()

    def embedded(self, lists: Lists) -> Lists:
        encoder = Encoder(ModelPin.resolve(DEFAULT_ENCODER)) if needs_encoder(lists) else None
        return embed(lists, encoder, DiskCache.at_home())

    def plan(self, **keys: Any) -> Plan:
        return Plan.of(self.name, self.train, make_recipe(keys), None, DiskCache.at_home())


def find_sets(folders: list[Path]) -> list[DataSet]:
    places = [place for folder in folders for place in [folder, *sorted(folder.glob("*/"))]]
    if not (sets := [found for found in map(DataSet, places) if found.file("train")]):
        raise SystemExit(f"no train.jsonl under {folders[0]}; name the data with --data DIR")
    return sets
