"""Ids, which stay text. Only what a spreadsheet or a second keyboard did to one is undone."""

import polars as pl

from pickrank.ingest.draft import with_fault

# With three zeros, as in "1,000", the mark may separate thousands.
_WHOLE_NUMBER = r"^(0|-?[1-9]\d*)[.,]0(0|000+)?$"
_FRACTION = r"^-?\d+[.,]0*[1-9]\d*$"
_ROUNDED_NUMBER = r"^\d[.,]\d+[eE]\+\d\d$"


def with_ids(frame: pl.DataFrame, *names: str, is_text: bool) -> pl.DataFrame:
    """Tidies those columns. `is_text` says that their file has no types, as a CSV file has none."""
    for name in (name for name in names if name in frame):
        distinct = frame[name].unique().drop_nulls()
        if is_text and distinct.str.contains(_ROUNDED_NUMBER).any():
            why = pl.format("the id '{}' has lost its last digits; save its column as text", name)
            frame = with_fault(frame, pl.col(name).str.contains(_ROUNDED_NUMBER), why)
        if is_text and were_saved_as_numbers(distinct):
            frame = frame.with_columns(without_decimals(frame[name]))
        if distinct.str.contains(r"[^[:ascii:]]").any():
            frame = frame.with_columns(in_one_spelling(frame[name]))
    return frame


def were_saved_as_numbers(ids: pl.Series) -> bool:
    """Whether 7001.0 stands for 7001. Beside an id such as 2.1, the id 2.0 is not the number 2."""
    return bool(ids.str.contains(_WHOLE_NUMBER).any() and not ids.str.contains(_FRACTION).any())


def without_decimals(ids: pl.Series) -> pl.Series:
    return ids.str.replace(_WHOLE_NUMBER, "${1}")


def in_one_spelling(texts: pl.Series) -> pl.Series:
    """Writes texts that look the same, as é and e with an accent do, as the commonest of them."""
    counts = texts.filter(texts.str.contains(r"[^[:ascii:]]")).alias("text").value_counts()
    usual = pl.col("text").sort_by("count", "text").last().over(pl.col("text").str.normalize("NFC"))
    others = counts.with_columns(usual=usual).filter(pl.col("text") != pl.col("usual"))
    return texts.replace(others["text"], others["usual"]) if len(others) else texts
