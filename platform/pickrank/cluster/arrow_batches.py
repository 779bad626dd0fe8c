"""What travels through Ray Data, as Arrow tables. No block holds a pickle."""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, get_type_hints

import numpy as np
import pyarrow as pa
import ray.data
import torch
from torch import Tensor

from pickrank.data.lists import Lists
from pickrank.data.prepared import PARTS, as_tables, from_tables
from pickrank.encoders.pins import EncoderPin
from pickrank.errors import InputError, PickrankError
from pickrank.system.storage import UnreachableError

Examples = TypeVar("Examples")

_ERROR = "pickrank_error"
_ERROR_KINDS = {kind.__name__: kind for kind in (InputError, UnreachableError)}


def applied(function: Callable[[pa.Table], pa.Table], block: pa.Table) -> pa.Table:
    """Calls the function on a block, and gives a PickrankError as a table too.

    Ray would wrap a raised one in a traceback. `results_of` raises it again.
    """
    try:
        return function(block)
    except PickrankError as error:
        return pa.table({_ERROR: [str(error)], "kind": [type(error).__name__]})


def results_of(dataset: ray.data.Dataset) -> Iterator[pa.Table]:
    """Yields the blocks in order, and raises one that is an error."""
    dataset.context.enable_progress_bars = False
    dataset.context.execution_options.preserve_order = True
    block: pa.Table
    for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        if _ERROR in block.column_names:
            kind = _ERROR_KINDS.get(block["kind"][0].as_py(), PickrankError)
            raise kind(block[_ERROR][0].as_py())
        yield block


def examples_to_arrow(examples: Any) -> pa.Table:
    """Returns a dataclass of tensors and texts as one row, with a list in each column.

    Lists, candidates and distinct items differ in number, so they cannot be the table's rows.
    """
    return pa.table(dict(_columns(examples, "")))


def examples_from_arrow(kind: type[Examples], table: pa.Table, prefix: str = "") -> Examples:
    values: dict[str, Any] = {}
    for name, hint in get_type_hints(kind).items():
        path = prefix + name
        if isinstance(hint, type) and is_dataclass(hint):
            values[name] = examples_from_arrow(hint, table, f"{path}.")
        elif f"{path} shape" in table.column_names:
            numbers = table[path][0].values.to_numpy(zero_copy_only=False, writable=True)
            values[name] = torch.from_numpy(numbers.reshape(table[f"{path} shape"][0].as_py()))
        else:
            values[name] = table[path][0].as_py() if path in table.column_names else None
    return kind(**values)


def lists_to_arrow(lists: Lists) -> pa.Table:
    """Returns one row that holds the tables of prepared data, and the vectors' encoder."""
    nested = (
        _in_one_row(table.to_struct_array().combine_chunks()) for table in as_tables(lists, True)
    )
    encoder = pa.array([lists.encoder and lists.encoder.model_dump_json()], pa.string())
    return pa.table(dict(zip(PARTS, nested, strict=True)) | {"encoder": encoder})


def lists_from_arrow(table: pa.Table) -> Lists:
    tables = [pa.Table.from_struct_array(table[part][0].values) for part in PARTS]
    encoder = table["encoder"][0].as_py()
    return from_tables(tables, EncoderPin.model_validate_json(encoder) if encoder else None)


def _in_one_row(values: pa.Array) -> pa.Array:
    return pa.LargeListArray.from_arrays([0, len(values)], values)


def _columns(examples: Any, prefix: str) -> Iterator[tuple[str, pa.Array]]:
    for field in fields(examples):
        path, value = prefix + field.name, getattr(examples, field.name)
        if is_dataclass(value):
            yield from _columns(value, f"{path}.")
        elif isinstance(value, Tensor):
            yield path, _in_one_row(pa.array(value.numpy().ravel()))
            yield f"{path} shape", _in_one_row(pa.array(np.array(value.shape, np.int64)))
        elif value is not None:
            yield path, _in_one_row(pa.array(value))
