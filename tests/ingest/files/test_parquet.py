import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pickrank import InputError
from pickrank.ingest.files.parquet import parquet_batches
from pickrank.settings import Limits
from synthetic import read_lists

MIB = 2**20


def repeated(count):
    """One text of 8 MiB many times over, held only once."""
    return pa.DictionaryArray.from_arrays(pa.array([0] * count, pa.int32()), ["a" * 8 * MIB])


def saved(path, **columns):
    pq.write_table(pa.table(columns), path, compression="zstd", store_schema=False)
    assert path.stat().st_size < 10_000
    return path


def test_a_file_that_expands_greatly_is_read_in_small_batches_and_then_refused(tmp_path):
    path = saved(tmp_path / "a.parquet", query=repeated(512), candidates=[["a", "b"]] * 512)
    first = next(parquet_batches(pa.OSFile(str(path)), "a.parquet", Limits()))
    assert 8 * MIB < first.nbytes <= 65 * MIB
    with pytest.raises(InputError, match=r"over 1,000 times its size.*PICKRANK_MAX_EXPANSION"):
        read_lists(path, skip_bad=True)


def test_one_huge_row_is_refused_before_it_is_decoded(tmp_path):
    candidates = pa.ListArray.from_arrays([0, 512], repeated(512))
    with pytest.raises(InputError, match="one row of"):
        read_lists(saved(tmp_path / "a.parquet", query=["q"], candidates=candidates))
