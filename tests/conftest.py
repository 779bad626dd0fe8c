import os
import sys
from dataclasses import dataclass
from unittest import mock

import pytest
import torch
from hypothesis import settings

import synthetic
from pickrank import Ranker
from pickrank.cli.main import main
from pickrank.progress import log

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# The test models are too small for threads to help.
torch.set_num_threads(1)
# No test may reach a developer's real services.
for variable in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
    os.environ.pop(variable, None)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PICKRANK_HOME", str(tmp_path / "home"))
    torch.manual_seed(0)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def bundle():
    return synthetic.fit(synthetic.records(3000))


@pytest.fixture(scope="session")
def bundle_folder(bundle, tmp_path_factory):
    bundle.save(folder := tmp_path_factory.mktemp("model") / "bundle")
    return folder


@pytest.fixture(scope="session")
def ranker(bundle_folder):
    return Ranker.load(bundle_folder)


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs the program in this process, which saves importing torch for each call."""

    def run(*arguments):
        with (
            mock.patch.object(sys, "argv", ["pickrank", *map(str, arguments)]),
            mock.patch.multiple(log, handlers=[], propagate=True),
            mock.patch("signal.signal"),
            pytest.raises(SystemExit) as exit_,
        ):
            main()
        log.setLevel("NOTSET")
        return Finished(exit_.value.code or 0, *capsys.readouterr())

    return run
