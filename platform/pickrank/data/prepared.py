"""Lists on disk: a manifest, and shards of three Parquet tables that each stand alone."""

import json
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pickrank.data.catalogue import Catalogue
from pickrank.data.contents import Contents, objects
from pickrank.data.dataset import Corpus, Facts, Shard
from pickrank.data.lists import Lists
from pickrank.encoders.pretrained import EncoderPin
from pickrank.errors import InputError, first_line
from pickrank.schema.images import Image
from pickrank.schema.records import parse
from pickrank.system.storage import Location, UnreachableError, read_manifest, writing_folder

FORMAT_VERSION = 2
MANIFEST = "prepared.json"
_CATALOGUE = "catalogue.parquet"

_TEXT = pa.large_string()
_PER_LIST = {
    "query_ids": _TEXT,
    "groups": _TEXT,
    "timestamps": pa.float64(),
    "shown_shares": pa.float32(),
    "query_of": pa.int64(),
}
_PER_CANDIDATE = {
    "item_of": pa.int64(),
    "ids": _TEXT,
    "labels": pa.float32(),
    "base_scores": pa.float64(),
    "propensities": pa.float64(),
    "pair_scores": pa.float64(),
}


def is_prepared(folder: Location) -> bool:
    return (folder / MANIFEST).exists()


def save_prepared(
    shards: Iterable[Lists],
    folder: Location,
    catalogue: Catalogue | None = None,
    encoder: EncoderPin | None = None,
) -> Facts:
    facts, sizes = Facts(encoder=encoder), []
    with writing_folder(folder) as scratch:
        for number, lists in enumerate(shards):
            facts = facts.including(lists)
            sizes.append(len(lists))
            _save_shard(lists, scratch, number, with_places=False)
        if catalogue:
            table = _contents_table(catalogue.contents)
            _write(table.append_column("id", pa.array(catalogue.ids, _TEXT)), scratch / _CATALOGUE)
        manifest = {"format_version": FORMAT_VERSION, "shards": sizes, "catalogue": bool(catalogue)}
        manifest["facts"] = facts.model_dump()
        (scratch / MANIFEST).write_bytes(json.dumps(manifest, indent=2).encode())
    return facts


def load_prepared(folder: Location) -> Corpus:
    path = folder / MANIFEST
    manifest = read_manifest(str(path), path.read_bytes, FORMAT_VERSION)
    with _reading(folder):
        facts = parse(Facts, manifest["facts"], str(path))
        firsts = np.cumsum([1, *manifest["shards"]])[:-1].tolist()
        catalogue = None
        if manifest["catalogue"]:
            table = _read(folder / _CATALOGUE)
            catalogue = Catalogue(_to_numpy(table["id"]), _contents(table), facts.encoder)
    shards = [
        partial(_load_shard, folder.absolute(), number, facts.encoder, first)
        for number, first in enumerate(firsts)
    ]
    return Corpus(shards, facts, catalogue)


def load_whole(folder: Location) -> Lists | None:
    """For a sample of bounded size. None if there is no prepared data."""
    return Lists.joined(list(load_prepared(folder))) if is_prepared(folder) else None


def gather(shards: Iterable[Lists], spill: Location, catalogue: Catalogue | None) -> Corpus:
    """Holds the shards for the length of a job: one in memory, or more of them in `spill`."""
    facts = Facts()
    held: list[Shard] = []

    def spilled(lists: Lists, number: int) -> Shard:
        _save_shard(lists, spill, number, with_places=True)
        return partial(_load_shard, spill.absolute(), number, lists.encoder, 0)

    for number, lists in enumerate(shards):
        facts = facts.including(lists)
        if number == 1:
            held = [spilled(held[0](), 0)]
        held.append(spilled(lists, number) if number else partial(_same, lists))
    return Corpus(held, facts, catalogue)


def _same(lists: Lists) -> Lists:
    return lists


def _save_shard(lists: Lists, folder: Location, number: int, with_places: bool) -> None:
    """Places say which file and line a list came from, so they are not part of prepared data."""
    offsets = np.append(0, lists.lengths.cumsum())
    columns = {name: pa.array(getattr(lists, name), kind) for name, kind in _PER_LIST.items()}
    for name, kind in _PER_CANDIDATE.items():
        columns[name] = pa.LargeListArray.from_arrays(offsets, pa.array(getattr(lists, name), kind))
    if with_places:
        columns["places"] = pa.array(lists.places, _TEXT)
    _write(pa.table(columns), _file(folder, "lists", number))
    _write(_contents_table(lists.queries), _file(folder, "queries", number))
    _write(_contents_table(lists.items), _file(folder, "items", number))


def _load_shard(folder: Location, number: int, encoder: EncoderPin | None, first: int) -> Lists:
    with _reading(folder):
        table = _read(_file(folder, "lists", number))
        if "shown_shares" not in table.column_names:  # Format 1 had none.
            table = table.append_column("shown_shares", pa.array(np.ones(len(table), np.float32)))
        columns = {name: _to_numpy(table[name]) for name in _PER_LIST}
        columns |= {name: _to_numpy(pc.list_flatten(table[name])) for name in _PER_CANDIDATE}
        if "places" in table.column_names:
            places = _to_numpy(table["places"])
        else:
            places = objects(f"{folder} list {first + row}" for row in range(len(table)))
        return Lists(
            queries=_contents(_read(_file(folder, "queries", number))),
            items=_contents(_read(_file(folder, "items", number))),
            places=places,
            lengths=_to_numpy(pc.list_value_length(table["item_of"])),
            encoder=encoder,
            **columns,
        )


def _contents_table(contents: Contents) -> pa.Table:
    def sources(kind: type) -> list[Any]:
        return [i.source if i and isinstance(i.source, kind) else None for i in contents.images]

    return pa.table(
        {
            "text": pa.array(contents.texts, _TEXT),
            "image_sha256": pa.array([image and image.digest for image in contents.images], _TEXT),
            "image_path": pa.array(sources(str), _TEXT),
            "image_bytes": pa.array(sources(bytes), pa.large_binary()),
            # Little-endian float32. Parquet reads bytes several times faster than lists of numbers.
            "embedding": pa.array(map(bytes, contents.vectors), pa.large_binary()),
        }
    )


def _contents(table: pa.Table) -> Contents:
    names = ("image_sha256", "image_path", "image_bytes")
    images = zip(*(_to_numpy(table[name]) for name in names), strict=True)
    packed = bytearray().join(_to_numpy(table["embedding"]))
    return Contents(
        _to_numpy(table["text"]),
        objects(digest and Image(digest, path or content) for digest, path, content in images),
        np.frombuffer(packed, "<f4").reshape(len(table), len(packed) // 4 // max(len(table), 1)),
    )


def _file(folder: Location, part: str, number: int) -> Location:
    return folder / f"{part}-{number:05}.parquet"


def _write(table: pa.Table, path: Location) -> None:
    compression = dict.fromkeys(table.column_names, "snappy") | {"embedding": "none"}
    with path.create() as file:
        pq.write_table(table, file, use_dictionary=False, compression=compression)


def _read(path: Location) -> pa.Table:
    with path.open() as file:
        return pq.ParquetFile(file).read(use_threads=False)


def _to_numpy(column: pa.ChunkedArray) -> NDArray[Any]:
    writable: NDArray[Any] = np.require(column.to_numpy(), requirements="W")
    return writable


@contextmanager
def _reading(folder: Location) -> Iterator[None]:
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
