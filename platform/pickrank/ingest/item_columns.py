"""The columns of a draft for some queries or candidates, from the cells that describe them."""

import base64
import pickle
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl
from pydantic_core import from_json

from pickrank.ingest.draft import FEATURE, NUMBERS
from pickrank.ingest.job import Job
from pickrank.ingest.problems import LayoutError
from pickrank.ingest.sheet import Sheet, as_series
from pickrank.schema.features import as_mapping, checked_value
from pickrank.schema.fields import MAX_DIMENSIONS, as_unit_vector, unit_vectors
from pickrank.schema.images import Image
from pickrank.schema.parsing import Context
from pickrank.schema.records import as_item

Columns = dict[str, pl.Series]

PARTS = "text", "image", "embedding"


def items_in(sheet: Sheet, cells: list[Any], path: str = "") -> Sheet:
    """Returns a sheet of the items in some cells, each a text, a vector, an image or an object."""
    types = set(map(type, cells))
    if types <= {str, type(None)}:
        return sheet.without(sheet.columns).with_columns({"text": cells})
    if types != {dict}:
        cells = [dict(each or {}) for each in sheet.each(cells, as_item, path)]
    return sheet.within(cells)


def item_columns(items: Sheet, job: Job, prefix: str = "", loose: Collection[str] = ()) -> Columns:
    """Returns the items' contents and features. Columns named in `loose` are features too."""
    columns = {}
    if "text" in items:
        columns["text"] = items.texts("text", f"{prefix}text")
    if "image" in items:
        columns["image"] = _images(items, Context(job.limits, items.folder), f"{prefix}image")
    if "embedding" in items:
        columns["embedding"] = _vectors(items, f"{prefix}embedding")
    columns |= feature_columns(items.renamed({name: name for name in loose}), job, prefix)
    if "features" in items:
        given = items.cells("features")
        if not set(map(type, given)) <= {dict, type(None)}:
            given = items.each(given, as_mapping, f"{prefix}features")
        columns["has_features"] = pl.Series([each is not None for each in given], dtype=pl.Boolean)
        own = feature_columns(items.within([each or {} for each in given]), job, prefix)
        columns = overlaid(columns, own)
    return {prefix + name: series for name, series in columns.items()}


def candidate_columns(items: Sheet, job: Job, loose: Collection[str] = ()) -> Columns:
    """Returns the items' columns with their ids and the numbers that a candidate may have."""
    columns = {"id": items.texts("id")} | item_columns(items, job, loose=loose)
    return columns | {name: items.untyped(name, str) for name in NUMBERS if name in items}


def feature_columns(features: Sheet, job: Job, prefix: str = "") -> Columns:
    """Returns every column of the sheet as a feature."""
    check_feature_count(len(features.columns), job)
    path, checked = f"{prefix}features", partial(checked_value, limits=job.limits)
    return {FEATURE + n: features.untyped(n, partial(checked, n), path) for n in features.columns}


def check_feature_count(count: int, job: Job) -> None:
    if count > job.limits.features:
        raise LayoutError(
            f"the data has {count:,} features, which exceed the limit of {job.limits.features:,}; "
            "give rare ones as the tags of one feature, or raise PICKRANK_MAX_FEATURES"
        )


def overlaid(under: Mapping[str, pl.Series], over: Mapping[str, pl.Series]) -> Columns:
    """Returns the columns of both. Where both have a value, that of `over` counts."""
    shared = {n: pl.select(pl.coalesce(over[n], under[n])).to_series() for n in over if n in under}
    return {**under, **over, **shared}


def _images(items: Sheet, context: Context, path: str) -> pl.Series:
    def checked(cell: Any) -> bytes:
        return pickle.dumps(Image.of(cell, context))

    by_path, cells = cache(checked), items.cells("image")
    images = items.each(cells, lambda c: by_path(c) if isinstance(c, str) else checked(c), path)
    return pl.Series(images, dtype=pl.Binary)


def _vectors(items: Sheet, path: str) -> pl.Series:
    """Returns the unit vectors. If all are sound and of one length, they are scaled at once."""
    cells = items.cells("embedding")
    given = [row for row, cell in enumerate(cells) if cell is not None]
    vectors: list[bytes | None] = [None] * len(cells)
    with suppress(ValueError, TypeError, RuntimeError):
        matrix = np.array([_numbers_in(cells[row]) for row in given])
        is_flat = matrix.ndim == 2 and matrix.dtype.kind in "fiu"
        is_sound = is_flat and np.isfinite(matrix).all() and matrix.any(axis=1).all()
        if is_sound and matrix.shape[1] <= MAX_DIMENSIONS:
            for row, vector in zip(given, unit_vectors(matrix), strict=True):
                vectors[row] = vector.tobytes()
            return pl.Series(vectors, dtype=pl.Binary)
    vectors = items.each(cells, lambda cell: as_unit_vector(_numbers_in(cell)), path)
    return pl.Series(vectors, dtype=pl.Binary)


def _numbers_in(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    if cell.startswith("["):
        return from_json(cell)
    with suppress(ValueError):
        return np.frombuffer(base64.b64decode(cell, validate=True), "<f4")
    return cell


def is_flat(sheet: Sheet, name: str) -> bool:
    """Whether a column holds only texts or numbers, and so no vector and no object."""
    return as_series(sheet.column(name)) is not None
