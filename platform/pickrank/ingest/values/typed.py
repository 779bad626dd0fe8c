"""The type of each column of numbers, times and features, and the conversion that goes with it."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pickrank.data.columns import Indices, Objects, objects, to_numpy
from pickrank.data.typed_features import Features
from pickrank.errors import quote
from pickrank.ingest.draft import FEATURE, NUMBERS, QUERY, feature_names
from pickrank.ingest.item_columns import check_feature_count
from pickrank.ingest.job import Job
from pickrank.ingest.problems import LayoutError
from pickrank.ingest.sheet import list_in
from pickrank.ingest.values.ids import were_saved_as_numbers, without_decimals
from pickrank.ingest.values.numbers import Survey, as_numbers
from pickrank.ingest.values.times import Times
from pickrank.schema.features import (
    BOOLEANS,
    NO_NUMBER,
    NO_VALUE,
    FeatureKind,
    Value,
    as_kind,
    checked_value,
    tags_in,
)

Convert = Callable[[pl.Series], NDArray[Any]]

# A few words among numbers are missing values. More make the feature a category.
_SHARE_OF_WORDS = 0.1
_NAME_OF_ID = re.compile(r"(.*_)?id")


class Types:
    """Reads all the cells of some frames' columns once, and then converts any part of them."""

    def __init__(self, job: Job, delimiter: str, part: str, *frames: pl.DataFrame) -> None:
        """`part` is the format, under which `check` shows how each column was read."""
        self._job, self._part = job, part
        self._converts: dict[str, Convert] = {}
        columns = {column.name: column for frame in frames for column in frame.get_columns()}
        if "timestamp" in columns:
            times = Times.of(columns["timestamp"], job.reading.get("dates"))
            self._add(columns["timestamp"], str(times), lambda c: times.seconds(c).to_numpy())

        features = {
            prefix + FEATURE + name: (name, known.get(name))
            for prefix, known in zip((QUERY, ""), job.known, strict=True)
            for frame in frames
            for name in feature_names(frame, prefix)
        }
        check_feature_count(len({name for name, _ in features.values()}), job)
        numeric = [name for name in (*NUMBERS, "position", "value") if name in columns]
        surveys = {path: Survey.of(columns[path]) for path in (*numeric, *features)}
        for path, (name, known) in features.items():
            kind = known.kind if known else _kind_of(name, columns[path], surveys[path])
            if kind == "number":
                numeric.append(path)
            else:
                self._add_words(columns[path], name, kind)
        in_file = set().union(*(surveys[path].proved for path in numeric))
        flag = (job.reading.get("decimal") or "").lower() or None
        for path in numeric:
            name, survey = path.rpartition(FEATURE)[2], surveys[path]
            mark = survey.decimal_mark(name, in_file, delimiter, flag)
            how = "numbers, with a decimal comma" if mark == "," else "numbers"
            convert = partial(_feature_numbers if path in features else _numbers, mark)
            self._add(columns[path], how, convert, survey.ambiguous)
            if survey.words and path in features:
                example = f"{quote(name)}, with {survey.words:,} such as {quote(survey.word)}"
                job.problems.note("mixed_feature", example)

    def __call__(self, cells: pl.Series) -> NDArray[Any]:
        """Converts a part of a column. A number or a time that is none is NaN."""
        return self._converts[cells.name](cells)

    def features(self, frame: pl.DataFrame, prefix: str = "") -> Features:
        names = feature_names(frame, prefix)
        return Features(len(frame), {name: self(frame[prefix + FEATURE + name]) for name in names})

    def _add_words(self, cells: pl.Series, name: str, kind: FeatureKind) -> None:
        distinct = _as_texts(cells.unique()).drop_nulls()
        is_whole = bool(_NAME_OF_ID.fullmatch(name)) and were_saved_as_numbers(distinct)
        try:
            value_of = {text: self._value(name, text, kind) for text in distinct}
        except ValueError as error:
            raise LayoutError(f"features: {error}") from None
        if is_whole and kind == "category":
            value_of = {
                text: value_of[text] and id_
                for text, id_ in zip(distinct, without_decimals(distinct), strict=True)
            }
        how = {"boolean": "true or false", "category": "categories", "tags": "tags"}[kind]
        self._add(cells, how, lambda part: _looked_up(_as_texts(part), value_of))

    def _value(self, name: str, text: str, kind: FeatureKind) -> Value | None:
        if not text or (NO_NUMBER if kind == "boolean" else NO_VALUE).fullmatch(text):
            return None
        if isinstance(tags := list_in(text), list) and kind == "tags":
            return checked_value(name, tags, self._job.limits)
        return checked_value(name, as_kind(name, text, kind), self._job.limits)

    def _add(
        self, cells: pl.Series, how: str, convert: Convert, example: str | None = None
    ) -> None:
        self._converts[cells.name] = convert
        filled = cells.is_not_null().arg_true().head(1)
        first = cells[filled] if example is None else pl.Series([example])
        if len(first):
            (value,) = convert(first).tolist()
            if cells.name == "timestamp":
                with suppress(ValueError, OverflowError):
                    value = datetime.fromtimestamp(value, UTC).isoformat()
            name = cells.name.rpartition(FEATURE)[2]
            self._job.problems.fields.note_type(self._part, name, how, str(first[0]), value)


def factorised(cells: pl.Series) -> tuple[Objects, Indices]:
    """Returns the distinct cells in the order first seen, with None last, and each cell's row."""
    encoded = cells.to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode()
    distinct = objects([*encoded.dictionary.to_pylist(), None])
    return distinct, to_numpy(encoded.indices.fill_null(len(distinct) - 1)).astype(np.int64)


def as_objects(cells: pl.Series) -> Objects:
    """Returns texts or bytes as Python's, with one object for all that are equal."""
    distinct, row_of = factorised(cells)
    return distinct[row_of]


def _kind_of(name: str, cells: pl.Series, survey: Survey) -> FeatureKind:
    most_words = max(1, _SHARE_OF_WORDS * (survey.numbers + survey.words))
    is_mostly_numbers = survey.words <= most_words and survey.words < survey.numbers
    if is_mostly_numbers and not (survey.has_codes or _NAME_OF_ID.fullmatch(name)):
        return "number"
    texts = [text for text in _as_texts(cells.unique()).drop_nulls() if text]
    if {text.lower() for text in texts if not NO_NUMBER.fullmatch(text)} <= BOOLEANS.keys():
        return "boolean" if any(text.lower() in BOOLEANS for text in texts) else "category"
    has_several = (
        isinstance(list_in(text), list) or len(tags_in(name, text)) > 1 for text in texts
    )
    return "tags" if any(has_several) else "category"


def _as_texts(cells: pl.Series) -> pl.Series:
    texts = cells.cast(pl.String)
    return texts.str.strip_suffix(".0") if cells.dtype.is_float() else texts


def _looked_up(texts: pl.Series, value_of: Mapping[str, Value | None]) -> Objects:
    distinct, row_of = factorised(texts)
    return objects(map(value_of.get, distinct))[row_of]


def _numbers(mark: str, cells: pl.Series) -> NDArray[np.float64]:
    return as_numbers(cells, mark).to_numpy(writable=True)


def _feature_numbers(mark: str, cells: pl.Series) -> NDArray[np.float64]:
    """An infinite ratio says no more than a missing one."""
    numbers = _numbers(mark, cells)
    numbers[np.abs(numbers) >= 1e300] = np.nan
    return numbers
