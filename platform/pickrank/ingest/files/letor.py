"""LETOR, RankLib and SVMlight lines: `2 qid:10 1:0.3 7:12 # docid = GX-7`.

A line is a candidate, and a feature that it leaves out is 0. Without `qid`, the sizes of the lists
stand in a `.query` or `.group` file beside it, as LightGBM and XGBoost have them.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from pickrank.data.columns import Indices
from pickrank.errors import InputError
from pickrank.ingest.item_columns import check_feature_count
from pickrank.ingest.job import Job
from pickrank.ingest.sheet import Sheet
from pickrank.system.storage import Location

OPENING = re.compile(r"(#.*\n\s*)*[-+]?\d[\d.]*[ \t]+(qid:\S+\s|\d+:\S+[ \t]+\d+:|\d+:[-+\d.]+\n)")
# Its sheets have this column, and one for each feature, under the feature's number.
GRADE = "letor_grade"
_LINE = r"^[-+]?[\d.]+(?:\s+qid:\S+)?(?:\s+\d{1,9}:\S+)*$"
_WHY = "is no line of LETOR, such as `2 qid:10 1:0.3 7:12`"


def letor_sheets(blocks: Iterable[str], file: Location, job: Job) -> Iterator[Sheet]:
    first, done, ends = 1, 0, None
    for block in blocks:
        lines = pl.Series(block.split("\n")[:-1]).str.splitn("#", 2).struct.unnest()
        lines = lines.select(
            body=pl.nth(0).str.strip_chars("\ufeff \t").str.replace_all("\t", " ", literal=True),
            id=pl.nth(1).str.extract(r"docid\s*=\s*(\S+)"),
            number=first + pl.int_range(pl.len()),
        )
        first, lines = first + len(lines), lines.filter(pl.col("body") != "")
        body = lines["body"]
        query_ids = body.str.head(200).str.extract(r" qid:(\S+)")
        if len(body) and (ends is not None or (not done and query_ids.is_null().all())):
            ends = _list_ends(file) if ends is None else ends
            query_ids = pl.Series(1 + ends.searchsorted(done + np.arange(len(body)), "right"))
        done += len(body)

        is_sound = body.str.contains(_LINE)
        pairs = body.set(~is_sound, "").str.replace(r"^\S+( +qid:\S+)? *", "")
        grades = body.str.head(40).str.extract(r"^(\S+)")
        # SVMlight calls the two classes −1 and +1.
        columns = {
            GRADE: grades.replace("-1", "0"),
            "query_id": query_ids,
            "candidate_id": lines["id"],
        }
        places = job.places(f"{file} line", lines["number"].to_numpy())
        features, unreadable = _features(pairs, job)
        is_sound = is_sound.scatter(unreadable, False)
        sheet = Sheet.of(columns | features, places, file.parent)
        sheet.refuse(~is_sound, _WHY)
        yield replace(sheet, unparsed={row: body[row] for row in sheet.faults})
    if ends is not None and ends[-1] != done:
        raise InputError(f"{file}: has {done:,} lines, but its lists' sizes sum to {ends[-1]:,}")


def _features(pairs: pl.Series, job: Job) -> tuple[dict[str, pl.Series], Indices]:
    """Returns a column for each feature that some line has, and the lines with a bad number."""
    counts = pairs.str.count_matches(":", literal=True).to_numpy()
    words = pairs.str.replace_all(":", " ", literal=True).str.split(" ").explode()
    numbers = words.filter(words != "").cast(pl.Float64, strict=False)
    if len(numbers) != 2 * counts.sum():
        raise InputError(f"some line {_WHY}")
    rows, indices = np.arange(len(pairs)).repeat(counts), numbers.to_numpy()[::2].astype(np.int64)
    names = np.sort(pl.Series(indices).unique().to_numpy())
    check_feature_count(len(names), job)
    table = np.zeros((len(names), len(pairs)))
    table[names.searchsorted(indices), rows] = numbers.to_numpy()[1::2]
    columns = {str(name): pl.Series(values) for name, values in zip(names, table, strict=True)}
    return columns, np.unique(rows[numbers.is_null().to_numpy()[1::2]])


def _list_ends(file: Location) -> Indices:
    stems = file.name, file.name.rpartition(".")[0]
    beside = (file.parent / f"{stem}.{suffix}" for suffix in ("query", "group") for stem in stems)
    if not (found := next((each for each in beside if each.exists()), None)):
        raise InputError(f"{file}: has no `qid`; add it, or the lists' sizes as {file.name}.query")
    sizes = found.read_bytes().split()
    if not (sizes and all(size.isdigit() and len(size) < 10 for size in sizes)):
        raise InputError(f"{found}: must hold each list's number of lines, one a line")
    return np.cumsum(list(map(int, sizes)))
