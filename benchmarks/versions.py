"""The first release beside this checkout, each with a home of its own."""

import io
import os
import shutil
import subprocess
import tarfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from data_sets import EMBEDDER, new_folder

RELEASE = "efa8fb8"
ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Version:
    source: Path
    home: Path

    @classmethod
    def of(cls, commit: str | None) -> "Version":
        """Its home starts with the benchmarks' cache of embeddings."""
        root, home = ROOT, Path(new_folder().uri)
        if commit:
            archive = subprocess.check_output(["git", "archive", commit, "platform"], cwd=ROOT)
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(root := Path(new_folder().uri), filter="data")
        shutil.copy(EMBEDDER.cache.path, home)
        return cls(root / "platform", home)

    @contextmanager
    def chosen(self) -> Iterator[None]:
        """A process that is started in the block runs this version."""
        settings = {"PYTHONPATH": str(self.source), "PICKRANK_HOME": str(self.home)}
        with mock.patch.dict(os.environ, settings):
            yield


def in_turns(measures: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, Any]:
    """Each one's median. They take turns, so that a busy moment does not fall on one."""
    turns = [[measure() for measure in measures.values()] for _ in range(rounds)]
    return dict(zip(measures, np.median(turns, axis=0), strict=True))
