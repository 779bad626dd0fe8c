"""A version must load where only its own `requirements.txt` is installed."""

import sys
import tomllib
from importlib.metadata import packages_distributions

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pickrank.registry.pyfunc import save_pyfunc

pytestmark = pytest.mark.slow


def distributions_imported(graph, modules, providers):
    imported = {name for each in modules for name in graph.find_modules_directly_imported_by(each)}
    top_level = {name for name in imported if "." not in name}
    foreign = top_level - {"pickrank", *sys.stdlib_module_names}
    return {canonicalize_name(providers[name][0]) for name in foreign}


def test_the_pyfunc_requires_all_that_ranking_uses(model, tmp_path, pytestconfig):
    graph = grimp.build_graph("pickrank", include_external_packages=True, cache_dir=None)
    providers = packages_distributions() | {"mlflow": ["mlflow"], "pydantic_core": ["pydantic"]}
    ranking = {"pickrank.registry.pyfunc"} | graph.find_upstream_modules("pickrank.registry.pyfunc")
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    # What pickrank declares and never imports, a library loads for it. Only feedback needs psycopg.
    indirect = declared - distributions_imported(graph, graph.modules, providers) - {"psycopg"}

    save_pyfunc(model, tmp_path / "model")
    lines = (tmp_path / "model/requirements.txt").read_text().splitlines()
    required = {canonicalize_name(Requirement(line).name) for line in lines}
    assert (distributions_imported(graph, ranking, providers) | indirect) - required == set()
