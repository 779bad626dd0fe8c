"""The recipe: every choice that training makes, with one default for data of any size."""

import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from pickrank.data.position_bias import MAX_BIAS
from pickrank.data.splits import SplitBy
from pickrank.errors import InputError, first_line, quote, suggest
from pickrank.nn.losses import LossName
from pickrank.nn.pairs import PairRule
from pickrank.schema.parsing import describe

PROMPT_KEYS = ("query_prompt", "candidate_prompt")

Width = Annotated[int, Field(ge=1, le=8192)]
Positive = Annotated[float, Field(gt=0, le=1e30)]


def _names(value: Any) -> Any:
    """Reads `a,b` or `[a, b]` as a list, since `--set` gives only strings."""
    if isinstance(value, str):
        names = (name.strip().strip("'\"") for name in value.strip("[]").split(","))
        return list(filter(None, names))
    return () if value is None else value


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]


class Recipe(BaseModel):
    """Every choice that training makes. `docs/training.md` explains each key.

    A model stores its recipe. A key that was added since it was trained reads as its default.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    encoder: str | None = None
    query_prompt: str | None = None
    candidate_prompt: str | None = None
    base: str = "auto"
    signals: str = "auto"
    trusted_features: Names = ()
    split: SplitBy = "auto"
    split_seed: int = Field(0, ge=0)
    seed: int = Field(0, ge=0, lt=2**32)

    loss: LossName = "listwise"
    beta: Positive = 0.1
    label_smoothing: float = Field(0.0, ge=0, lt=0.5)
    pairs: PairRule = "unpicked"
    negatives: int = Field(24, ge=0)
    reference_refresh_steps: int = Field(0, ge=0)
    position_bias: Annotated[float, Field(ge=0, le=MAX_BIAS)] | Literal["auto"] = 0.0
    no_pick: bool = True
    silence_is_no_pick: bool = False

    tune: bool = False
    tune_layers: int = Field(6, ge=0)
    tune_epochs: int | None = Field(None, ge=1)
    tune_batch_size: int | None = Field(None, ge=1)
    tune_learning_rate: Positive | None = None

    hidden_dim: Width = 64
    query_dropout: float = Field(0.4, ge=0, lt=1)
    epochs: int = Field(60, ge=0)
    patience: int | None = Field(None, ge=1)
    batch_size: int | None = Field(None, ge=1)
    learning_rate: Positive = 3e-3
    weight_decay: float = Field(0.6, ge=0)
    ema: float = Field(0.99, ge=0, lt=1)
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    keep_mib: int = Field(256, ge=0)

    adapter_hidden_dim: Width = 256
    adapter_layers: int = Field(3, ge=1, le=16)
    adapter_epochs: int | None = Field(None, ge=0)
    adapter_learning_rate: Positive = 2e-3
    sampler: Literal["fast", "exact"] = "fast"

    @model_validator(mode="after")
    def _smoothing_applies(self) -> Self:
        if self.label_smoothing and self.loss not in ("sigmoid", "robust"):
            raise ValueError(f"label_smoothing does nothing to {self.loss}; set loss to 'sigmoid'")
        return self

    def batch_size_for(self, lists: int) -> int:
        """Returns the lists in a global batch: enough steps for small data, fast ones for large."""
        return self.batch_size or min(max(lists // 100, 32), 1024)

    def adapter_epochs_for(self, lists: int) -> int:
        """By default 7, or fewer once those would take an adapter through 30,000 lists."""
        by_size = min(7, math.ceil(30_000 / max(lists, 1)))
        return by_size if self.adapter_epochs is None else self.adapter_epochs

    @property
    def score_scale(self) -> float:
        """A trained score's size for log-odds of 1. DPO's log-odds are beta times the scores."""
        return 1.0 if self.loss == "softmax" else 1 / self.beta

    def patience_for(self, lists: int) -> int:
        return self.patience or (4 if lists < 100_000 else 2)


RecipeSource = str | PathLike[str] | Mapping[str, Any] | None


def read_recipe(source: RecipeSource) -> dict[str, Any]:
    """Returns the keys that a YAML file or a mapping sets, which `make_recipe` then checks."""
    if source is None or isinstance(source, Mapping):
        return dict(source or {})
    try:
        keys = yaml.safe_load(Path(source).read_bytes()) or {}
    except OSError as error:
        raise InputError(f"{source}: cannot read the recipe ({error.strerror})") from error
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{source} line {mark.line + 1}" if mark else source
        cause = getattr(error, "problem", None) or first_line(error)
        raise InputError(f"{place}: is not YAML ({cause})") from error
    if not isinstance(keys, dict):
        raise InputError(f"{source}: a recipe is lines of `key: value`")
    return keys


def make_recipe(keys: Mapping[str, Any]) -> Recipe:
    """Checks a user's keys, or raises an InputError that suggests the right key or value."""
    try:
        return Recipe.model_validate(keys)
    except ValidationError as error:
        problem = error.errors()[0]
    key, value = "".join(map(str, problem["loc"][:1])), problem["input"]
    if not key:
        cause = describe((), problem["msg"])
    elif (field := Recipe.model_fields.get(key)) is None:
        cause = f"unknown key {quote(key)}; {suggest(key, Recipe.model_fields)}"
    elif key == "trusted_features":
        cause = f"{key} takes a list of features' names, such as [price, brand]"
    elif not isinstance(value, str | int | float | None):
        cause = f"{key} takes one value, such as its default, {field.default}"
    elif key == "position_bias":
        cause = f"{key} cannot be {quote(value)}; write auto, or a number from 0 to {MAX_BIAS}"
    elif problem["type"] == "literal_error":
        cause = f"{key} cannot be {quote(value)}; {suggest(str(value), get_args(field.annotation))}"
    else:
        rule = problem["msg"].replace("Input", "it")
        cause = f"{key} cannot be {quote(value)}: {rule} (the default is {field.default})"
    raise InputError(f"recipe: {cause}")
