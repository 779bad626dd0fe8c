"""A bundle as an MLflow pyfunc model. Stored models import this module by name: do not move it."""

import warnings
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, Array, ColSpec, ParamSchema, ParamSpec, Schema

from pickrank.model.answering import answer
from pickrank.model.model import Model
from pickrank.schema.parsing import Context, parse
from pickrank.schema.requests import RankOptions, RankRequest
from pickrank.settings import PACKAGE_FOLDER, Limits
from pickrank.stored.bundle import load_bundle, save_bundle

# Where a version's parts lie: the bundle within the model, and the others within the run.
BUNDLE = "data/bundle"
TEST_LISTS = "test-lists"
REPORT = "report.html"
# A version's tag that says how those parts, and its run's parameters, are laid out. None means 1.
FORMAT_TAG, FORMAT_VERSION = "pickrank.format_version", 1

# What loading and ranking need. transformers looks for sentencepiece only when a tokenizer uses it.
_REQUIREMENTS = (
    "huggingface-hub",
    "mlflow",
    "numpy",
    "pandas",
    "pillow",
    "pyarrow",
    "pydantic",
    "python-dateutil",
    "pyyaml",
    "rich",
    "safetensors",
    "scikit-learn",
    "scipy",
    "sentence-transformers",
    "sentencepiece",
    "tokenizers",
    "torch",
    "transformers",
)


def save_pyfunc(model: Model, folder: Path) -> None:
    """Writes an MLflow model that holds the bundle and pickrank's own code."""
    with TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example was not provided")
        bundle_folder = Path(scratch) / Path(BUNDLE).name
        save_bundle(model, bundle_folder)
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=__name__,
            data_path=str(bundle_folder),
            # pickrank is on no package index, so the model carries its code.
            code_paths=[str(PACKAGE_FOLDER)],
            signature=_signature(),
            pip_requirements=[_pinned(name) for name in _REQUIREMENTS],
        )


class _Pyfunc:
    """What `mlflow.pyfunc.load_model` wraps."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._limits = Limits.from_environment()

    def predict(
        self, model_input: pd.DataFrame, params: dict[str, Any] | None = None
    ) -> list[dict[str, Any]]:
        """Returns a reply for each row, which may have `query`, `candidates` and `history`."""
        options = dict(params or {})
        # A parameter's default cannot be None, so 0 stands for that.
        for name in ("top_n", "precision"):
            options[name] = options.get(name) or None
        requests = []
        for number, row in enumerate(model_input.to_dict("records"), 1):
            # pandas fills a gap with NaN.
            given = {name: cell for name, cell in row.items() if not isinstance(cell, float)}
            request = given | options
            requests.append(parse(RankRequest, request, f"row {number}", Context(self._limits)))
        return [answer(self._model, request, self._limits).model_dump() for request in requests]


def _load_pyfunc(path: str) -> _Pyfunc:
    return _Pyfunc(load_bundle(path))


def _signature() -> ModelSignature:
    defaults = RankOptions()
    anything = AnyType()
    return ModelSignature(
        inputs=Schema(
            [
                ColSpec(anything, "query", required=False),
                ColSpec(Array(anything), "candidates", required=False),
                ColSpec(Array(anything), "history", required=False),
            ]
        ),
        outputs=Schema(
            [
                ColSpec("string", "request_id"),
                ColSpec(anything, "model"),
                ColSpec(Array(anything), "results"),
                ColSpec(anything, "uncertainty"),
                ColSpec(anything, "decision"),
                ColSpec(Array(anything), "notes"),
            ]
        ),
        params=ParamSchema(
            [
                ParamSpec("top_n", "long", 0),
                ParamSpec("samples", "long", defaults.samples),
                ParamSpec("coverage", "double", defaults.coverage),
                ParamSpec("seed", "long", defaults.seed),
                ParamSpec("exact", "boolean", defaults.exact),
                ParamSpec("precision", "double", 0.0),
                ParamSpec("explain", "boolean", False),
            ]
        ),
    )


def _pinned(package: str) -> str:
    try:
        return f"{package}=={version(package).partition('+')[0]}"
    except PackageNotFoundError:
        return package
