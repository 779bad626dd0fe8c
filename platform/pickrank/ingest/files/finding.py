"""Which files some DATA names, and the type of each."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from os import PathLike
from typing import NamedTuple
from urllib.parse import unquote

from pickrank.errors import InputError
from pickrank.ingest.options import Data
from pickrank.system.progress import log
from pickrank.system.storage import Location

WHAT_IS_READ = "pickrank reads JSON, CSV, TSV, Parquet, .xlsx and LETOR lines"
JSON, PARQUET, DELIMITED = ("jsonl", "ndjson", "json"), ("parquet", "pq"), ("csv", "tsv")
_IN_FOLDERS = (*JSON, *PARQUET, *DELIMITED, "xlsx", "zip", "letor", "svm", "libsvm", "svmlight")
_COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd", "lz4": "lz4"}
# Jobs leave markers such as _SUCCESS, and editors leave hidden files and locks.
HIDDEN = re.compile(r"(^|/)([._]|~\$)")
# A glob is the folders before the first wildcard, and then a pattern.
_GLOB = re.compile(r"(?P<folder>[^*?[]*/)?(?P<pattern>[^/]*[*?[].*)")
# Such a table keeps the files that it has replaced, and only its log says which still count.
_TABLE_LOGS = {"a Delta": r"_delta_log/", "a Hudi": r"\.hoodie/", "an Iceberg": r".metadata\.json$"}


class File(NamedTuple):
    """A file, with the columns that its folders give it, as in `day=2026-03-04/part-0.parquet`."""

    location: Location
    partitions: dict[str, str | None]


def sources_of(data: Data) -> list[Data]:
    """Splits DATA into its sources. Only a list of paths, DataFrames or lists holds several."""
    if not (isinstance(data, list | tuple) and data and all(map(_is_source, data))):
        return [data]
    places = Counter(str(Location.of(each)) for each in data if isinstance(each, str | PathLike))
    for place, count in places.items():
        if count > 1:
            raise InputError(f"{place}: is given {count} times; give each DATA once")
    return list(data)


def find_files(source: Location, leaving_out: Collection[Location] = ()) -> list[File]:
    """Lists the files that a path names, whether it is a folder, a single file or a glob."""
    if source.is_folder():
        folder = source
        visible = [name for name in _listing(folder) if not HIDDEN.search(name)]
        names = [name for name in visible if kind_of(name)[0] in _IN_FOLDERS]
        if others := sorted(set(visible).difference(names)):
            log.warning(f"{len(others):,} files in {folder} are not read, such as {others[0]}")
    elif source.exists():
        return [File(source, {})]
    elif glob := _GLOB.fullmatch(source.uri):
        folder = Location.of(glob["folder"] or ".")
        names = [name for name in folder.files() if _matches(name, glob["pattern"])]
        if any(kind_of(name)[0] in PARQUET for name in names):
            _listing(folder)
    else:
        raise InputError(f"{source}: no such file or folder")
    files = [File(folder / name, _partitions(name)) for name in names]
    if not (files := [file for file in files if file.location.absolute() not in leaving_out]):
        raise InputError(f"{source}: has no file of data; {WHAT_IS_READ}")
    return files


def kind_of(name: str) -> tuple[str, str | None]:
    """Returns a file's type and compression, such as ("csv", "gzip") for "Picks.CSV.gz"."""
    suffixes = name.lower().split(".")[1:]
    compression = _COMPRESSIONS.get(suffixes[-1]) if suffixes else None
    kinds = suffixes[:-1] if compression else suffixes
    return kinds[-1] if kinds else "", compression


def _is_source(value: object) -> bool:
    return isinstance(value, PathLike | Iterable) and not isinstance(value, Mapping)


def _listing(folder: Location) -> list[str]:
    names = folder.files()
    for kind, pattern in _TABLE_LOGS.items():
        if any(re.search(pattern, name) for name in names):
            raise InputError(
                f"{folder}: holds {kind} table, whose files include deleted rows; export its "
                "current version to plain Parquet"
            )
    return names


def _matches(name: str, pattern: str) -> bool:
    """Says whether a file's name fits a glob pattern, in which only ** crosses folders."""
    if "**" in pattern:
        return fnmatchcase(name, pattern.replace("**/", "*"))
    return name.count("/") == pattern.count("/") and fnmatchcase(name, pattern)


def _partitions(name: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in name.split("/")[:-1] if "=" in part)
    return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}
