import json
import os
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from unittest import mock

import pytest
import torch

import buyers
import shoppers
import synthetic
from made_up_bert import save_bert
from pickrank import Ranker
from pickrank.cli.main import main
from pickrank.system.progress import log

# So that a failed assertion in a shared helper shows its values.
pytest.register_assert_rewrite("common")
with suppress(ImportError):  # `make gpu` runs on machines that have only pytest.
    from hypothesis import settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, max_examples=40, database=None
    )
    settings.load_profile("seeded")
# The test models are too small for threads to help.
torch.set_num_threads(1)
# No test may reach a developer's real services.
for variable in list(os.environ):
    if variable.startswith(("RAY_ADDRESS", "PICKRANK_", "AWS_")) or variable.endswith(
        ("_TRACKING_URI", "_REGISTRY_URI")
    ):
        del os.environ[variable]


def pytest_collection_modifyitems(items):
    """Starts the longest files first, so that the two processes of `make test` end together."""
    files_with_ray = {item.path for item in items if item.get_closest_marker("ray")}
    items.sort(key=lambda item: item.path not in files_with_ray)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PICKRANK_HOME", str(tmp_path / "home"))
    torch.manual_seed(0)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def model():
    return synthetic.fit(synthetic.records(3000))


@pytest.fixture(scope="session")
def untrained():
    """A model whose head took no step, so it ranks as its base does."""
    return synthetic.fit(synthetic.records(300), epochs=0)


@pytest.fixture(scope="session")
def bundle_folder(model, tmp_path_factory):
    return synthetic.saved(model, tmp_path_factory.mktemp("model") / "bundle")


@pytest.fixture(scope="session")
def ranker(bundle_folder):
    return Ranker.load(bundle_folder)


@pytest.fixture(scope="session")
def shop():
    """A model with features, counts and history, and with no encoder."""
    return synthetic.fit(shoppers.records(2500), catalogue=shoppers.CATALOGUE, epochs=4)


@pytest.fixture(scope="session")
def shop_folder(shop, tmp_path_factory):
    return synthetic.saved(shop, tmp_path_factory.mktemp("model") / "shop")


@pytest.fixture(scope="session")
def support(pytestconfig):
    lines = (pytestconfig.rootpath / "tests/support.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


@pytest.fixture(scope="session")
def text_folder(support, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "text"
    return synthetic.saved(synthetic.fit(support, epochs=0, adapter_epochs=0), folder)


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """The recipe's keys for a tiny encoder and a tiny cross-encoder, both with random weights."""
    return {
        "encoder": save_bert(tmp_path_factory.mktemp("encoder")),
        "base": save_bert(tmp_path_factory.mktemp("cross-encoder"), reads_pairs=True),
    }


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """MLflow takes seconds to make one."""
    from pickrank.registry import tracking

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PICKRANK_HOME", str(folder := tmp_path_factory.mktemp("home")))
        tracking.connect()
    return folder


@pytest.fixture
def mlflow_client(empty_database, home):
    from pickrank.registry import tracking

    shutil.copytree(empty_database, home, dirs_exist_ok=True)
    return tracking.connect()


@pytest.fixture
def register(mlflow_client):
    """Makes a version of "shop" from a model, with the test lists that the gate will use."""
    from pickrank.registry.runs import Run

    def new_version(model, test_records=None):
        return Run("shop").register(model, test_records and synthetic.read_lists(test_records))

    return new_version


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


@pytest.fixture(scope="session")
def recommender():
    """A model of interactions, which retrieves from 501 items."""
    return synthetic.fit(buyers.purchases(), catalogue=buyers.CATALOGUE, epochs=3)


@pytest.fixture(scope="session")
def recommender_folder(recommender, tmp_path_factory):
    return synthetic.saved(recommender, tmp_path_factory.mktemp("model") / "recommender")


@pytest.fixture(scope="module")
def postgres():
    from servers import postgres_programs, postgres_server

    if not postgres_programs():
        pytest.skip("PostgreSQL is not installed")
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def store(request, monkeypatch):
    from pickrank.feedback.store import FeedbackStore
    from servers import use_new_database

    if request.param == "postgres":
        use_new_database(request.getfixturevalue("postgres"), monkeypatch)
    return FeedbackStore()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 360, "height": 740})
    page.requested, errors = [], []
    page.on("request", lambda request: page.requested.append(request.url))
    page.on("pageerror", errors.append)
    yield page
    page.close()
    assert errors == []
