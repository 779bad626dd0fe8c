"""`Lists` on disk: a manifest and three Parquet tables, with each distinct content once."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pickrank.data.encoders import ModelPin
from pickrank.data.lists import Contents, Lists, strings
from pickrank.errors import InputError, first_line
from pickrank.storage import read_manifest, writing_folder

FORMAT_VERSION = 1
MANIFEST = "prepared.json"

_PER_LIST = {
    "query_ids": pa.large_string(),
    "groups": pa.large_string(),
    "timestamps": pa.float64(),
    "query_of": pa.int64(),
}
_PER_CANDIDATE = {
    "item_of": pa.int64(),
    "ids": pa.large_string(),
    "labels": pa.float32(),
    "base_scores": pa.float64(),
}


def is_prepared(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def save_prepared(lists: Lists, folder: Path) -> None:
    offsets = np.append(0, lists.lengths.cumsum())
    columns = {name: pa.array(getattr(lists, name), kind) for name, kind in _PER_LIST.items()}
    for name, kind in _PER_CANDIDATE.items():
        columns[name] = pa.LargeListArray.from_arrays(offsets, pa.array(getattr(lists, name), kind))
    manifest = {
        "format_version": FORMAT_VERSION,
        "lists": len(lists),
        "dim": lists.dim,
        "encoder": lists.encoder.model_dump() if lists.encoder else None,
    }
    with writing_folder(folder) as scratch:
        pq.write_table(pa.table(columns), scratch / "lists.parquet")
        _save_contents(lists.queries, scratch / "queries.parquet")
        _save_contents(lists.items, scratch / "items.parquet")
        (scratch / MANIFEST).write_text(json.dumps(manifest, indent=2))


def load_prepared(folder: Path) -> Lists:
    manifest = read_manifest(folder / MANIFEST, FORMAT_VERSION)
    try:
        table = pq.read_table(folder / "lists.parquet")
        queries = _load_contents(folder / "queries.parquet", manifest["dim"])
        items = _load_contents(folder / "items.parquet", manifest["dim"])
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{folder}: is damaged ({first_line(error)}); prepare it again") from error
    columns = {name: _to_numpy(table[name].combine_chunks()) for name in _PER_LIST}
    columns |= {name: _to_numpy(table[name].combine_chunks().flatten()) for name in _PER_CANDIDATE}
    return Lists(
        queries=queries,
        items=items,
        places=strings(f"{folder} list {number + 1}" for number in range(len(table))),
        lengths=_to_numpy(table["item_of"].combine_chunks().value_lengths()),
        encoder=ModelPin(**manifest["encoder"]) if manifest["encoder"] else None,
        **columns,
    )


def _save_contents(contents: Contents, path: Path) -> None:
    offsets = np.arange(len(contents) + 1) * contents.vectors.shape[1]
    vectors = pa.LargeListArray.from_arrays(offsets, contents.vectors.reshape(-1))
    table = pa.table({"text": pa.array(contents.texts, pa.large_string()), "embedding": vectors})
    pq.write_table(table, path, use_dictionary=False, row_group_size=16_384)


def _load_contents(path: Path, dim: int) -> Contents:
    table = pq.read_table(path)
    vectors = _to_numpy(table["embedding"].combine_chunks().flatten()).reshape(len(table), dim)
    return Contents(_to_numpy(table["text"].combine_chunks()), vectors)


def _to_numpy(column: pa.Array) -> NDArray[Any]:
    values: NDArray[Any] = column.to_numpy(zero_copy_only=False, writable=True)
    return values
