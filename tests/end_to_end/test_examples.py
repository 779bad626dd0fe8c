"""The examples in the docstrings of the public names are run as they are written."""

import doctest
import shutil

import pytest

import pickrank

ERRORS = ("InputError", "PickrankError", "TrainingError")
NEED_A_MODEL = ("Ranker", "evaluate", "train")


def run_examples(name, **names):
    runner = doctest.DocTestRunner()
    for examples in doctest.DocTestFinder().find(getattr(pickrank, name), globs=names):
        runner.run(examples)
    assert runner.tries > 0, f"{name} has no example"
    assert runner.failures == 0


@pytest.mark.parametrize("name", sorted({*pickrank.__all__} - {*ERRORS, *NEED_A_MODEL}))
def test_the_examples_of_a_building_block(name):
    run_examples(name)


@pytest.mark.slow
def test_the_examples_that_go_on_from_the_readme(
    mlflow_client, pytestconfig, tmp_path, monkeypatch
):
    shutil.copytree(pytestconfig.rootpath / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    pickrank.train("examples/support.jsonl", "support", in_process=True)
    ranker = pickrank.Ranker.load("support/1")
    for name in NEED_A_MODEL:
        run_examples(name, Ranker=pickrank.Ranker, ranker=ranker)
