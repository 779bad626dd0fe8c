import sqlite3
from contextlib import closing

import pytest

from pickrank import InputError
from pickrank.encoders.cache import DiskCache


def test_a_cache_in_a_newer_format_is_refused(tmp_path):
    cache = DiskCache(tmp_path / "cache.sqlite")
    cache.put({b"key": b"value"})
    with closing(sqlite3.connect(cache.path)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="upgrade pickrank"):
        cache.get([b"key"])
