"""Prepared data: lists on disk, as a manifest and some shards that each stand alone.

A shard is five Parquet tables: its lists, its distinct queries, its distinct items, the items in
its histories, and those that `top_n` cut. Up to version 4 it has only the first three.
"""

import json
import platform
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pickrank.data.catalogue import Catalogue
from pickrank.data.columns import TEXT, objects, to_numpy
from pickrank.data.contents import Contents
from pickrank.data.dataset import Dataset, DatasetInfo
from pickrank.data.item_lists import NamedItems
from pickrank.data.lists import LIST_COLUMNS, Lists
from pickrank.encoders.pins import EncoderPin
from pickrank.errors import InputError, first_line
from pickrank.schema.parsing import parse
from pickrank.system.storage import Location, UnreachableError, read_manifest, writing_folder

FORMAT_VERSION = 5
MANIFEST = "prepared.json"
_ITEM_LISTS = Lists.histories, Lists.unshown_features
PARTS = "lists", "queries", "items", *(column.name for column in _ITEM_LISTS)
_CATALOGUE = "catalogue.parquet"


def is_prepared(folder: Location) -> bool:
    return (folder / MANIFEST).exists()


def save_prepared(
    shards: Iterable[Lists],
    folder: Location,
    catalogue: Catalogue | None = None,
    encoder: EncoderPin | None = None,
) -> DatasetInfo:
    """Writes the shards as a new folder, whole or not at all."""
    info, sizes = DatasetInfo(encoder=encoder), []
    with writing_folder(folder) as scratch:
        for number, lists in enumerate(shards):
            info = info.including(lists)
            sizes.append(len(lists))
            save_shard(lists, scratch, number)
        if catalogue:
            items = catalogue.contents.to_arrow() | TEXT.to_arrow("id", catalogue.ids)
            _write(pa.table(items), scratch / _CATALOGUE)
        manifest = {
            "format_version": FORMAT_VERSION,
            "shards": sizes,
            "catalogue": bool(catalogue),
            "facts": info.model_dump(),
        }
        (scratch / MANIFEST).write_bytes(json.dumps(manifest, indent=2).encode())
    return info


def load_prepared(folder: Location) -> Dataset:
    """Reads the manifest and the catalogue. Each shard is read when it is asked for."""
    path = folder / MANIFEST
    manifest = read_manifest(str(path), path.read_bytes, FORMAT_VERSION)
    with reading(folder):
        info = parse(DatasetInfo, manifest["facts"], str(path))
        first_numbers = np.cumsum([1, *manifest["shards"]])[:-1].tolist()
        catalogue = None
        if manifest["catalogue"]:
            table = _read(folder / _CATALOGUE)
            catalogue = Catalogue(to_numpy(table["id"]), Contents.from_arrow(table), info.encoder)
    shards = [
        partial(load_shard, folder.absolute(), number, info.encoder, first)
        for number, first in enumerate(first_numbers)
    ]
    return Dataset(shards, info, catalogue)


def load_whole(folder: Location) -> Lists | None:
    """Loads every shard at once, so it is for small data. Returns None if there is none."""
    return Lists.joined(list(load_prepared(folder))) if is_prepared(folder) else None


def save_shard(lists: Lists, folder: Location, number: int) -> None:
    """Writes one shard. Places name the user's files, so they are left out."""
    for part, table in zip(PARTS, as_tables(lists), strict=True):
        # Lists of the whole catalogue repeat its ids, which a dictionary stores only once.
        repeats = part == "lists" and bool(lists.is_whole_catalogue.any())
        _write(table, _file(folder, part, number), repeats)


def load_shard(folder: Location, number: int, encoder: EncoderPin | None, first: int) -> Lists:
    """Reads one shard. `first` is the number that messages give its first list."""
    with reading(folder):
        tables = [_read(_file(folder, PARTS[0], number))]
        parts = PARTS if _has_item_tables(tables[0]) else PARTS[:3]
        tables += (_read(_file(folder, part, number)) for part in parts[1:])
        lists = from_tables(tables, encoder)
    return lists.with_columns(
        places=objects(f"{folder} list {first + n}" for n in range(len(lists)))
    )


def as_tables(lists: Lists) -> list[pa.Table]:
    """Returns the tables that `PARTS` names."""
    per_list = {"query_of": pa.array(lists.query_of)}
    per_candidate = {"item_of": pa.array(lists.item_of)}
    for column in LIST_COLUMNS:
        if column is not Lists.places:
            arrays = column.kind.to_arrow(column.name, lists.columns[column.name])
            (per_list if column.level == "list" else per_candidate).update(arrays)
    # The table has a row for each list, so the candidates' values are nested within it.
    offsets = np.append(0, lists.lengths.cumsum())
    for name, values in per_candidate.items():
        per_list[name] = pa.LargeListArray.from_arrays(offsets, values)
    others = lists.queries, lists.items, *(lists.columns[c.name].items for c in _ITEM_LISTS)
    return [pa.table(per_list), *(pa.table(table.to_arrow()) for table in others)]


def from_tables(tables: Sequence[pa.Table], encoder: EncoderPin | None) -> Lists:
    per_list, queries, items, *named = tables
    nested = [field.name for field in per_list.schema if pa.types.is_large_list(field.type)]
    per_candidate = pa.table({name: pc.list_flatten(per_list[name]) for name in nested})
    columns = {}
    for column in LIST_COLUMNS:
        table = per_list if column.level == "list" else per_candidate
        if (values := column.kind.from_arrow(column.name, table)) is not None:
            columns[column.name] = values
    for column, table in zip(_ITEM_LISTS, named, strict=False):
        columns[column.name] = columns[column.name].with_items(NamedItems.from_arrow(table))
    return Lists(
        queries=Contents.from_arrow(queries),
        items=Contents.from_arrow(items),
        query_of=to_numpy(per_list["query_of"]),
        item_of=to_numpy(per_candidate["item_of"]),
        lengths=to_numpy(pc.list_value_length(per_list["item_of"])),
        columns=columns,
        encoder=encoder,
    )


def _has_item_tables(per_list: pa.Table) -> bool:
    name = Lists.histories.name
    return name in per_list.column_names and bool(pa.types.is_list(per_list[name].type))


def _file(folder: Location, part: str, number: int) -> Location:
    return folder / f"{part}-{number:05}.parquet"


def _write(table: pa.Table, path: Location, use_dictionary: bool = False) -> None:
    compression = dict.fromkeys(table.column_names, "snappy") | {"embedding": "none"}
    with path.create() as file:
        pq.write_table(table, file, use_dictionary=use_dictionary, compression=compression)


def _read(path: Location) -> pa.Table:
    with path.open() as file:
        return pq.ParquetFile(file).read(use_threads=False)


@contextmanager
def reading(folder: Location) -> Iterator[None]:
    """Tells a folder that is missing or out of reach from one that is damaged."""
    try:
        yield
    except (OSError, KeyError, pa.ArrowException) as error:
        if folder.is_local and not folder.exists():
            raise InputError(
                f"{folder}: is not on the machine {platform.node()}; on a cluster, prepared data "
                "and --storage must be s3:// URIs, or folders that every node has"
            ) from error
        if not folder.is_local and type(error) is OSError:
            raise UnreachableError(f"{folder}: cannot be read ({first_line(error)})") from error
        raise InputError(f"{folder}: is damaged ({first_line(error)}); prepare it again") from error
