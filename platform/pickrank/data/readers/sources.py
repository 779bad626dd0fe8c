"""Several DATA as one data set."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike

from pickrank.data.builder import fit_in_one_shard
from pickrank.data.lists import Lists
from pickrank.data.readers.options import Data
from pickrank.errors import InputError
from pickrank.system.storage import Location


def sources_of(data: Data) -> list[Data]:
    """Splits DATA into its sources. Only a list of paths, DataFrames or lists holds several."""
    if not (isinstance(data, list | tuple) and data and all(map(_is_source, data))):
        return [data]
    places = Counter(str(Location.of(each)) for each in data if isinstance(each, str | PathLike))
    for place, count in places.items():
        if count > 1:
            raise InputError(f"{place}: is given {count} times; give each DATA once")
    return list(data)


def merged(shards: Iterable[Lists]) -> Iterator[Lists]:
    """Joins neighbours while they fit in one shard, since training mixes lists only within one."""
    held = None
    for lists in shards:
        if held is not None and _can_join(held, lists):
            held = Lists.joined([held, lists])
            continue
        if held is not None:
            yield held
        held = lists
    if held is not None:
        yield held


def _is_source(value: object) -> bool:
    return isinstance(value, PathLike | Iterable) and not isinstance(value, Mapping)


def _can_join(first: Lists, second: Lists) -> bool:
    encoders = {lists.encoder for lists in (first, second)} - {None}
    dims = {lists.dim for lists in (first, second)} - {0}
    return len(encoders) < 2 and len(dims) < 2 and fit_in_one_shard([first, second])
